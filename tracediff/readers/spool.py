"""The folder that the collectors write to, turned into a run for each rank."""

import dataclasses
import glob
import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from tracediff import readers
from tracediff.model.builder import StackTable
from tracediff.model.errors import TracediffError
from tracediff.model.run import Notice, Padding, Run, Samples, Steps
from tracediff.readers import spool_samplers, spool_workers
from tracediff.readers.spool_process import Process, read_processes
from tracediff.readers.spool_steps import Loop, find_loop
from tracediff.readers.window import with_device
from tracediff_collectors.spool import same_clock

MARK = ".partial-"
"""In the name of the folder, after the name of the capture that it is for."""
_DEVICE_UNSEEN = Notice(
    "device_unseen",
    "The job used an accelerator whose work was not recorded. That work shows in whichever call waits for it, such "
    "as `.item()`, so the gap holds and its layers may mislead.",
)
_LAUNCH = "launch.json"


class NoPythonError(TracediffError):
    """No process checked in."""


@dataclass(frozen=True)
class Launch:
    """What the launcher knows. It is written before the command starts, and again when it has ended."""

    pid: int
    command: tuple[str, ...]
    start_ns: int
    clock_zero_ns: int
    first_step: int = 0
    end_ns: int | None = None
    exit_status: int | None = None
    interrupted: bool = False

    def write(self, folder: Path) -> None:
        """Put it in the spool, whole or not at all."""
        (folder / "launch.next").write_text(json.dumps(dataclasses.asdict(self)))
        (folder / "launch.next").replace(folder / _LAUNCH)


def left_behind(path: Path) -> Path | None:
    """The spool of a capture that has not written `path`, or `path` itself if it is one."""
    return _newest([path] if os.path.exists(path) else _beside(path))


def overtaken_by(path: Path) -> Path | None:
    """The spool of a later capture that was meant to replace the file `path`, and has not."""
    spool = _newest(_beside(path)) if os.path.isfile(path) else None
    return spool if spool and spool.stat().st_mtime > path.stat().st_mtime else None


def _beside(path: Path) -> list[Path]:
    return list(map(Path, glob.glob(f"{glob.escape(str(path))}{MARK}*")))


def _newest(folders: Sequence[Path]) -> Path | None:
    try:
        spools = [folder for folder in folders if MARK in folder.name and (folder / _LAUNCH).is_file()]
        return max(spools, key=lambda folder: folder.stat().st_mtime, default=None)
    except OSError:
        return None


def read(folder: Path) -> tuple[Run, ...]:
    """Read a spool that was left behind."""
    try:
        return merge(folder, msgspec.convert(json.loads((folder / _LAUNCH).read_bytes()), Launch))
    except OSError as error:
        raise TracediffError(f"Cannot read {folder}: {error.strerror}.") from error
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise TracediffError(f"{folder} is an unfinished capture, and it is damaged ({error}).") from error


def merge(folder: Path, launch: Launch) -> tuple[Run, ...]:
    """The process that ran the loop, or one for each rank."""
    processes = read_processes(folder)
    candidates = [(process, find_loop(process.segments, process.last_seen_ns)) for process in processes]
    candidates = [(process, loop) for process, loop in candidates if process.role == "main"]
    if not candidates:
        raise NoPythonError(f"{folder} is an unfinished capture in which no Python process was recorded.")
    candidates.sort(key=_claim, reverse=True)
    leader, leading_loop = candidates[0]
    by_rank: dict[int | None, tuple[Process, Loop | None]] = {leader.state.get("rank"): candidates[0]}
    for process, loop in candidates if None not in by_rank else ():
        # A launcher has no rank, or on Kubernetes its node's. A rank that died before its first step has no times.
        if process.state.get("world_size") == leader.state["world_size"] and bool(loop) == bool(leading_loop):
            by_rank.setdefault(process.state["rank"], (process, loop))
    if len(by_rank) > 1:
        by_rank.pop(None, None)
    other_loops = sum(bool(loop) for _, loop in candidates) - len(by_rank) if leading_loop else 0
    ranks = sorted(by_rank, key=lambda rank: rank or 0)
    return tuple(_run(*by_rank[rank], processes, launch, other_loops) for rank in ranks)


def _claim(candidate: tuple[Process, Loop | None]) -> tuple[int, bool, int]:
    process, loop = candidate
    loop_ns = int(loop.steps.end_ns[-1] - loop.steps.start_ns[0]) if loop else -1
    return loop_ns, process.state.get("rank") is not None, process.state.get("cpu_ns", 0)


def _run(process: Process, loop: Loop | None, processes: Sequence[Process], launch: Launch, other_loops: int) -> Run:
    state, table = process.state, StackTable()
    local = same_clock(launch.clock_zero_ns, process.clock_zero_ns)
    origin_ns = min(launch.start_ns, process.begin_ns) if local else process.begin_ns
    if loop and launch.first_step:
        origin_ns = int(loop.steps.start_ns[0])
    finished = "end_ns" in state
    end_ns = process.last_seen_ns
    if local and launch.end_ns and finished and not state["stopped_early"]:
        end_ns = max(end_ns, launch.end_ns)
    steps = Steps()
    if loop:
        steps = dataclasses.replace(
            loop.steps, start_ns=loop.steps.start_ns - origin_ns, end_ns=loop.steps.end_ns - origin_ns
        )
    loop_ns = (int(loop.steps.start_ns[0]), int(loop.steps.end_ns[-1])) if loop else (origin_ns, end_ns)
    sampled = spool_samplers.samples_of(process, table, origin_ns, loop_ns)
    workers = [worker.within(origin_ns, end_ns) for worker in spool_workers.workers_of(process, processes)]
    samples = spool_workers.mark_startup(sampled.samples, process, workers, table, origin_ns)
    summary = spool_workers.summarise(process, workers, table)
    padding = Padding(**state["padding"]) if state.get("padding", {}).get("batches") else None
    ending = _what_cut_it_short(process, launch)
    run = Run(
        source="capture",
        wall_ns=max(end_ns - origin_ns, int(steps.end_ns.max(initial=1))),
        frames=table.frames,
        stacks=table.stacks,
        samples=_after_start(samples) if launch.first_step else samples,
        steps=steps,
        sampler=sampled.sampler,
        tick_ns=sampled.tick_ns,
        periods=sampled.periods,
        padding=padding,
        workers=summary,
        rank=state.get("rank") or 0,
        world_size=state.get("world_size", 1),
        command=launch.command,
        exit_status=launch.exit_status,
        complete=ending is None,
        settings=state.get("settings", {}),
        counters={**_counters(process), **(loop.counters if loop else {})},
        notices=(*_notices(process, loop, launch, ending, other_loops), *sampled.notices),
    )
    run = _with_operators(run, process, origin_ns)
    on_device = "hardware.gpu" in run.settings or run.settings.get("model.device", "cpu") not in ("cpu", "meta")
    return dataclasses.replace(run, notices=(*run.notices, _DEVICE_UNSEEN)) if on_device and not run.device else run


def _after_start(samples: Samples) -> Samples:
    """Samples from before the recording's start have the time 0."""
    kept = samples.time_ns > 0
    blocked = samples.blocked[kept] if len(samples.blocked) else samples.blocked
    return Samples(samples.time_ns[kept], samples.stack[kept], samples.weight_ns[kept], blocked)


def _counters(process: Process) -> dict[str, int]:
    """Threads go by what they run, since their names are numbered anew in each run."""
    places = process.state.get("thread_places", {})
    counters: Counter[str] = Counter()
    for key, value in process.state.get("counters", {}).items():
        counters[f"thread.{places[key]}" if key in places else key] += value
    return dict(counters)


def _with_operators(run: Run, process: Process, origin_ns: int) -> Run:
    starts_ns = [start_ns - origin_ns for start_ns in process.state.get("window_starts_ns", [])]
    if not starts_ns or not len(run.steps):
        return run
    try:
        (window,) = readers.read(process.file("operators"))
        run = with_device(run, process.file("operators"), starts_ns) if window.device else run
    except TracediffError:
        notice = Notice("no_operators", "The operator window's trace could not be read, so operators are missing.")
        return dataclasses.replace(run, notices=(*run.notices, notice))
    return dataclasses.replace(run, operators=window.operators, operator_steps=len(starts_ns))


def _what_cut_it_short(process: Process, launch: Launch) -> str | None:
    if process.state.get("stopped_early"):
        return None
    if launch.end_ns is None:
        return "tracediff itself was stopped, or the job is still running"
    if launch.exit_status:
        status = launch.exit_status
        return (
            f"the command was ended by signal {-status}" if status < 0 else f"the command exited with status {status}"
        )
    if launch.interrupted:
        return "the command was interrupted"
    if process.state.get("crashed"):
        return "the script ended with an exception"
    return None if "end_ns" in process.state else "the process ended abruptly, or its recording did"


def _notices(
    process: Process, loop: Loop | None, launch: Launch, ending: str | None, other_loops: int
) -> Iterator[Notice]:
    state = process.state
    if ending:
        yield Notice("incomplete", f"The capture is incomplete: {ending}. It holds what was recorded until then.")
    if loop is None and launch.first_step:
        yield Notice("no_steps", f"The job did not reach step {launch.first_step:,}, so no steps were recorded.")
    elif loop is None:
        yield Notice(
            "no_steps",
            "No steps were found, so times are for the whole run, start-up included. To mark steps, call "
            "`tracediff_collectors.step()` at the start of each.",
        )
    if state.get("stopped_early") and (seconds := state.get("sampler_limit_seconds")):
        message = (
            f"{state['sampler']} keeps every sample, so recording ended after {seconds} s. --duration changes that."
        )
        yield Notice("part_of_run", message)
    elif (loop and launch.first_step) or state.get("stopped_early"):
        yield Notice("part_of_run", "Only part of the run was recorded, as asked.")
    if other_loops:
        message = f"Only the longest loop is counted. Other processes that ran one: {other_loops}."
        yield Notice("several_loops", message)
    if state.get("off_main_thread") and "version.torch" in state["settings"] and not state["window_starts_ns"]:
        yield Notice(
            "no_operators", "No operators were recorded, since torch's profiler is safe only on the main thread."
        )
    if state.get("thread_changes", 0) > 2:
        message = "Several threads took turns calling the model. Steps and samples follow whichever called it last."
        yield Notice("several_threads", message)
    for kind, messages in state.get("notices", {}).items():
        yield from (Notice(kind, message) for message in messages)
