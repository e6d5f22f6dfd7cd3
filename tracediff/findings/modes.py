"""Settings that make the same operators slower: debug modes, threads, number types and autograd."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from tracediff.compare.summary import cores_in_use
from tracediff.findings.case import Case, spell
from tracediff.frameworks.advice import Advice
from tracediff.model.run import Run, Setting
from tracediff.profile.facts import counters

_THREAD_SETTINGS = (
    "torch.num_threads",
    "hardware.cores",
    "hardware.cpu_quota",
    "env.OMP_",
    "env.MKL_NUM",
    "env.KMP_",
    "env.GOMP_",
)
_FLOATS = ("float", "double", "c10::Half", "c10::BFloat16")
_MAIN_TYPE = 0.7
"""Of the operators' time. Under mixed precision, some of it is always in float."""


@dataclass(frozen=True)
class Suspect:
    """A change that could explain slower compute."""

    id: str
    title: str
    evidence: str
    advice: str
    override: dict[str, Setting] = field(default_factory=dict)


def suspects(case: Case) -> Iterator[Suspect]:
    """Every such change between the runs."""
    if case.changed("torch.anomaly_mode") and case.setting("torch.anomaly_mode"):
        yield Suspect(
            "anomaly_mode",
            "Anomaly detection is on",
            "Autograd records a stack trace for every operator, and checks every gradient for NaN.",
            case.advice(Advice("anomaly_mode", "Turn it off: `set_detect_anomaly(False)`.")).text,
            {"torch.anomaly_mode": False},
        )
    yield from _threads(case)
    yield from _number_types(case)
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
    changed = case.changed(*_THREAD_SETTINGS)
    run, before = case.candidate.run, case.baseline.run
    if not changed or run.world_size != before.world_size:  # Launchers set the thread count by the number of ranks.
        return
    threads, cores, quota = (case.setting(key) for key in _THREAD_SETTINGS[:3])
    limits = [limit for limit in (cores, quota) if isinstance(limit, int | float)]
    evidence, title = f"{spell(changed)}.", "The threads or cores changed"
    if isinstance(threads, int) and limits and threads > min(limits):
        title = "More threads than cores"
        evidence += f" {threads} threads share {min(limits):g} cores."
    if (used := cores_in_use(run)) is not None and (used_before := cores_in_use(before)) is not None:
        evidence += f" The job keeps {used:.1f} cores busy, against {used_before:.1f}."
    wanted = before.settings.get("torch.num_threads")
    if wanted != threads and wanted and threads:
        advice = f"Call `torch.set_num_threads({wanted})`, as in the baseline."
        yield Suspect("threads", title, evidence, advice, {"torch.num_threads": wanted})
    else:
        yield Suspect("threads", title, evidence, "Give both runs the same cores and thread variables.")


def _number_types(case: Case) -> Iterator[Suspect]:
    changed = [
        row
        for row in case.changed("model.dtype", "torch.autocast", "input.dtype", "input.channels_last")
        if row.key == "torch.autocast"
        or (None not in (row.baseline, row.candidate) and "int" not in str(row.candidate))
    ]
    before, after = (_main_float(profile.run) for profile in (case.baseline, case.candidate))
    evidence = f"{spell(changed)}." if changed else ""
    if before and after and before != after:
        evidence += f" Operators mostly run on {after}, against {before}."
    if evidence:
        layout_only = changed and all(row.key == "input.channels_last" for row in changed)
        yield Suspect(
            "dtype",
            "Another memory layout" if layout_only else "Another type of number",
            evidence.strip(),
            "Use the baseline's memory format, with `.to(memory_format=...)`."
            if layout_only
            else "Use the baseline's type, as with `model.float()`: hardware is fast only in the types it supports.",
        )


def _main_float(run: Run) -> str | None:
    """The floating-point type that holds most of the operators' time, if one does."""
    device = {(kernel.operator, kernel.shapes): kernel.total_ns for kernel in run.device.kernels} if run.device else {}
    times: Counter[str] = Counter()
    for operator in run.operators:
        if kind := next((name for name in operator.dtypes.split(",") if name in _FLOATS), None):
            ns = device.get((operator.name, operator.shapes), 0) if device else operator.self_ns
            times[kind.removeprefix("c10::").lower()] += ns
    return next((kind for kind, ns in times.items() if ns > _MAIN_TYPE * times.total()), None)
