"""Files as editors, shells, full disks and hand-written JSON writers leave them."""

import bz2
import gzip
import json
import marshal
import pickle
from pathlib import Path

import pytest

from readers.timelines import span, training, write
from tracediff.model.errors import TracediffError
from tracediff.readers import read, source

FIXTURES = Path(__file__).resolve().parents[2] / "fixtures" / "traces"
TEXT = ("kineto.json", "pyspy.chrometrace", "pyspy.speedscope", "pyspy.raw", "pyinstrument.pyisession", "austin.txt")
JSON = tuple(name for name in TEXT if name not in ("pyspy.raw", "austin.txt"))
SAVED = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 with no mark": lambda text: text.encode("utf-16-be"),
    "gzipped UTF-16": lambda text: gzip.compress(text.encode("utf-16")),
    "two gzip members": lambda text: gzip.compress(text[:999].encode()) + gzip.compress(text[999:].encode()),
    "bad bytes in names": lambda text: text.encode().replace(b"aten::", b"aten\xff::").replace(b"audit", b"au\xfedit"),
    "control characters": lambda text: text.replace("aten::", "aten\x01::").replace("audit", "au\x1bdit").encode(),
}
EDITED = {
    "log lines first": lambda text: '[W1 kineto.cpp:1] [stage 1] {done}\n{"level": "info"}\nSTAGE: Completed\n' + text,
    "log lines last": lambda text: text + "\nDone in 3 s\n",
    "trailing comma": lambda text: text[: text.rindex("]")] + "," + text[text.rindex("]") :],
    "indented": lambda text: json.dumps(json.loads(text), indent=4, sort_keys=True),
    "on one line": lambda text: json.dumps(json.loads(text), separators=(",", ":")),
}


def text_of(name):
    return gzip.decompress((FIXTURES / f"{name}.gz").read_bytes()).decode()


def read_bytes(tmp_path, content):
    (tmp_path / "file").write_bytes(content.encode() if isinstance(content, str) else content)
    (run,) = read(tmp_path / "file")
    return run


def result(run):
    samples = zip(run.samples.stack.tolist(), run.samples.weight_ns.tolist(), strict=True)
    stacks = sorted(([run.frames[frame].where for frame in run.stacks[stack]], ns) for stack, ns in samples)
    return run.source, run.wall_ns, len(run.steps), stacks, set(run.operators), run.device, run.notices


def messages(run):
    return {notice.id: notice.message for notice in run.notices}


@pytest.mark.parametrize("name", TEXT)
@pytest.mark.parametrize("how", SAVED)
def test_saved_another_way(tmp_path, name, how):
    text = text_of(name)
    assert result(read_bytes(tmp_path, SAVED[how](text))) == result(read_bytes(tmp_path, text))


@pytest.mark.parametrize("name", JSON)
@pytest.mark.parametrize("how", EDITED)
def test_edited(tmp_path, name, how):
    text = text_of(name)
    assert result(read_bytes(tmp_path, EDITED[how](text))) == result(read_bytes(tmp_path, text))


@pytest.mark.parametrize("chunk_bytes", [7, 300, 5000])
def test_where_the_chunks_end_does_not_matter(tmp_path, monkeypatch, chunk_bytes):
    events = [*training().events, span("cpu_op", 'é"}, {"ph": "X"}]', 0, 1, nested=[{"a": 1}, {"b": 2}])]
    text = json.dumps({"traceEvents": events}, ensure_ascii=False)
    whole = result(read_bytes(tmp_path, text))
    monkeypatch.setattr(source, "CHUNK_BYTES", chunk_bytes)
    assert result(read_bytes(tmp_path, text)) == whole


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"gemm"', '"C:\\Users\\gemm"'),
        ('"gemm"', '"say "gemm" twice"'),
        ('"gemm"', '"ge\nmm"'),
        ('"correlation": 1}}]', '"correlation": 1, "bandwidth": inf}}]'),
        ('"correlation": 1}}]', '"correlation": 1, }}]'),
        ('"correlation": 1}}]', '"correlation": 1, "Collective name": allreduce}}]'),
        ('"tid": 7', 'tid": 7'),
    ],
)
def test_the_known_faults_of_kinetos_writer_lose_nothing(tmp_path, old, new):
    events = [
        span("cpu_op", "aten::mm", 0, 10),
        span("cuda_runtime", "cudaLaunchKernel", 2, 5, correlation=1),
        span("kernel", "gemm", 10, 30, 7, 0, correlation=1),
    ]
    text = json.dumps({"traceEvents": events})
    assert old in text
    run = read_bytes(tmp_path, text.replace(old, new))
    assert [(kernel.operator, kernel.total_ns) for kernel in run.device.kernels] == [("aten::mm", 30_000)]
    assert run.complete and "salvaged" not in messages(run)


def test_invalid_events_are_dropped_and_counted(tmp_path):
    events = [json.dumps(span("cpu_op", "aten::mm", 10 * number, 5)) for number in range(10)]
    events[3], events[6] = '{"ph": "X", "ts": ?!, "dur": 5}', events[6].replace('"ts": 60', '"ts": "soon"')
    run = read_bytes(tmp_path, f'{{"traceEvents": [{",".join(events)}]}}')
    assert run.operators[0].count == 8
    assert "2 of 10 events" in messages(run)["salvaged"]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_cut_off_trace_keeps_its_whole_steps(tmp_path, pack):
    path = training(steps=200, item=True).write(tmp_path / "whole.json")
    content = pack(path.read_bytes())
    run = read_bytes(tmp_path, content[: len(content) // 2])
    assert 50 < len(run.steps) < 150
    assert set((run.steps.end_ns - run.steps.start_ns).tolist()) == {12_150_000}
    assert not run.complete and "bytes" in messages(run)["truncated"]


@pytest.mark.parametrize("name", ["pyinstrument.pyisession", "pyspy.chrometrace", "cprofile.pstats"])
def test_a_cut_off_profile_is_salvaged(tmp_path, name):
    content = gzip.decompress((FIXTURES / f"{name}.gz").read_bytes())
    run = read_bytes(tmp_path, content[: len(content) * 2 // 3])
    assert 0 < run.wall_ns <= read_bytes(tmp_path, content).wall_ns
    assert not run.complete and "truncated" in messages(run)


@pytest.mark.parametrize("spell", [float, str])
def test_numbers_spelt_another_way(tmp_path, spell):
    text = json.dumps(training(item=True).events)
    assert result(read_bytes(tmp_path, json.dumps(json.loads(text, parse_int=spell)))) == result(
        read_bytes(tmp_path, text)
    )


def test_a_lost_timestamp_does_not_stretch_the_run(tmp_path):
    events = [span("cpu_op", "aten::mm", 7 * 10**12 + start, 10) for start in (0, 10)] + [span("kernel", "gemm", 0, 5)]
    (run,) = read(write(tmp_path / "t.json", events))
    assert run.wall_ns == 20_000
    assert "1 of 3 events" in messages(run)["salvaged"]


def test_nanoseconds_survive_epoch_timestamps(tmp_path):
    events = [
        '{"ph":"X","cat":"cpu_op","name":"outer","pid":1,"tid":1,"ts":1711964646000000.101,"dur":0.050}',
        '{"ph":"X","cat":"cpu_op","name":"inner","pid":1,"tid":1,"ts":1711964646000000.130,"dur":0.021}',
    ]
    run = read_bytes(tmp_path, f"[{','.join(events)}]")
    assert {operator.name: operator.self_ns for operator in run.operators} == {"outer": 29, "inner": 21}


def test_the_header_may_follow_the_events_and_its_private_fields_stay_behind(tmp_path):
    header = {"distributedInfo": {"rank": 3, "world_size": 8}, "host_name": "secret-host", "traceName": "/secret"}
    run = read_bytes(tmp_path, json.dumps({"traceEvents": training().events, **header}))
    assert (run.rank, run.world_size) == (3, 8)
    assert "secret" not in repr(run)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 12\n", "Git LFS"),
        (bz2.compress(b"a;b 1"), "bzip2"),
        (b"NVIDIA Tegra Profiler Report 2025@1@3@140-251335620677v0.\n\x0b", "nsys export --type sqlite"),
        (b"NVR\0\x12\0\0\0", "Nsight Compute"),
        (b'\n\xa1\xf0\x08\x12\x0e/host:metadata"\xbf', "XPlane"),
        (b"\n\xa1\x08\x08\x01\x12\x0d/device:GPU:0\x1a", "XPlane"),
        (b'{\n    "alloc_samples": 0,\n    "args": ["train.py"], "files": {}}', "Scalene"),
        (b"MOJ\x03\x01austin\x003.7.0\0", "mojo2austin"),
        (b"# austin: 3.7.0\n# mode: memory\n\nP1;T0:1;a.py:f:3 4096\n", "of memory"),
        (b"SQLite format 3\0" + bytes(200), "SQLite file that is cut off"),
        (b"Name  Self CPU %  Self CPU  # of Calls\naten::mm  50.00%\n1.0ms  3\n", "no whole row"),
        (b'{"name": "package"}', "not a trace"),
        (b'{"traceEvents": []}', "no timed spans"),
        (b"epoch 1\nloss went down to 3\nepoch 2\n", "not in a format"),
        (b"a;b 1 2\na;c 3 4\n", "already a difference"),
        (gzip.compress(b'{"traceEvents": []}')[:12], "cut off"),
        (b'{"traceEvents": [{"ph": "X", "args": {"a": ' + b"[" * 100_000, "nested"),
        (b'{"root_frame": ' + b'{"children": [' * 5000 + b"]}" * 5000 + b"}", "nested"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_file_and_the_cause(tmp_path, content, cause):
    with pytest.raises(TracediffError, match=f"file .*{cause}"):
        read_bytes(tmp_path, content)


def test_a_file_that_expands_without_end_is_refused(tmp_path):
    content = gzip.compress(b'{"profiles": [') + gzip.compress(b" " * (1 << 20)) * 5000
    with pytest.raises(TracediffError, match="expands more than 300 times"):
        read_bytes(tmp_path, content)


@pytest.mark.parametrize("start", [b'{"traceEvents": [{"name": "', b'{"note": "', b"a;b 1\na;"])
def test_one_huge_value_is_refused(tmp_path, start):
    with pytest.raises(TracediffError, match="single value of over 64 MB"):
        read_bytes(tmp_path, start + b"x" * (65 << 20))


def test_spans_nested_past_the_limit_lose_no_time(tmp_path):
    (run,) = read(write(tmp_path / "t.json", [span("cpu_op", "f", start, 2 * (1200 - start)) for start in range(1200)]))
    assert max(map(len, run.stacks)) == 1000
    assert run.samples.weight_ns.sum() == run.wall_ns == 2_400_000


def test_reading_runs_no_code(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    code = compile(f"open({str(tmp_path / 'ran')!r}, 'w')", "", "exec")
    for content in (pickle.dumps(Touch()), marshal.dumps({("a.py", 1, "f"): code})):
        with pytest.raises(TracediffError):
            read_bytes(tmp_path, content)
    assert not (tmp_path / "ran").exists()
