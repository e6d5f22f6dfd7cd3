"""Counting real and padded token positions."""

from __future__ import annotations

import sys
import time
from typing import Any

from tracediff_collectors.probes.inputs import first_array

_BUDGET = 400
"""Counting may take one part in this many of the loop's time."""
_FIRST_IDLE_NS, _LONGEST_IDLE_NS = 50_000_000, 400_000_000
"""How long to wait after a pass that had no tokens. It doubles while none has had any."""
_MOST_HELD = 64


class PaddingCount:
    """Totals over the batches that there was time to count."""

    def __init__(self) -> None:
        self.totals = {"batches": 0, "rows": 0, "positions": 0, "real": 0, "longest": 0}
        self.due_ns = 0
        self._idle_ns = _FIRST_IDLE_NS
        self._held: list[tuple[Any, int]] = []
        self._pad_ids: dict[int, int | None] = {}

    def on_forward(self, root: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Count this batch if the budget allows."""
        start_ns = time.perf_counter_ns()
        if start_ns < self.due_ns:
            return
        found = self._find(root, args, kwargs)
        if found is not None:
            if found[0].device.type == "cpu":
                self._count(*found)
            elif len(self._held) < _MOST_HELD:
                self._held.append(found)  # Reading it now would make the step wait for the device.
        now = time.perf_counter_ns()
        # The first counts pay for torch's lazy set-up, which says nothing about the next.
        self.due_ns = now + (self._idle_ns if found is None else min(now - start_ns, 200_000) * _BUDGET)
        self._idle_ns = (
            _FIRST_IDLE_NS if self._held or self.totals["batches"] else min(2 * self._idle_ns, _LONGEST_IDLE_NS)
        )

    def count_held(self) -> None:
        """Count the batches that are on a device. Call it outside the timed steps."""
        while self._held:
            self._count(*self._held.pop())

    def _find(self, root: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, int] | None:
        """A matrix of positions, and the value in it that means padding."""
        torch = sys.modules.get("torch")
        inputs = first_array(args)
        inputs = first_array(kwargs) if inputs is None else inputs
        if torch is None or type(inputs) is not torch.Tensor or inputs.ndim < 2 or torch._C._get_tracing_state():
            return None
        named = kwargs or (args[0] if hasattr(args[0], "keys") and "attention_mask" in args[0] else {})
        mask: Any = named.get("attention_mask")
        if type(mask) is torch.Tensor and mask.ndim == 2 and not mask.is_meta:
            # With a cache, the mask also covers positions that are not computed again.
            return (mask[:, -inputs.shape[1] :], 0) if mask.shape[1] >= inputs.shape[1] else None
        if inputs.ndim == 2 and inputs.dtype in (torch.int64, torch.int32) and not inputs.is_meta:
            if id(root) not in self._pad_ids and len(self._pad_ids) < 100:
                self._pad_ids[id(root)] = _pad_id(root)
            pad = self._pad_ids.get(id(root))
            return None if pad is None else (inputs, pad)
        return None

    def _count(self, positions: Any, pad: int) -> None:
        lengths = (positions != pad).sum(1).tolist()
        if lengths and max(lengths):
            for key, amount in zip(
                self.totals, (1, len(lengths), positions.numel(), sum(lengths), max(lengths) * len(lengths))
            ):
                self.totals[key] += amount


def _pad_id(root: Any) -> int | None:
    pad = getattr(vars(root).get("config"), "pad_token_id", None)
    if pad is None and hasattr(root, "modules"):
        pad = next((part.padding_idx for part in root.modules() if vars(part).get("padding_idx") is not None), None)
    return pad if isinstance(pad, int) else None
