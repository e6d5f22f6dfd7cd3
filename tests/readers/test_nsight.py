"""Exports with Nsight Systems' tables and known timelines. Times are microseconds."""

import gzip
import sqlite3
from contextlib import closing

import pytest

import tracediff
from tracediff.model.errors import TracediffError
from tracediff.readers import read

SCHEMA = """
CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT);
CREATE TABLE NVTX_EVENTS (start, end, text, textId, globalTid);
CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, nameId, globalTid, correlationId);
CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, demangledName, globalPid, correlationId);
CREATE TABLE TARGET_INFO_GPU (id, name);
CREATE TABLE TARGET_INFO_SYSTEM_ENV (name, value);
INSERT INTO StringIds VALUES (1, 'cudaLaunchKernel_v7000'), (2, 'void gemm<float>(int)'), (3, 'backward');
INSERT INTO TARGET_INFO_GPU VALUES (0, 'NVIDIA A100');
INSERT INTO TARGET_INFO_SYSTEM_ENV VALUES ('DeviceEnvironment', 'HF_TOKEN=secret');
"""


def export(path, ranges, launches, processes=(10,)):
    """`ranges` are (start, end, name or its id, thread), and `launches` are (time, kernel's length, thread)."""
    with closing(sqlite3.connect(path)) as database:
        database.executescript(SCHEMA)
        for process in ((1 << 48) + (pid << 24) for pid in processes):
            for start, end, name, thread in ranges:
                names = (name, None) if isinstance(name, str) else (None, name)
                row = (start * 1000, end and end * 1000, *names, process + thread)
                database.execute("INSERT INTO NVTX_EVENTS VALUES (?, ?, ?, ?, ?)", row)
            for number, (time, length, thread) in enumerate(launches):
                row = (time * 1000, (time + 1) * 1000, process + thread, number)
                database.execute("INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (?, ?, 1, ?, ?)", row)
                row = ((time + 1) * 1000, (time + 1 + length) * 1000, process, number)
                database.execute("INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (?, ?, 2, ?, ?)", row)
        database.commit()
    return path


def training(path, **options):
    """Ranges as a script pushes them. Autograd's thread launches the backward pass, and has no range of its own."""
    ranges, launches = [(5, None, "a mark", 1)], []
    for start in range(0, 4000, 1000):
        ranges += [(start, start + 1000, f"iteration {start}", 1), (start, start + 300, "forward", 1)]
        ranges += [(start + 300, start + 1000, 3, 1)]
        launches += [(start, 299, 1), (start + 300, 699, 2)]
    return export(path, ranges, launches, **options)


def layers_us(run):
    return {layer["id"]: round(layer["seconds"] * 1e6, 6) for layer in run.layers()}


def test_ranges_give_the_steps_and_the_layers(tmp_path):
    run = tracediff.load(training(tmp_path / "t.sqlite"))
    assert layers_us(run) == {"compute.forward": 300, "compute.backward": 700}
    shown = run.to_dict()
    assert (shown["source"], shown["steps"], shown["device"], shown["bound"]) == ("nsight", 4, "NVIDIA A100", "device")
    assert "no_operators" in {warning["id"] for warning in run.warnings()}
    assert "secret" not in str(shown)


def test_each_process_is_a_rank_with_correlation_ids_of_its_own(tmp_path):
    path = training(tmp_path / "t.sqlite", processes=(10, 11))
    (tmp_path / "packed").write_bytes(gzip.compress(path.read_bytes()))
    run = tracediff.load(tmp_path / "packed")
    assert (run.to_dict()["ranks"], run.to_dict()["device_busy_seconds"]) == (2, pytest.approx(4 * 998e-6))
    assert layers_us(run) == {"compute.forward": 300, "compute.backward": 700}


def test_emit_nvtx_gives_operators_and_shapes(tmp_path):
    ranges = [
        (0, 90, "FSDP::pre_forward (blocks.3), op_id = 6", 1),
        (0, 10, "aten::mm, seq = 4, op_id = 7, sizes = [[8, 4], [4, 2]], input_op_ids = [(1,0), (2,0)]", 1),
        (20, 30, "aten::mm, op_id = 8, sizes = [[8, 4], [4, 2]]", 1),
    ]
    (run,) = read(export(tmp_path / "t.sqlite", ranges, [(5, 7, 1), (25, 9, 1)]))
    assert [(row.name, row.shapes, row.count) for row in run.operators] == [("aten::mm", "[[8,4],[4,2]]", 2)]
    assert [(row.operator, row.name, row.total_ns) for row in run.device.kernels] == [("aten::mm", "gemm", 16_000)]


def test_kernels_with_no_ranges_are_not_called_the_forward_pass(tmp_path):
    run = tracediff.load(export(tmp_path / "t.sqlite", [], [(0, 99, 1)]))
    assert layers_us(run) == {"compute": 99, "unattributed": 1}


def test_other_databases_and_empty_exports_are_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "other")) as database:
        database.execute("CREATE TABLE notes (text)")
    with pytest.raises(TracediffError, match="other is an SQLite database, but not an export"):
        read(tmp_path / "other")
    with pytest.raises(TracediffError, match="holds no CUDA calls"):
        read(export(tmp_path / "empty", [], []))
