"""The folder that the collectors write to, turned into a run for each rank."""

import dataclasses
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from tracediff.model.builder import StackTable
from tracediff.model.errors import TracediffError
from tracediff.model.frames import INTERPRETER
from tracediff.model.run import (
    LOOPS_AT_ONCE,
    SET_DURATION,
    STARTED_COUNTER,
    Notice,
    Padding,
    Passes,
    Run,
    Samples,
    Steps,
)
from tracediff.readers.spool import pools, samplers, workers
from tracediff.readers.spool.code import with_code
from tracediff.readers.spool.command import Sighting, schedule_of, was_replaced, with_exit_marked, with_the_rest
from tracediff.readers.spool.device import on_device_time
from tracediff.readers.spool.lines import with_named_lines
from tracediff.readers.spool.location import LAUNCH
from tracediff.readers.spool.memory import memory_of
from tracediff.readers.spool.no_python import timed_from_outside
from tracediff.readers.spool.process import Process, read_processes
from tracediff.readers.spool.stopwatch import with_stopwatch
from tracediff.readers.spool.threads import Turns, find_turns, taken
from tracediff.readers.spool.window import with_operators
from tracediff_collectors.clock import same_clock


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
    duration_seconds: float | None = None
    own_source: bool = False
    command_pid: int = 0
    sightings: tuple[Sighting, ...] = ()

    def write(self, folder: Path) -> None:
        """Put it in the spool, whole or not at all."""
        (folder / "launch.next").write_text(json.dumps(dataclasses.asdict(self)))
        (folder / "launch.next").replace(folder / LAUNCH)


def read(folder: Path) -> tuple[Run, ...]:
    """Read a spool that was left behind."""
    try:
        return merge(folder, msgspec.convert(json.loads((folder / LAUNCH).read_bytes()), Launch))
    except OSError as error:
        raise TracediffError(f"Cannot read {folder}: {error.strerror}.") from error
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise TracediffError(f"{folder} is an unfinished capture, and it is damaged ({error}).") from error


def merge(folder: Path, launch: Launch, processes: Sequence[Process] = ()) -> tuple[Run, ...]:
    """The process that ran the loop, or one for each rank. `processes` are the folder's, if they were read already."""
    processes = processes or read_processes(folder)
    candidates = [(process, find_turns(process)) for process in processes if process.role == "main"]
    if not candidates:
        # A Python that the collectors could not enter is a fault in the command, which its user can mend.
        has_python = any(name.startswith("python") for name in (*(one[2] for one in launch.sightings), _first(launch)))
        if launch.end_ns is None or launch.exit_status != 0 or launch.interrupted or has_python:
            raise NoPythonError(f"{folder} is an unfinished capture in which no Python process was recorded.")
        sightings = launch.sightings or ((launch.start_ns, 0, _first(launch)),)
        run = timed_from_outside(sightings, launch.start_ns, launch.end_ns)
        return (dataclasses.replace(run, command=launch.command, counters=_started(launch)),)
    candidates.sort(key=_claim, reverse=True)
    leader, leading = candidates[0]
    by_rank: dict[int | None, tuple[Process, Turns]] = {leader.state.get("rank"): candidates[0]}
    for process, turns in candidates if None not in by_rank else ():
        # A launcher has no rank, or on Kubernetes its node's. A rank that died before its first step has no times.
        if process.state.get("world_size") == leader.state["world_size"] and bool(turns.loop) == bool(leading.loop):
            by_rank.setdefault(process.state["rank"], (process, turns))
    other_loops = sum(bool(turns.loop) for _, turns in candidates) - len(by_rank) if leading.loop else 0
    ranks = sorted(by_rank, key=lambda rank: rank or 0)
    runs = [_run(*by_rank[rank], processes, launch, other_loops) for rank in ranks]
    if len(ranks) == 1 and (at_once := _loops_at_once(candidates)) > 1:
        runs = [dataclasses.replace(run, settings={**run.settings, LOOPS_AT_ONCE: at_once}) for run in runs]
    return tuple(with_code(runs, [by_rank[rank][0] for rank in ranks], processes, launch.own_source))


def _first(launch: Launch) -> str:
    """The name of the program that the launcher started."""
    return Path(launch.command[0]).name if launch.command else ""


def _started(launch: Launch) -> dict[str, int]:
    return {STARTED_COUNTER: (launch.clock_zero_ns + launch.start_ns) // 1_000_000_000}


def _loops_at_once(candidates: Sequence[tuple[Process, Turns]]) -> int:
    """How many processes, on average, were in a loop during the first one's."""
    zero_ns = candidates[0][0].clock_zero_ns
    loops = [turns.loop for process, turns in candidates if same_clock(process.clock_zero_ns, zero_ns)]
    spans = [(int(loop.steps.start_ns[0]), int(loop.steps.end_ns[-1])) for loop in loops if loop]
    if not spans or (first := spans[0])[0] == first[1]:
        return 0
    return round(sum(max(0, min(end, first[1]) - max(start, first[0])) for start, end in spans) / (first[1] - first[0]))


def _claim(candidate: tuple[Process, Turns]) -> tuple[int, bool, int]:
    process, turns = candidate
    loop_ns = turns.loop.span_ns if turns.loop else -1 - process.in_pool
    return loop_ns, process.state.get("rank") is not None, process.state.get("cpu_ns", 0)


def _run(process: Process, turns: Turns, processes: Sequence[Process], launch: Launch, other_loops: int) -> Run:
    state, table, loop = process.state, StackTable(), turns.loop
    local = same_clock(launch.clock_zero_ns, process.clock_zero_ns)
    origin_ns = min(launch.start_ns, process.begin_ns) if local else process.begin_ns
    if loop and launch.first_step:
        origin_ns = int(loop.steps.start_ns[0])
    # A command's own process that has no steps to lose may leave as it likes, since its status says how it went.
    finished = "end_ns" in state or (process.pid == launch.command_pid and launch.exit_status == 0 and not loop)
    finished = finished or was_replaced(process, processes, launch.sightings)
    end_ns = process.last_seen_ns
    if local and launch.end_ns and finished and not state.get("stopped_early"):
        end_ns = max(end_ns, launch.end_ns)
    steps, passes = Steps(), Passes()
    if loop:
        steps = dataclasses.replace(
            loop.steps, start_ns=loop.steps.start_ns - origin_ns, end_ns=loop.steps.end_ns - origin_ns
        )
        start_ns, stop_ns = ((time_ns - origin_ns).clip(0) for time_ns in (loop.passes.start_ns, loop.passes.end_ns))
        passes = dataclasses.replace(loop.passes, start_ns=start_ns, end_ns=stop_ns)
    loop_ns = (int(loop.steps.start_ns[0]), int(loop.steps.end_ns[-1])) if loop else (origin_ns, end_ns)
    sampled = samplers.samples_of(process, turns, table, origin_ns, loop_ns)
    own_workers = workers.workers_of(process, processes)
    samples = workers.mark_startup(sampled.samples, process, own_workers, table, origin_ns)
    whole = local and not launch.first_step
    schedule = schedule_of(process, processes if whole else (), launch.sightings if whole else (), (origin_ns, end_ns))
    if sampled.sampler:
        samples = with_exit_marked(samples, process, table, origin_ns, int(steps.end_ns.max(initial=0)))
        samples = with_the_rest(samples, schedule, table, origin_ns)
    summary = workers.summarise(process, own_workers, table, (origin_ns, end_ns))
    summary = summary or pools.summarise(process, processes, table, (origin_ns, end_ns))
    padding = Padding(**state["padding"]) if state.get("padding", {}).get("batches") else None
    ending = _what_cut_it_short(process, launch, finished)
    loader = state.get("latest_loader", {}) if loop and not loop.counters["forwards"] else {}
    run = Run(
        source="capture",
        wall_ns=max(end_ns - origin_ns, int(steps.end_ns.max(initial=1))),
        frames=table.frames,
        stacks=table.stacks,
        samples=taken(samples, samples.time_ns > 0),
        threads=sampled.threads,
        steps=steps,
        passes=passes,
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
        settings=loader | state.get("settings", {}) | workers.affinity(own_workers),
        memory=memory_of(process, "memory", steps, origin_ns),
        device_memory=memory_of(process, "device_memory", steps, origin_ns),
        counters={**_counters(process), **_started(launch), **(loop.counters if loop else {})},
        notices=(*_notices(process, turns, launch, ending, other_loops), *sampled.notices),
    )
    run = on_device_time(with_operators(with_named_lines(run, process), process), process, origin_ns)
    run = with_stopwatch(run, schedule, origin_ns)
    if loop is None and "sampled_until_ns" in state:
        run = _cut_at(run, state["sampled_until_ns"] - origin_ns)
    return _within_duration(run, launch.duration_seconds) if loop is None and launch.duration_seconds else run


def _within_duration(run: Run, seconds: float) -> Run:
    """With no loop, the time is that of all the work. Only at its end is it known that no loop came."""
    idle = [frame == INTERPRETER or frame.file == "importlib/_bootstrap.py" for frame in run.frames]
    aside = [any(idle[frame] for frame in stack) for stack in run.stacks]
    worked_ns = np.cumsum(np.where(np.array(aside, dtype=bool)[run.samples.stack], 0, run.samples.weight_ns))
    excess_ns = worked_ns - round(seconds * 1e9)
    over_ns = (run.samples.time_ns - excess_ns)[excess_ns >= 0]
    return _cut_at(run, int(over_ns[0])) if len(over_ns) else run


def _cut_at(run: Run, end_ns: int) -> Run:
    notice = Notice(
        SET_DURATION,
        "The job has no steps, and was recorded for a set time. This shows how the time divides, and not how much "
        "work was done in it.",
    )
    threads = tuple(dataclasses.replace(thread, samples=_until(thread.samples, end_ns)) for thread in run.threads)
    notices = tuple(dict.fromkeys((*run.notices, notice)))
    return dataclasses.replace(
        run, wall_ns=end_ns, samples=_until(run.samples, end_ns), threads=threads, notices=notices
    )


def _until(samples: Samples, end_ns: int) -> Samples:
    """A sample stands for the time before it, and one that reaches over `end_ns` keeps its earlier part."""
    kept = taken(samples, samples.time_ns - samples.weight_ns < end_ns)
    late_ns = (kept.time_ns - end_ns).clip(0)
    return dataclasses.replace(kept, time_ns=kept.time_ns - late_ns, weight_ns=kept.weight_ns - late_ns)


def _counters(process: Process) -> dict[str, int]:
    """Threads go by what they run, since their names are numbered anew in each run."""
    places = process.state.get("thread_places", {})
    counters: Counter[str] = Counter()
    for key, value in process.state.get("counters", {}).items():
        counters[f"thread.{places[key]}" if key in places else key] += value
    counters.update(f"compilations.{name}" for name in process.tables.get("compilations", []))
    return dict(counters)


def _what_cut_it_short(process: Process, launch: Launch, finished: bool) -> str | None:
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
    return None if finished else "the process ended abruptly, or its recording did"


def _notices(process: Process, turns: Turns, launch: Launch, ending: str | None, other_loops: int) -> Iterator[Notice]:
    state, loop = process.state, turns.loop
    if ending:
        yield Notice("incomplete", f"The capture is incomplete: {ending}. It holds what was recorded until then.")
    if loop is None and launch.first_step:
        yield Notice("no_steps", f"The job did not reach step {launch.first_step:,}, so no steps were recorded.")
    elif loop is None:
        yield Notice(
            "no_steps",
            "No steps were found, so times are for all of the job's work. To mark steps, call "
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
    if loop and process.main_thread not in turns.thread and "version.torch" in state["settings"]:
        yield Notice(
            "no_operators", "No operators were recorded, since torch's profiler is safe only on the main thread."
        )
    if turns.overlapping:
        message = "Several threads ran the model at once. A step lasts until the next begins, on whichever thread."
        yield Notice("several_threads", message)
    for kind, messages in state.get("notices", {}).items():
        yield from (Notice(kind, message) for message in messages)
