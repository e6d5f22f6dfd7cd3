"""Offering the turn to the other job, at moments when a pause changes nothing.

An offer is made by a thread that is running Python: at the end of a step, or else between two bytecodes. That thread is
then in no sleep that the pause would shorten, and in no write that it would cut. It waits on a socket while the
launcher stops the job's processes.
"""

from __future__ import annotations

import _socket
import ctypes  # noqa: F401  `ask_main_thread` needs it. Imported beside a busy job, it would stretch the first turn.
import os
import sys
import threading
from _thread import get_ident, get_native_id
from typing import TYPE_CHECKING, Any, Protocol

from tracediff_collectors import faults
from tracediff_collectors.clock import now_ns
from tracediff_collectors.turns.board import (
    ASIDE,
    CEILING,
    DUE,
    HOLDER,
    IN_LOOP,
    NEVER,
    ON_DEVICE,
    RECORDED,
    THREAD,
    at_socket,
    open_board,
)
from tracediff_collectors.watcher import ask_main_thread

if TYPE_CHECKING:
    from tracediff_collectors.follower import Follower
    from tracediff_collectors.loop import Loop
    from tracediff_collectors.notes import Notes
    from tracediff_collectors.options import Options
    from tracediff_collectors.patching import Function, Patches

_LOOK_NS = 20_000_000
"""How long a turn that is over waits for the end of a step, and how often the collectors' thread looks at the board."""
_DEVICE_TURN_STEPS = (7, 11, 9, 13, 8)
"""The first step of a turn on a device is not timed. Uneven turns keep it from falling in with the job's epochs."""


class Process(Protocol):
    """What the player needs of the recorder. Both are made anew at a fork."""

    notes: Notes
    follower: Follower


class Player:
    """One process's part in the turns. It also times imports and the exit, which no sampler sees in a timed run."""

    def __init__(self, options: Options, process: Process, patches: Patches) -> None:
        folder = options.turns
        self._folder = folder
        self._board = open_board(folder)
        self._process = process
        self._pid = self._main = 0
        self._importing = self._exiting = self._in_window = self._refilling = False
        self._device_turns = self._turn_steps = 0
        patches.wrap(sys.modules["_frozen_importlib"], "_load_unlocked", self._timing_imports)
        patches.wrap(threading, "_shutdown", self._timing_the_exit)

    def begin(self) -> None:
        """The process is being recorded, and is no loader's worker."""
        self._process.notes.facts["in_turns"] = True
        self._pid, main = os.getpid(), threading.main_thread()
        self._main, self._board[THREAD] = main.ident or 0, main.native_id or 0
        self._importing = self._exiting = self._in_window = False
        self._say_what_it_does()

    def finish(self) -> None:
        """The recording is ending."""
        if self._pid != os.getpid():
            return
        self._exiting = True
        self._say_what_it_does()
        if self._process.follower.device:
            self._process.notes.attempt("Reading the device's memory", self._note_device_memory)

    def allow_ending(self) -> None:
        """All that was asked for is in the spool, so the launcher may kill the job."""
        if self._pid == os.getpid():
            self._board[RECORDED] = 1

    def on_step(self, loop: Loop) -> None:
        """The leading loop has ended a step."""
        board, device = self._board, self._process.follower.device
        board[IN_LOOP], board[THREAD] = 1, get_native_id()
        if self._refilling:
            self._refilling = loop.untimed = False
        if self._in_window != loop.untimed:
            self._in_window = loop.untimed
            self._say_what_it_does()
        if device:
            board[ON_DEVICE] = 1
        if self._is_due() and not device:
            self._offer()
        elif self._is_due() and device and not device.left_alone and loop.steps >= self._turn_steps:
            self._device_turns += 1
            self._turn_steps = loop.steps + _DEVICE_TURN_STEPS[self._device_turns % len(_DEVICE_TURN_STEPS)]
            device.drain()
            self._offer()
            device.go_on()
            # The device idles until the host has launched work again, which it would not have without the pause.
            self._refilling = loop.untimed = True
            loop.due_step = 0
        loop.due_ns = min(loop.due_ns, board[DUE])

    def watch(self) -> int:
        """For the collectors' thread: ask for an offer if no step brings one. Returns the time until the next look."""
        follower, due_ns = self._process.follower, self._board[DUE]
        if self._pid != os.getpid() or due_ns == NEVER:
            return 10 * _LOOK_NS
        leader = follower.leader
        if self._in_window and not (leader and leader.untimed):
            self._in_window = False
            self._say_what_it_does()
        if follower.device:
            self._board[ON_DEVICE] = 1
            return 10 * _LOOK_NS
        left_ns = due_ns + (_LOOK_NS if leader and leader.just_active() else 0) - now_ns()
        if left_ns > 0:
            return left_ns
        if self._is_due():
            ask_main_thread(self._offer_between_bytecodes)
        return _LOOK_NS // 2

    def _is_due(self) -> bool:
        return now_ns() >= self._board[DUE] and not self._in_window

    def _offer_between_bytecodes(self) -> None:
        if self._pid == os.getpid() and self._is_due() and not self._board[ON_DEVICE]:
            self._offer()

    def _offer(self) -> None:
        board, cores = self._board, os.sched_getaffinity(0)
        try:
            # Made each time: a descriptor that we held could be closed by the job and reused for its own file.
            line = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
            try:
                board[CEILING] = now_ns()
                line.setblocking(True)
                at_socket(self._folder, line.connect)
                line.send(str(get_native_id()).encode(), _socket.MSG_NOSIGNAL)
                line.recv(1)
            finally:
                line.close()
        except OSError as error:
            board[CEILING] = board[DUE] = NEVER
            if faults.belongs_to_job(error):
                raise
        finally:
            if os.sched_getaffinity(0) != cores:  # The launcher had this thread wake on the other job's core.
                os.sched_setaffinity(0, cores)

    def _say_what_it_does(self) -> None:
        for slot, applies in ((HOLDER, self._in_window), (ASIDE, self._importing or self._exiting)):
            if applies:
                self._board[slot] = self._pid
            elif self._board[slot] == self._pid:
                self._board[slot] = 0

    def _timing_imports(self, original: Function) -> Function:
        def load(spec: Any) -> Any:
            outermost = not self._importing and (self._main, self._pid) == _who() and not _is_the_jobs_own(spec)
            start_ns = now_ns()
            try:
                if outermost:
                    self._importing = True
                    self._say_what_it_does()
                return original(spec)
            except BaseException as error:
                faults.step_out(error)
                raise
            finally:
                if outermost:
                    self._importing = False
                    self._say_what_it_does()
                    self._process.notes.rows["imports"].append([start_ns, now_ns()])

        return load

    def _timing_the_exit(self, original: Function) -> Function:
        def shutdown() -> None:
            try:
                original()  # Waiting for the job's other threads is work.
            finally:
                if self._pid == os.getpid():
                    self._process.notes.facts["exit_ns"] = now_ns()
                    self._exiting = True
                    self._say_what_it_does()

        return shutdown

    def _note_device_memory(self) -> None:
        facts, index = self._process.notes.facts, getattr(self._process.follower.device, "index", None)
        module: Any = sys.modules.get(f"torch.{facts['device']}")
        if index is not None and (most := module.max_memory_reserved(index)):
            free, _ = module.mem_get_info(index)
            room = free + module.memory_reserved(index)
            self._process.notes.facts["device_memory_percent"] = 100 * most // max(1, room)


def _who() -> tuple[int, int]:
    return get_ident(), os.getpid()


def _is_the_jobs_own(spec: Any) -> bool:
    """The top level of a file that lies beside the script is work. That of a package or a library is an import."""
    path = str(spec.origin)
    installed = "-packages/" in path or path.startswith(os.path.dirname(threading.__file__))
    return path.endswith(f"/{spec.name}.py") and not installed
