"""Another type of number or memory layout, from settings, operators' inputs, or kernels' names."""

import re
from collections import Counter
from collections.abc import Iterator

from tracediff.explain.changes.shape import at_the_model
from tracediff.explain.claims import Claim, acting, settings_changed
from tracediff.explain.growth import Growth
from tracediff.model.changes import Change
from tracediff.model.run import Run

_OF_OPERATORS = {"double": "float64", "float": "float32", "c10::Half": "float16", "c10::BFloat16": "bfloat16"}
_BYTES = {"float64": 8, "float32": 4, "tf32": 4, "float16": 2, "bfloat16": 2}
_PRECISIONS = {"float64": "64", "float32": "32", "tf32": "32", "float16": "16", "bfloat16": "bf16"}
"""As Lightning spells them."""
_PLUGIN = re.compile(r"(fabric|pytorch)\w*/plugins/precision/(?:double|half|amp|native_amp)\.py")
"""Lightning runs one of these files in each step when its own `precision` argument set the type."""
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


def claims(growth: Growth) -> Iterator[Claim]:
    """A wider type predicts a factor. A type that is no wider may still be one that the hardware is slow in."""
    changes = [
        change
        for change in settings_changed(growth, "model.dtype", "torch.autocast", "input.dtype", "input.channels_last")
        if change.name == "torch.autocast" or (change.undo and change.candidate is not None)
        if "int" not in str(change.candidate)
    ]
    types = [change for change in changes if change.name != "input.channels_last"]
    seen = ([read(run) for run in growth.runs] for read in (_of_operators, _of_kernels))
    if pair := next((pair for pair in seen if all(pair) and pair[0] != pair[1]), None):
        types.insert(0, Change("shape", "number_type", pair[0], pair[1]))
    if not (changes or types):
        return
    before, after = (
        (str(value or "float32") for value in (types[0].baseline, types[0].candidate)) if types else ("", "")
    )
    mixed = growth.baseline.run.settings.get("torch.autocast")
    plugins = (_PLUGIN.search(file) for run in growth.runs if run.calls for file in run.calls.functions)
    yield acting(
        "number_type" if types else "layout",
        growth.model,
        "dtype",
        tuple(dict.fromkeys((*types, *changes))),
        factor=_BYTES[after] / _BYTES[before] if {before, after} <= _BYTES.keys() else None,
        holds=growth.agrees,
        place=at_the_model(growth, growth.model),
        values={
            "wanted": before,
            "found": after,
            "set_by": changes[0].name if changes else "",
            "precision_of": next((plugin[1] for plugin in plugins if plugin), None),
            "autocast": mixed or "off",
            "precision": f"{_PRECISIONS.get(str(mixed or before), '32')}-{'mixed' if mixed else 'true'}",
        },
    )


def _of_operators(run: Run) -> str:
    device = {(kernel.operator, kernel.shapes): kernel.total_ns for kernel in run.device.kernels} if run.device else {}
    # The kernels of a replayed graph have no operators, and may be of any type.
    times = Counter(
        {"": sum(kernel.total_ns for kernel in run.device.kernels if not kernel.operator) if run.device else 0}
    )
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
