"""Another type of number or memory layout, from settings, operators' inputs, or kernels' names."""

import re
from collections import Counter
from collections.abc import Iterator

from tracediff.findings.case import Case, spell
from tracediff.findings.suspect import Suspect
from tracediff.model.results import Difference
from tracediff.model.run import Run

_OF_OPERATORS = {"double": "float64", "float": "float32", "c10::Half": "float16", "c10::BFloat16": "bfloat16"}
_BYTES = {"float64": 8, "float32": 4, "tf32": 4, "float16": 2, "bfloat16": 2}
_PRODUCT = re.compile(r"gemm|xmma|nvjet|cudnn|Cijk_")
_OF_KERNELS = {
    # As cuBLAS, cuDNN and rocBLAS name products. A 16-bit kernel also names the float32 that it adds up in.
    "tf32": re.compile(r"tf32|tensorop_s1688gemm_\d"),
    "bfloat16": re.compile(r"bf16|nvjet_(?:sm\d+_)?tst|_BBS_"),
    "float16": re.compile(r"fp16|f16|hgemm|h\d+gemm|nvjet_(?:sm\d+_)?hsh|_HHS_"),
    "float64": re.compile(r"dgemm|f64|d884gemm"),
    "float32": re.compile(r"sgemm|scudnn|f32f32"),
}
_MAIN_TYPE = 0.7
"""Of the operators' time. Under mixed precision, some of it is always in float32."""


def number_types(case: Case) -> Iterator[Suspect]:
    """The advice is always the way from the candidate's type to the baseline's."""
    changed = [
        row
        for row in case.changed("model.dtype", "torch.autocast", "input.dtype", "input.channels_last")
        if row.key == "torch.autocast"
        or (None not in (row.baseline, row.candidate) and "int" not in str(row.candidate))
    ]
    runs = case.baseline.run, case.candidate.run
    seen = (("Operators", *map(_of_operators, runs)), ("Matrix kernels", *map(_of_kernels, runs)))
    what, before, after = next(((what, a, b) for what, a, b in seen if a and b and a != b), ("", "", ""))
    sentences = [f"{spell(changed)}."] if changed else []
    evidence = " ".join(sentences + ([f"{what} mostly run on {after}, against {before}."] if what else []))
    if not evidence:
        return
    if not what and all(row.key == "input.channels_last" for row in changed):
        advice = "Use the baseline's memory format, with `.to(memory_format=...)`."
        yield Suspect("dtype", "Another memory layout", evidence, advice)
        return
    if not what:
        row = next(row for row in changed if row.key != "input.channels_last")
        before, after = (str(value or "float32") for value in (row.baseline, row.candidate))
    factor = _BYTES[after] / _BYTES[before] if {before, after} <= _BYTES.keys() else 1.0
    title = f"Another type of number: {after}, not {before}" if before != after else "Another type of number"
    yield Suspect("dtype", title, evidence, _advice(changed, before, after), factor=max(1.0, factor))


def _advice(changed: list[Difference], before: str, after: str) -> str:
    keys = {row.key: row for row in changed}
    if (autocast := keys.get("torch.autocast")) and "model.dtype" not in keys:
        if autocast.baseline:
            return (
                f"Run the model under `torch.autocast(device, dtype=torch.{autocast.baseline})`, as the baseline does."
            )
        return "Turn `torch.autocast` off, as in the baseline: hardware is fast only in the types it supports."
    if {before, after} == {"tf32", "float32"}:
        precision, allowed = ("high", True) if before == "tf32" else ("highest", False)
        return (
            f'Use the baseline\'s precision: `torch.set_float32_matmul_precision("{precision}")`, and for convolutions '
            f"`torch.backends.cudnn.allow_tf32 = {allowed}`."
        )
    wanted = before.replace("tf32", "float32")
    what = "inputs" if keys.keys() == {"input.dtype"} else "model"
    advice = f"Use the baseline's type, as with `{what}.to(torch.{wanted})`"
    if _BYTES.get(wanted) == 2 and not changed:  # A trace does not show which of the two the baseline did.
        return f"{advice} or `torch.autocast(device, dtype=torch.{wanted})`."
    return f"{advice}."


def _of_operators(run: Run) -> str:
    device = {(kernel.operator, kernel.shapes): kernel.total_ns for kernel in run.device.kernels} if run.device else {}
    times: Counter[str] = Counter()
    for operator in run.operators:
        if kind := next(filter(None, map(_OF_OPERATORS.get, operator.dtypes.split(","))), None):
            times[kind] += device.get((operator.name, operator.shapes), 0) if device else operator.self_ns
    return _main(times)


def _of_kernels(run: Run) -> str:
    times: Counter[str] = Counter()
    for kernel in run.device.kernels if run.device else ():
        if _PRODUCT.search(kernel.name):
            kind = next((kind for kind, pattern in _OF_KERNELS.items() if pattern.search(kernel.name)), "")
            times[kind] += kernel.total_ns
    return _main(times)


def _main(times: Counter[str]) -> str:
    """The type that holds most of the time; empty if none does."""
    return next((kind for kind, ns in times.items() if ns > _MAIN_TYPE * times.total()), "")
