"""Nsight Systems' SQLite export. Its rows become the spans that Kineto would have written."""

import itertools
import re
import sqlite3
import tempfile
from array import array
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tracediff.model.run import Notice, Run
from tracediff.readers import kineto
from tracediff.readers.events import NO_CORRELATION, Kind, Spans
from tracediff.readers.kineto import names
from tracediff.readers.names import printable
from tracediff.readers.source import Source
from tracediff.readers.threads import per_call_notice

_TEXT = "(SELECT value FROM StringIds WHERE id = {})"
_ON_DEVICE = "globalPid, correlationId"
_TABLES = {
    # Each table's category, its rows' names, and their thread or process and correlation id.
    "CUPTI_ACTIVITY_KIND_RUNTIME": ("cuda_runtime", _TEXT.format("nameId"), "globalTid, correlationId"),
    "NVTX_EVENTS": ("nvtx", f"coalesce(text, {_TEXT.format('textId')})", "globalTid, NULL"),
    "CUPTI_ACTIVITY_KIND_OVERHEAD": ("overhead", _TEXT.format("nameId"), "globalTid, NULL"),
    "PROFILER_OVERHEAD": ("overhead", _TEXT.format("nameId"), "globalTid, NULL"),
    "CUPTI_ACTIVITY_KIND_KERNEL": ("kernel", _TEXT.format("demangledName"), _ON_DEVICE),
    "CUPTI_ACTIVITY_KIND_GRAPH_TRACE": ("kernel", "'CUDA graph'", _ON_DEVICE),
    "CUPTI_ACTIVITY_KIND_MEMSET": ("gpu_memset", "'Memset'", _ON_DEVICE),
    "CUPTI_ACTIVITY_KIND_MEMCPY": (
        "gpu_memcpy",
        "'Memcpy' || CASE copyKind WHEN 1 THEN ' HtoD' WHEN 2 THEN ' DtoH' WHEN 8 THEN ' DtoD' ELSE '' END",
        _ON_DEVICE,
    ),
}
_THREAD_BITS = 24
"""The low bits of a global id, which hold the thread. The others are the same for all of a process."""
_MAX_TIME_NS = 1 << 62
_API_VERSION = re.compile(r"(?:_pt[sd][sz])?_v\d{4,}$")
_EMITTED = re.compile(r"(.*?)(?:, seq = \d+)?(?:, op_id = \d+)?(?:, sizes = (\[.*?\]))?(?:, input_op_ids = .*)?")
"""What `torch.autograd.profiler.emit_nvtx` adds to a name."""
_STEP = re.compile(
    r"(?:profiler|train(?:ing)?)?[ _]?(?:step|iter|iteration|batch)[ _#:=-]*\d+|iteration|train(?:ing)?[ _]step",
    re.IGNORECASE,
)
_PHASE = re.compile("forward|backward", re.IGNORECASE)
_UNNAMED = Notice(
    "no_operators",
    "The export names no operators, so it shows no shapes, and only its own NVTX ranges say what a kernel is for. "
    "Run the loop under `torch.autograd.profiler.emit_nvtx(record_shapes=True)`, with `nsys profile -t cuda,nvtx`.",
)


def recognises(source: Source) -> bool:
    """Whether this is an SQLite database."""
    return source.head.startswith(b"SQLite format 3\0")


def read(source: Source) -> tuple[Run, ...]:
    """A rank for each process that used a GPU, in the order of their process ids."""
    # A copy, since the file may be gzipped, and SQLite may want to write beside what it opens.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "export"
        with path.open("wb") as file:
            file.writelines(source.chunks())
        try:
            with closing(sqlite3.connect(path)) as database:
                database.text_factory = lambda data: data.decode(errors="ignore")
                processes = _processes(source, database)
        except (sqlite3.Error, TypeError, OverflowError) as error:
            cause = f"is an SQLite file that is cut off, damaged or from an unknown version ({error}). Export it again."
            raise source.error(cause) from error
    return tuple(replace(_run(spans), rank=rank, world_size=len(processes)) for rank, spans in enumerate(processes))


class _Process:
    """Collects one process's spans."""

    def __init__(self) -> None:
        self.kinds: dict[tuple[str, str, str, str], int] = defaultdict(itertools.count().__next__)
        self.values = array("q")

    def uses(self, *categories: str) -> bool:
        return any(kind[0] in categories for kind in self.kinds)

    def spans(self, header: dict[str, Any]) -> Spans:
        kind, start_ns, end_ns, correlation = np.frombuffer(self.values, dtype=np.int64).reshape(-1, 4).T
        kinds = tuple(
            Kind("X", category, printable(name), ("", thread), (shapes, "", ""), "", 0)
            for category, name, shapes, thread in self.kinds
        )
        first_ns = start_ns.min()
        return Spans(kinds, kind, start_ns - first_ns, end_ns - first_ns, correlation, {}, header, False, 0, ())


def _processes(source: Source, database: sqlite3.Connection) -> list[Spans]:
    # Only real tables are read: a view could run for ever.
    tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
    if "StringIds" not in tables:
        raise source.error("is an SQLite database, but not an export from Nsight Systems.")
    found: dict[int, _Process] = defaultdict(_Process)
    for category, name, shapes, owner, numbers in _rows(database, tables):
        process = found[owner >> _THREAD_BITS]
        process.values.extend((process.kinds[category, name, shapes, str(owner % (1 << _THREAD_BITS))], *numbers))
    for categories in (("kernel",), ("cpu_op", "user_annotation", "cuda_runtime")):
        if ranks := [process for _, process in sorted(found.items()) if process.uses(*categories)]:
            header = _header(database, tables)
            return [process.spans(header) for process in ranks]
    raise source.error("holds no CUDA calls, kernels or NVTX ranges. Record with `nsys profile -t cuda,nvtx`.")


def _rows(database: sqlite3.Connection, tables: set[str]) -> Iterator[tuple[str, str, str, int, tuple[int, int, int]]]:
    """Each span's category, name, shapes and global id, and then its start, end and correlation id."""
    for table, (category, label, ids) in _TABLES.items():
        if table not in tables:
            continue
        # NVTX marks, and the ranges that were still open at the end, have no end.
        timed = f"start > -{_MAX_TIME_NS} AND end BETWEEN start AND {_MAX_TIME_NS}"
        for start_ns, end_ns, name, owner, id_ in database.execute(
            f"SELECT start, end, {label}, {ids} FROM {table} WHERE {timed}"
        ):
            if category != "overhead" or name in names.LOADING:
                numbers = start_ns, end_ns, NO_CORRELATION if id_ is None else id_
                yield *_described(category, name or "unnamed"), owner or 0, numbers


def _described(category: str, name: str) -> tuple[str, str, str]:
    """The category, name and shapes that Kineto would give."""
    if category != "nvtx":
        return category, _API_VERSION.sub("", name) if category == "cuda_runtime" else name, ""
    found = _EMITTED.fullmatch(printable(name))
    bare, shapes = (found[1], found[2] or "") if found else (name, "")
    if _STEP.fullmatch(bare):
        return "user_annotation", "ProfilerStep#0", ""
    if ", seq = " in name or (bare != name and names.meaning_of_name(bare) == "operator"):
        return "cpu_op", bare, shapes
    return "user_annotation", bare, ""


def _header(database: sqlite3.Connection, tables: set[str]) -> dict[str, Any]:
    """The GPUs, as Kineto lists them. The export also holds the job's whole environment, which stays behind."""
    if "TARGET_INFO_GPU" not in tables:
        return {}
    return {"deviceProperties": [{"name": name} for (name,) in database.execute("SELECT name FROM TARGET_INFO_GPU")]}


def _run(spans: Spans) -> Run:
    run = kineto.read(spans)
    # Tracing CUDA alone costs little. It is the range around every operator that slows the host.
    caveat = per_call_notice("`emit_nvtx`") if run.operators else _UNNAMED
    frames = run.frames
    if not run.operators and not any(frame.origin == "annotation" and _PHASE.search(frame.name) for frame in frames):
        frames = tuple(replace(f, role=f.role or "compute") if f.origin == "kernel" else f for f in frames)
    notices = tuple(caveat if notice.id == "per_call_profiler" else notice for notice in run.notices)
    return replace(run, source="nsight", frames=frames, notices=notices)
