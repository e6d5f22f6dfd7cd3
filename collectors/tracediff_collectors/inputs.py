"""Finding the batch among a call's arguments, without touching a tensor's data."""

from __future__ import annotations

import contextlib
import math
import re
import sys
from collections import UserDict
from typing import Any, Sequence

_LEADING_KEYS = ("input_ids", "inputs_embeds", "pixel_values", "input_values", "src_tokens", "decoder_input_ids")
_ARRAY_TYPES = frozenset(("Tensor", "NDArray", "ndarray", "ArrayImpl"))
_is_array: dict[type, bool] = {}
_holds_ids: dict[Any, bool] = {}
"""By type of number."""


def first_array(value: Any, depth: int = 3) -> Any:
    """The first tensor or array with at least one dimension, or None."""
    kind = type(value)
    known = _is_array.get(kind)
    if known is None:
        known = any(base.__name__ in _ARRAY_TYPES for base in kind.__mro__)
        if len(_is_array) < 1000:
            _is_array[kind] = known
    if known:
        return None if getattr(value, "is_nested", False) or not getattr(value, "ndim", None) else value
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


def measure(value: Any) -> tuple[Sequence[int], int]:
    """The shape of the first array in `value`, and its size if it holds token ids. Empty and 0 when there is none."""
    # A function mode or a tensor's subclass would hear of each attribute that is read.
    with getattr(sys.modules.get("torch._C"), "DisableTorchFunction", contextlib.nullcontext)():
        # Most often it is the first argument, and finding it so takes half the time.
        array = value[0] if type(value) is tuple and value and _is_array.get(type(value[0])) else None
        if array is None or getattr(array, "is_nested", False) or not (shape := array.shape):
            array = first_array(value)
            if array is None:
                return (), 0
            shape = array.shape
        dtype = array.dtype
    holds_ids = _holds_ids.get(dtype)
    if holds_ids is None:
        holds_ids = _holds_ids[dtype] = bool(re.search(r"\bint(32|64)\b", str(dtype)))
    tokens = math.prod(shape) if holds_ids and len(shape) > 1 else 0
    return (shape, tokens) if type(shape[0]) is type(tokens) is int else ((), 0)  # A tracer's sizes are symbols.


def is_placeholder(value: Any, depth: int = 2) -> bool:
    """Whether `value` begins with one of the stand-ins that Keras calls its layers on, to connect them."""
    if depth and type(value) in (tuple, list, dict):
        return is_placeholder(next(iter(value.values() if type(value) is dict else value), None), depth - 1)
    return type(value).__name__ == "KerasTensor"


def count_rows(value: Any) -> int:
    """The length of the first array in `value`; 0 when there is none."""
    shape, _ = measure(value)
    return shape[0] if shape else 0
