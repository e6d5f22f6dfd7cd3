"""torch.profiler's `key_averages().table()`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tracediff.model.frames import Frame
from tracediff.model.run import Device, Kernel, Notice, Operator, Run
from tracediff.readers.kineto import names
from tracediff.readers.names import printable
from tracediff.readers.source import Source
from tracediff.readers.tables.totals import NOT_SHOWN, NUMBER, Part, run_of, several, without_prefix
from tracediff.readers.threads import NO_DEVICE, per_call_notice

_HEADING = re.compile(r"(.*?)\bName\s+(?:Overload Name\s+)?Self CPU")
_TIME = rf"{NUMBER}(?:us|ms|s)"
_SHARE = rf"(?:{NUMBER}|nan|NaN|inf)%?"
_MEMORY = r"-?[\d.]+ [KMG]?[bB]"
_COLUMNS = {
    # By heading, the pattern of a value. Before torch 1.7, `Self CPU` was `Self CPU total`.
    r"Self CPU(?: total)? %": rf"(?P<share>{_SHARE})",
    r"(?:Self )?[A-Z]+ Mem": _MEMORY,
    r"(?:Self )?[A-Z]+(?: total)? %": _SHARE,
    r"Self CPU(?: total)?": rf"(?P<host>{_TIME})",
    r"CPU total": rf"(?P<whole>{_TIME})",
    r"Self [A-Z]+": rf"(?P<device>{_TIME})",
    r"[A-Z]+ (?:total|time avg)": _TIME,
    r"(?:#|Number) of Calls": r"(?P<calls>\d{1,12})",
}
_COLUMN = re.compile("|".join(f"({heading})" for heading in _COLUMNS))
_SHAPES = r"(?:\s+(?P<shapes>\[[][\d, ]*\]))?(?:\s|$)"
_TOTAL = re.compile(rf"Self ([A-Z]+) time total: ({_TIME})")
_MAX_LINE_CHARS = 5000
_STEP = "ProfilerStep"
_PHASES = (names.LOADER, names.OPTIMIZER_STEP)
_NOTABLE_SHARE = 0.02
_FLAT = Notice(
    "table_of_totals",
    "The table has totals, but no stacks and no timeline. It cannot tell forward from backward, "
    "and misses any time outside its rows. The trace from `export_chrome_trace` has all of that.",
)
_OVERLAP = Notice(
    "estimated_overlap",
    "The table does not show when the device worked. Its work is taken to overlap the host's, and what is left of "
    "the time is shared among the host's rows in proportion.",
)


class _Row(NamedTuple):
    name: str
    shapes: str
    calls: int
    host: float
    """Self seconds, as is `device`."""
    whole: float
    """On the host, with what it calls. It is 0 for a kernel, and for the device's copy of an annotation."""
    device: float
    share: float
    """`host` as a percentage of the table's total."""


@dataclass
class _Table:
    line: int
    rows: list[_Row] = field(default_factory=list)
    totals: dict[str, float] = field(default_factory=dict)
    """Self seconds in all, with the rows that are not shown, under `CPU` and the device's name."""


def read(source: Source, lines: Sequence[str]) -> Run | None:
    """The run of the table in these lines, if there is one. One profile may be printed in several orders."""
    tables = [table for table in _tables(lines) if table.rows]
    if not tables:
        return None
    if any("autograd profiler output (" in line for line in lines):
        tables = tables[
            -1:
        ]  # `torch.utils.bottleneck` runs one script twice, and the second time also sees the device.
    first, rows = tables[0], list(tables[0].rows)
    for table in tables[1:]:
        if table.totals != first.totals or not table.totals:
            raise several(source, first.line, table.line)
        seen = {(row.name, bool(row.whole)) for row in rows}
        rows += [row for row in table.rows if (row.name, bool(row.whole)) not in seen]
    return _run(source, rows, first.totals)


def _tables(lines: Sequence[str]) -> Iterator[_Table]:
    table, prefix, pattern = _Table(0), "", None
    for number, line in enumerate(lines, 1):
        if len(line) > _MAX_LINE_CHARS:
            continue
        if "Self CPU" in line and (found := _HEADING.match(line)):
            yield table
            table, prefix, pattern = _Table(number), found[1], _row_pattern(line[len(found[1]) :])
        elif found := _TOTAL.search(line):
            table.totals.setdefault(found[1], _seconds(found[2]))
        elif pattern and (found := pattern.search(text := " ".join(without_prefix(line, prefix).split()))):
            cell = found.groupdict()
            host, whole, device = (_seconds(cell.get(key) or "0s") for key in ("host", "whole", "device"))
            name, shapes = printable(text[: found.start()]), (cell["shapes"] or "").replace(" ", "")
            share = float((cell.get("share") or "0").removesuffix("%"))
            table.rows.append(_Row(name, shapes, int(cell["calls"]), host, whole, device, share))
    yield table


def _row_pattern(heading: str) -> re.Pattern[str] | None:
    """Values are told by their form and order, since pasting can lose the columns' widths."""
    values = list(_COLUMNS.values())
    cells = [values[(found.lastindex or 1) - 1] for found in _COLUMN.finditer(" ".join(heading.split()))]
    named = [cell for cell in cells if cell.startswith("(?P<")]
    usable = len(set(named)) == len(named) and any("<calls>" in cell for cell in named)
    return re.compile(" " + " ".join(cells) + _SHAPES) if usable else None


def _seconds(text: str) -> float:
    return float(text.rstrip("ums")) * (1e-6 if text.endswith("us") else 1e-3 if text.endswith("ms") else 1)


def _run(source: Source, rows: list[_Row], totals: dict[str, float]) -> Run:
    on_host = [row for row in rows if row.whole]
    largest = max(rows, key=lambda row: row.host)
    # A paste may have lost the totals under the table.
    host_total = totals.get("CPU") or (100 * largest.host / largest.share if largest.share > 0 else 0.0)
    host_total = max(host_total, sum(row.host for row in on_host))
    device_total = next((seconds for name, seconds in totals.items() if name != "CPU"), 0.0)
    kernels = _kernels(rows, device_total)
    device_total = max(device_total, sum(kernel.total_ns for kernel in kernels) / 1e9)
    training = any(names.BACKWARD.match(row.name) or row.name.startswith(names.OPTIMIZER_STEP) for row in on_host)

    loading = [Part((names.LOADING_FRAME,), row.host) for row in on_host if row.name in names.LOADING]
    host_left = host_total - sum(row.host for row in on_host)
    # The host's waiting for the device is the device's work, which is counted below.
    working = [row for row in on_host if not (device_total and names.SYNCHRONIZE.match(row.name))]
    host = _host_parts([row for row in working if row.name not in names.LOADING], host_left, training)
    device = [Part(_device_stack(kernel, training), kernel.total_ns / 1e9) for kernel in kernels]
    device.append(Part((NOT_SHOWN,), device_left := device_total - sum(part.seconds for part in device)))

    marks = [row for row in on_host if row.name.startswith(_STEP)]
    steps = sum(row.calls for row in marks)
    # Self times count the backward pass twice when it has a thread of its own, so the steps' total is the better clock.
    loop_seconds = (sum(row.whole for row in marks) or host_total) - sum(part.seconds for part in loading)
    exposed, host_seconds = max(0.0, loop_seconds - device_total), sum(part.seconds for part in host)
    host = [Part(part.stack, part.seconds * min(1.0, exposed / (host_seconds or 1))) for part in host]
    host.append(Part((), exposed - host_seconds))

    notices = [_FLAT, per_call_notice("torch.profiler"), _OVERLAP if device_total else NO_DEVICE]
    hidden = max(host_left / (host_total or 1), device_left / (device_total or 1))
    if hidden > _NOTABLE_SHARE:
        message = (
            f"The table leaves out rows that hold {hidden:.0%} of the time, so a row that only the other table shows "
            "need not be new. Print it with `row_limit=-1`."
        )
        notices.append(Notice("partial_table", message))
    busy_ns = round(device_total * 1e9)
    return replace(
        run_of(source, "key_averages", loading, [*host, *device], steps, notices),
        operators=tuple(
            Operator(row.name, row.shapes, "", row.calls, round(row.whole * 1e9), round(row.host * 1e9))
            for row in on_host
            if names.meaning_of_name(row.name) == "operator"
        ),
        operator_steps=steps,
        settings=names.loader_settings(row.name for row in rows),
        device=Device("GPU", busy_ns, busy_ns, kernels=kernels) if device_total else None,
    )


def _host_parts(rows: list[_Row], not_shown: float, training: bool) -> list[Part]:
    """A loader's and an optimizer's rows count with what they call, which comes off the operators in proportion."""
    phases = [row for row in rows if row.name.startswith(_PHASES)]
    called = [Part(_stack(row.name, training), row.host) for row in rows if row.name.startswith("aten::")]
    called.append(Part((NOT_SHOWN,), not_shown))
    others = (row for row in rows if not row.name.startswith((*_PHASES, "aten::")))
    kept = 1 - sum(row.whole - row.host for row in phases) / (sum(part.seconds for part in called) or 1)
    return [
        *(Part(_stack(row.name, training), row.whole) for row in phases),
        *(Part(part.stack, part.seconds * max(0.0, kept)) for part in called),
        *(Part(_stack(row.name, training), row.host) for row in others),
    ]


def _kernels(rows: list[_Row], device_total: float) -> tuple[Kernel, ...]:
    """Device time stands twice, under operators and under kernels. Operators are used unless they hold hardly any."""
    on_host = {row.name for row in rows if row.whole}
    by_operator = [
        Kernel(row.name, row.shapes, row.name, row.calls, round(row.device * 1e9))
        for row in rows
        if row.whole and row.device and names.meaning_of_name(row.name) == "operator"
    ]
    by_kernel = [
        Kernel("", "", names.kernel_name(row.name), row.calls, round(row.device * 1e9))
        for row in rows
        if row.device and row.name not in on_host and not row.name.startswith((_STEP, names.OPTIMIZER_STEP))
    ]
    operator_ns, kernel_ns = (sum(kernel.total_ns for kernel in kernels) for kernels in (by_operator, by_kernel))
    # More than the total means that some of these rows are annotations, whose host rows are not shown.
    plausible = not device_total or kernel_ns < (1 + _NOTABLE_SHARE) * device_total * 1e9
    return tuple(by_kernel if plausible and kernel_ns > 10 * operator_ns else by_operator)


def _stack(name: str, training: bool) -> tuple[Frame, ...]:
    if name.startswith(_STEP):
        return ()
    frame = names.host_frame(name, names.meaning_of_name(name))
    # Which pass called an operator is unknown. The optimizer's own have names that tell.
    unknown_part = training and name.startswith("aten::") and not name.startswith(("aten::_foreach", "aten::_fused"))
    return (replace(frame, role="compute") if unknown_part else frame,)


def _device_stack(kernel: Kernel, training: bool) -> tuple[Frame, ...]:
    frame = Frame(f"{kernel.name} on the device", origin="kernel")
    if kernel.operator:
        return (*_stack(kernel.operator, training), frame)
    return (replace(frame, role="communication" if names.is_collective(kernel.name) else "compute"),)
