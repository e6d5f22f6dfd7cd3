"""Changes that make all of the model slower: debug modes, threads, longer inputs, number types and autograd."""

from collections.abc import Iterator

from tracediff.compare.summary import cores_in_use
from tracediff.findings.advice import advise
from tracediff.findings.case import Case, spell
from tracediff.findings.inputs import longer_inputs
from tracediff.findings.number_types import number_types
from tracediff.findings.suspect import Suspect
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


def _threads(case: Case) -> Iterator[Suspect]:
    changed = case.changed(*THREAD_SETTINGS)
    run, before = case.candidate.run, case.baseline.run
    if not changed or run.world_size != before.world_size:  # Launchers set the thread count by the number of ranks.
        return
    threads, cores, quota = (case.setting(key) for key in THREAD_SETTINGS[:3])
    limits = [limit for limit in (cores, quota) if isinstance(limit, int | float)]
    used, used_before = cores_in_use(run), cores_in_use(before)
    # A loop on one thread, which is not kept waiting, does not care how many cores or other threads it might have.
    single = threads == before.settings.get("torch.num_threads") == 1 and max(used or 0, used_before or 0) < _ONE_CORE
    if single and waiting_share(case.candidate) - waiting_share(case.baseline) < BUSY_SHARE:
        return
    evidence, title = f"{spell(changed)}.", "The threads or cores changed"
    if isinstance(threads, int) and limits and threads > min(limits):
        title = "More threads than cores"
        evidence += f" {threads} threads share {min(limits):g} cores."
    if used is not None and used_before is not None:
        evidence += f" The job keeps {used:.1f} cores busy, against {used_before:.1f}."
    wanted = before.settings.get("torch.num_threads")
    if wanted != threads and wanted and threads:
        advice = f"Call `torch.set_num_threads({wanted})`, as in the baseline."
        yield Suspect("threads", title, evidence, advice, {"torch.num_threads": wanted})
    else:
        yield Suspect("threads", title, evidence, "Give both runs the same cores and thread variables.")
