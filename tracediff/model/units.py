"""How durations and sizes are written, everywhere."""

import math

_UNITS = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9))
_SIZES = (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("bytes", 1.0))


def duration(seconds: float, *, signed: bool = False) -> str:
    """Three significant figures in ns, µs, ms or s, such as `1.20 ms`. `signed` puts a plus before a gain."""
    if not math.isfinite(seconds):
        return "unknown"
    # Round first, so that 999.7 µs becomes 1.00 ms.
    size = float(f"{abs(seconds):.3g}")
    if size < 1e-11:
        return "0"
    unit, scale = next((pair for pair in _UNITS if size >= pair[1]), _UNITS[-1])
    value = round(size / scale, 6)
    decimals = 0 if value >= 100 else 1 if value >= 10 else 2
    sign = "-" if seconds < 0 else "+" if signed else ""
    return f"{sign}{value:,.{decimals}f} {unit}"


def byte_size(count: float) -> str:
    """A number of bytes to three significant figures, such as `348 MB`."""
    rounded = float(f"{abs(count):.3g}")
    unit, scale = next((pair for pair in _SIZES if rounded >= pair[1]), _SIZES[-1])
    return f"{'-' if count < 0 else ''}{rounded / scale:,.3g} {unit}"
