"""Reading the variables of a call further up the calling thread's stack."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from types import FrameType

_CO_OPTIMIZED = 1


def variables_of(frame: FrameType) -> dict[str, Any]:
    """A copy of `f_locals`. Before Python 3.13 the frame keeps one too, which would outlast a `del`."""
    kept, code = frame.f_locals, frame.f_code
    copy = dict(kept)
    # With more references than the frame's and ours, the function has called `locals()` and still uses the result.
    if (
        sys.gettrace() is None
        and type(kept) is dict
        and code.co_flags & _CO_OPTIMIZED
        and sys.getrefcount(kept) == sys.getrefcount(copy) + 1
    ):
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            kept.pop(name, None)
    return copy
