"""Counting real and padded token positions."""

from __future__ import annotations

import sys
from typing import Any

from tracediff_collectors.clock import now_ns
from tracediff_collectors.inputs import first_array

_BUDGET = 400
"""Counting may take one part in this many of the loop's time."""
_FIRST_IDLE_NS, _LONGEST_IDLE_NS = 50_000_000, 400_000_000
"""How long to wait after a pass that had no tokens. It doubles while none has had any."""
_MOST_UNDER_WAY = 64
_LAZY_DEVICES = ("meta", "xla", "lazy")
"""An operator of ours would become part of the graph that these build."""


class PaddingCount:
    """Totals over the batches that there was time to count."""

    def __init__(self) -> None:
        self.totals = {"batches": 0, "rows": 0, "positions": 0, "real": 0, "longest": 0}
        self.due_ns = 0
        self._idle_ns = _FIRST_IDLE_NS
        self._under_way: list[tuple[int, Any, int]] = []
        """Counts that a device has been asked for: when, the rows' lengths in the host's memory, and their width."""
        self._pad_ids: dict[int, int | None] = {}

    def on_forward(self, root: Any, args: tuple[Any, ...], kwargs: dict[str, Any], done_ns: int) -> None:
        """Count this batch if the budget allows. The device has done what was launched before `done_ns`."""
        start_ns = now_ns()
        if start_ns < self.due_ns:
            return
        self.add_arrived(done_ns)
        found = self._find(root, args, kwargs) if len(self._under_way) < _MOST_UNDER_WAY else None
        if found is not None:
            positions, pad = found
            lengths = (positions != pad).sum(1)
            if positions.device.type == "cpu":
                self._add(lengths, positions.shape[1])
            else:
                # Waiting for the answer would drain the device's queue, and the batch's buffer may be used again.
                lengths = lengths.to("cpu", non_blocking=True)
                self._under_way.append((now_ns(), lengths, positions.shape[1]))
        now = now_ns()
        # The first counts pay for torch's lazy set-up, which says nothing about the next.
        self.due_ns = now + (self._idle_ns if found is None else min(now - start_ns, 200_000) * _BUDGET)
        counting = self._under_way or self.totals["batches"]
        self._idle_ns = _FIRST_IDLE_NS if counting else min(2 * self._idle_ns, _LONGEST_IDLE_NS)

    def add_arrived(self, done_ns: int) -> None:
        """Take in the counts that were asked for before `done_ns`."""
        while self._under_way and self._under_way[0][0] < done_ns:
            self._add(*self._under_way.pop(0)[1:])

    def _find(self, root: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, int] | None:
        """A matrix of positions, and the value in it that means padding."""
        torch = sys.modules.get("torch")
        inputs = first_array(args)
        inputs = first_array(kwargs) if inputs is None else inputs
        if torch is None or type(inputs) is not torch.Tensor or inputs.ndim < 2:
            return None
        # Our operators would show in the job's own profile. Under `vmap` and its kin, a tensor has no data to read.
        wrapped = getattr(getattr(torch._C, "_functorch", None), "maybe_current_level", lambda: None)()
        if wrapped is not None or torch.autograd._profiler_enabled() or inputs.device.type in _LAZY_DEVICES:
            return None
        named = kwargs or (args[0] if hasattr(args[0], "keys") and "attention_mask" in args[0] else {})
        mask: Any = named.get("attention_mask")
        if type(mask) is torch.Tensor and mask.ndim == 2 and not mask.is_meta:
            # With a cache, the mask also covers positions that are not computed again.
            return (mask[:, -inputs.shape[1] :], 0) if mask.shape[1] >= inputs.shape[1] else None
        if inputs.ndim == 2 and inputs.dtype in (torch.int64, torch.int32):
            if id(root) not in self._pad_ids and len(self._pad_ids) < 100:
                self._pad_ids[id(root)] = _pad_id(root)
            pad = self._pad_ids.get(id(root))
            return None if pad is None else (inputs, pad)
        return None

    def _add(self, counted: Any, width: int) -> None:
        lengths = counted.tolist()
        if lengths and max(lengths):
            rows = len(lengths)
            for key, amount in zip(self.totals, (1, rows, rows * width, sum(lengths), max(lengths) * rows)):
                self.totals[key] += amount


def _pad_id(root: Any) -> int | None:
    pad = getattr(vars(root).get("config"), "pad_token_id", None)
    if pad is None and hasattr(root, "modules"):
        pad = next((part.padding_idx for part in root.modules() if vars(part).get("padding_idx") is not None), None)
    return pad if isinstance(pad, int) else None
