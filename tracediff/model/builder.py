"""Interning frames and stacks while a run is put together."""

from collections.abc import Iterable

from tracediff.model.frames import Frame
from tracediff.model.run import Stack


class StackTable:
    """Gives each distinct frame and stack one index."""

    def __init__(self, frames: Iterable[Frame] = (), stacks: Iterable[Stack] = ()) -> None:
        self._frames = list(frames)
        self._stacks = list(stacks)
        self._frame_ids = {frame: index for index, frame in enumerate(self._frames)}
        self._stack_ids = {stack: index for index, stack in enumerate(self._stacks)}

    def frame(self, frame: Frame) -> int:
        """The index of `frame`."""
        index = self._frame_ids.setdefault(frame, len(self._frames))
        if index == len(self._frames):
            self._frames.append(frame)
        return index

    def stack(self, frame_ids: Iterable[int]) -> int:
        """The index of the stack of these frames, outermost first."""
        stack = tuple(frame_ids)
        index = self._stack_ids.setdefault(stack, len(self._stacks))
        if index == len(self._stacks):
            self._stacks.append(stack)
        return index

    def extended(self, stack: int, frame: Frame) -> int:
        """The index of `stack` with `frame` called from it."""
        return self.stack((*self._stacks[stack], self.frame(frame)))

    @property
    def frames(self) -> tuple[Frame, ...]:
        """Every frame, by index."""
        return tuple(self._frames)

    @property
    def stacks(self) -> tuple[Stack, ...]:
        """Every stack, by index."""
        return tuple(self._stacks)
