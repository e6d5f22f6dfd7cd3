"""Getting the GIL at once, so that a sampling thread sees pure Python as often as it runs.

A thread that wants the GIL asks for it only after the switch interval, 5 ms. By then the job has usually let go by
itself, to sleep or to call native code, and that is all that such a thread ever sees. A short interval all the time
would change how the job's own threads take turns. So the very call in which our thread sleeps, without the GIL, ends
by storing a tiny number in the interpreter's switch interval, and the thread puts the old one back once it has the GIL.
"""

from __future__ import annotations

import ctypes
import sys
from typing import Any

_SEARCHED_BYTES = 32_768 if sys.version_info >= (3, 12) else 1280
"""Within the structure that holds the GIL: the main interpreter's, and before Python 3.12 the runtime's."""
_TELLTALE_SECONDS = (3 / 128, 5 / 128)


class SwitchInterval:
    """The word of memory that `sys.setswitchinterval` writes. Raises OSError where it cannot be found."""

    def __init__(self) -> None:
        self._word = _find()
        self.address = ctypes.addressof(self._word)
        self._jobs_own = self._word.value

    def restore(self) -> None:
        """Put the job's own interval back."""
        self._word.value = self._jobs_own


def _find() -> ctypes.c_ulong:
    """The one word that follows two changes of the interval. No layout is assumed."""
    try:
        if sys.version_info >= (3, 12):
            start = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyInterpreterState_Main", ctypes.pythonapi))()
        else:
            start = ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, "_PyRuntime"))
    except (AttributeError, ValueError) as error:
        raise OSError("this is not CPython") from error
    size = ctypes.sizeof(ctypes.c_ulong)
    words = (ctypes.c_ulong * (_SEARCHED_BYTES // size)).from_address(start)
    places: Any = range(len(words))
    before = sys.getswitchinterval()
    try:
        for seconds in _TELLTALE_SECONDS:
            sys.setswitchinterval(seconds)
            places = [place for place in places if words[place] == int(seconds * 1e6)]
    finally:
        sys.setswitchinterval(before + 5e-7)  # It rounds down to microseconds.
    if len(places) != 1:
        raise OSError("this Python keeps its switch interval in an unknown place")
    return ctypes.c_ulong.from_address(start + size * places[0])
