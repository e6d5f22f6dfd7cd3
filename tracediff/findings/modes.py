"""Changes that make all of the model slower: debug modes, threads, longer inputs, number types and autograd."""

from collections.abc import Iterator

from tracediff.compare.summary import cores_in_use
from tracediff.findings.advice import advise
from tracediff.findings.case import Case, spell
from tracediff.findings.inputs import longer_inputs
from tracediff.findings.number_types import number_types
from tracediff.findings.suspect import Suspect
from tracediff.model.run import LOOPS_AT_ONCE, Run
from tracediff.profile.facts import counters
from tracediff.stats.drift import waiting_share
from tracediff.stats.thresholds import BUSY_SHARE

THREAD_SETTINGS = (
    "torch.num_threads",
    "hardware.cores",
    "hardware.cpu_quota",
    "env.OMP_",
    "env.MKL_NUM",
    "env.KMP_",
    "env.GOMP_",
)
_ONE_CORE = 1.2
"""Cores in use. The collectors' thread and a library's housekeeping add a little to a single thread's."""


def suspects(case: Case) -> Iterator[Suspect]:
    """Every such change between the runs."""
    if case.changed("torch.anomaly_mode") and case.setting("torch.anomaly_mode"):
        yield Suspect(
            "anomaly_mode",
            "Anomaly detection is on",
            "Autograd records a stack trace for every operator, and checks every gradient for NaN.",
            advise(case, "anomaly_mode").text,
            {"torch.anomaly_mode": False},
        )
    yield from _threads(case)
    yield from _processes(case)
    longer = list(longer_inputs(case))
    yield from longer
    # Beside inputs that are plainly longer, a type that is no wider is unlikely to be a cause.
    yield from (suspect for suspect in number_types(case) if not longer or suspect.factor > 1)
    if case.changed("torch.grad_enabled") and case.setting("torch.grad_enabled"):
        trains = counters(case.candidate.run).backwards
        if not trains:
            yield Suspect(
                "autograd",
                "Autograd is on during inference",
                "The candidate records a graph for backward passes that it never makes.",
                "Run the loop under `torch.inference_mode()`.",
            )


def waits_more(case: Case) -> bool:
    """Whether the candidate's loop spends plainly more of its time waiting for a core."""
    return waiting_share(case.candidate) - waiting_share(case.baseline) >= BUSY_SHARE


def _cores(case: Case) -> float | None:
    limits = (case.setting(key) for key in ("hardware.cores", "hardware.cpu_quota"))
    return min((limit for limit in limits if isinstance(limit, int | float)), default=None)


def _processes(case: Case) -> Iterator[Suspect]:
    """The job has more processes at work, and between them they want more cores than there are."""
    loops, workers = (
        [_count(side.run, key, usual) for side in (case.baseline, case.candidate)]
        for key, usual in ((LOOPS_AT_ONCE, 1), ("dataloader.num_workers", 0))
    )
    threads, cores = _count(case.candidate.run, "torch.num_threads", 1), _cores(case)
    if not cores or loops[1] * (threads + workers[1]) <= cores or not waits_more(case):
        return
    waits = f"waits for a core {waiting_share(case.candidate):.0%} of the time."
    own = f"{threads} thread{'s' * (threads > 1)}"
    if loops[1] > loops[0]:
        evidence = f"{loops[1]} processes of {own} each run a loop at once, against {loops[0]}."
        evidence += f" They share {cores:g} cores, and the one that is timed {waits}"
        advice = f"Keep processes times threads to at most {cores:g}."
        if threads > (fitting := max(1, int(cores // loops[1]))):
            advice += f" Call `torch.set_num_threads({fitting})` in each."
        yield Suspect("threads", "The job's processes compete for the cores", evidence, advice)
    elif workers[1] > workers[0] and case.baseline.run.settings.get("dataloader.num_workers") is not None:
        evidence = f"{spell(case.changed('dataloader.num_workers'))}. They share {cores:g} cores with the loop's {own}"
        advice = f"Use `num_workers={workers[0]}`, as the baseline has it, or give the job more cores."
        title = "DataLoader workers compete with the loop for the cores"
        yield Suspect("threads", title, f"{evidence}, and it {waits}", advice, {"dataloader.num_workers": workers[0]})


def _count(run: Run, key: str, usual: int) -> int:
    return value if isinstance(value := run.settings.get(key), int) else usual


def _threads(case: Case) -> Iterator[Suspect]:
    changed = case.changed(*THREAD_SETTINGS)
    run, before = case.candidate.run, case.baseline.run
    if not changed or run.world_size != before.world_size:  # Launchers set the thread count by the number of ranks.
        return
    threads, cores = case.setting("torch.num_threads"), _cores(case)
    used, used_before = cores_in_use(run), cores_in_use(before)
    # A loop on one thread, which is not kept waiting, does not care how many cores or other threads it might have.
    single = threads == before.settings.get("torch.num_threads") == 1 and max(used or 0, used_before or 0) < _ONE_CORE
    if single and not waits_more(case):
        return
    evidence, title = f"{spell(changed)}.", "The threads or cores changed"
    if isinstance(threads, int) and cores and threads > cores:
        title = "More threads than cores"
        evidence += f" {threads} threads share {cores:g} cores."
    if used is not None and used_before is not None:
        evidence += f" The job keeps {used:.1f} cores busy, against {used_before:.1f}."
    wanted = before.settings.get("torch.num_threads")
    if wanted != threads and wanted and threads:
        advice = f"Call `torch.set_num_threads({wanted})`, as in the baseline."
        yield Suspect("threads", title, evidence, advice, {"torch.num_threads": wanted})
    else:
        yield Suspect("threads", title, evidence, "Give both runs the same cores and thread variables.")
