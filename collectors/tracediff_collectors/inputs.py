"""Finding the batch among a call's arguments, without touching a tensor's data."""

from __future__ import annotations

import contextlib
import sys
from collections import UserDict
from typing import Any

_LEADING_KEYS = ("input_ids", "inputs_embeds", "pixel_values", "input_values", "src_tokens", "decoder_input_ids")
_ARRAY_TYPES = frozenset(("Tensor", "NDArray", "ndarray"))
_is_array: dict[type, bool] = {}


def first_array(value: Any, depth: int = 3) -> Any:
    """The first tensor or array with at least one dimension, or None."""
    kind = type(value)
    known = _is_array.get(kind)
    if known is None:
        known = any(base.__name__ in _ARRAY_TYPES for base in kind.__mro__)
        if len(_is_array) < 1000:
            _is_array[kind] = known
    if known:
        return value if not getattr(value, "is_nested", False) and value.ndim else None
    if kind is not tuple:
        if kind is not dict and isinstance(value, UserDict):  # What tokenizers return.
            value = value.data
        if isinstance(value, dict):
            value = [*map(value.get, filter(value.__contains__, _LEADING_KEYS)), *value.values()]
    if depth and isinstance(value, (tuple, list)):
        for item in value[:16]:
            found = first_array(item, depth - 1)
            if found is not None:
                return found
    return None


def count_rows(value: Any) -> int:
    """The length of the first array in `value`; 0 when there is none."""
    # A function mode or a tensor's subclass would hear of each attribute that is read.
    with getattr(sys.modules.get("torch._C"), "DisableTorchFunction", contextlib.nullcontext)():
        array = first_array(value)
        rows = 0 if array is None else array.shape[0]
    return rows if type(rows) is int else 0  # A tracer's sizes are symbols.
