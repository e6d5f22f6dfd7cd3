"""What Kineto's categories and names mean, in every era."""

import functools
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Literal

from tracediff.model.builder import StackTable
from tracediff.model.frames import Frame, marker
from tracediff.model.run import Setting, Stack
from tracediff.readers.events import Kind
from tracediff.readers.names import source_frame, stable

Meaning = Literal["step", "operator", "annotation", "python", "runtime", "device", "other"]

CATEGORIES: dict[str, Meaning] = {
    "cpu_op": "operator",
    "Operator": "operator",
    "hpu_op": "operator",
    "user_annotation": "annotation",
    "python_function": "python",
    "Runtime": "runtime",
    "cuda_runtime": "runtime",
    "cuda_driver": "runtime",
    "xpu_runtime": "runtime",
    "xpu_driver": "runtime",
    "mtia_runtime": "runtime",
    "privateuse1_runtime": "runtime",
    "privateuse1_driver": "runtime",
    "kernel": "device",
    "Kernel": "device",
    "gpu_memcpy": "device",
    "Memcpy": "device",
    "gpu_memset": "device",
    "Memset": "device",
}
LEGACY_PID = "CPU functions"
"""The autograd profiler's exporter from before Kineto writes this, and no category."""

BACKWARD = re.compile(r"autograd::engine::evaluate_function|torch::autograd::|\w+Backward\d*$")
GRADIENT_CHECK = re.compile(r"aten::(?:_amp_foreach_|(?:_foreach_|linalg_vector_|frobenius_)?norm$)")
"""How unscaling and clipping gradients begin."""
LOADER = "enumerate(DataLoader)"
OPTIMIZER_STEP = "Optimizer.step#"
SYNCHRONIZE = re.compile(r"\w*(?:Device|Stream|Event|Ctx|Thread|Host)Synchronize")
LOADING = ("Runtime Triggered Module Loading", "Lazy Function Loading")
"""CUDA loads a kernel's code when it is first used."""
LOADING_FRAME = replace(marker("module loading"), role="device.loading")

_MODULE = "nn.Module: "
_STEP = re.compile(r"ProfilerStep#\d+")
_OLD_ANNOTATION = re.compile(r".*#|\[pl\]|nccl:|gloo:")
_RUNTIME_CALL = re.compile(r"(?:cuda|cu|hip)[A-Z]\w+$")
_OPERATOR = re.compile(r"[a-z_]\w*::|record_param_comms$|triton_")
_PYTHON = re.compile(r"(.*)\((\d{1,9})\): (.*)")
_MARKER = re.compile(r"<([a-z][a-z ]{,60})>")
"""Our own frames, such as garbage collection, in a run that was exported."""
_COUNTER = re.compile(r"(?<=#)\d+$|(?<=^nn\.Module: )(\w+?)_\d+$")
_LAUNCH = re.compile(r"^(?:cuda|cu|hip)(?:Ext)?(?:Module)?LaunchKernel\w*")
_COLLECTIVE = re.compile(
    r"(?:void )?(?:[nr]ccl|msccl|oneccl|nvshmem)|.*(?:cross_device_reduce|(?:_shot|multimem)_all_(?:reduce|gather))"
    # Expert parallelism sends tokens to their experts' ranks and back. These are DeepEP's kernels and MORI's.
    r"|(?:void )?(?:(?:deep_ep|dpsk::ep)::(?![\w:]*get_dispatch_layout)|[\w:]*Ep(?:Dispatch|Combine)\w*Node)",
    re.IGNORECASE,
)
_KERNEL_NOISE = re.compile(r"^void |\(anonymous namespace\)::")
_NOT_TENSORS = re.compile(r"|Scalar|ScalarList|TensorList|Generic\w+|Int|Double|Bool|Device|None|String|Tuple")


def meaning(kind: Kind) -> Meaning:
    """What spans of this kind are. The category decides, since a GPU and a process can share a pid."""
    found = "operator" if kind.thread[0] == LEGACY_PID else CATEGORIES.get(kind.category, "other")
    if found in ("operator", "annotation") and _STEP.fullmatch(kind.name):
        return "step"
    return "annotation" if found == "operator" and _OLD_ANNOTATION.match(kind.name) else found


def meaning_of_name(name: str) -> Meaning:
    """What a host span is, where its category has been lost."""
    if _RUNTIME_CALL.match(name):
        return "runtime"
    return "operator" if _OPERATOR.match(name) or BACKWARD.match(name) else "annotation"


@functools.lru_cache(maxsize=4096)
def host_frame(name: str, what: Meaning) -> Frame:
    """The frame of a host span, named alike on every run and by every vendor."""
    if what == "operator":
        return Frame(stable(name), origin="operator")
    if what == "runtime":
        return Frame(re.sub("^hip", "cuda", _LAUNCH.sub("cudaLaunchKernel", name)), origin="builtin")
    if what == "python" and (found := _PYTHON.fullmatch(name)):
        return source_frame(found[3], found[1], int(found[2]))
    if what == "python" and name.startswith("<built-in"):
        return Frame(stable(name), origin="builtin")
    if found := _MARKER.fullmatch(name):
        return marker(found[1])
    return Frame(_COUNTER.sub(r"\1", stable(name)), origin="annotation")


def with_class_names(table: StackTable) -> tuple[tuple[Frame, ...], tuple[Stack, ...]]:
    """The frames and stacks, with each module's `forward` named for its class. Kineto gives no class names."""
    frames = table.frames
    classes = {index: f.name.removeprefix(_MODULE) for index, f in enumerate(frames) if f.name.startswith(_MODULE)}
    forwards = {index for index, frame in enumerate(frames) if frame.name == "forward" and frame.file}

    @functools.cache
    def method(owner: str, index: int) -> int:
        return table.frame(replace(frames[index], name=f"{owner}.forward"))

    def named(stack: Stack) -> Iterator[int]:
        owner = ""
        for index in stack:
            if owner and index in forwards:
                yield method(owner, index)
                owner = ""
            else:
                yield index
                owner = classes.get(index, owner)

    stacks = tuple(tuple(named(stack)) for stack in table.stacks) if classes else table.stacks
    return table.frames, stacks


def loader_settings(span_names: Iterable[str]) -> dict[str, Setting]:
    """Whether the DataLoader had workers, which its annotation tells, though not how many."""
    kinds = {"_MultiProcessing" in name for name in span_names if name.startswith(LOADER)}
    return {"dataloader.num_workers>0": kinds.pop()} if len(kinds) == 1 else {}


def is_collective(kernel: str) -> bool:
    """Whether this device work talks to other ranks, or waits for them."""
    return bool(_COLLECTIVE.match(kernel))


def is_kernel(kind: Kind) -> bool:
    """Whether this device work computes, as opposed to copying or filling memory."""
    return kind.category.lower() == "kernel"


@functools.lru_cache(maxsize=4096)
def kernel_name(kernel: str) -> str:
    """A kernel's name without its template arguments and parameters."""
    name = _KERNEL_NOISE.sub("", stable(kernel))
    return re.split(r"[<(]", name, maxsplit=1)[0].strip() or name


def inputs(kind: Kind) -> tuple[str, str, str]:
    """An operator's shapes, tensor dtypes and strides, as `Operator` holds them."""
    dims, types, strides = kind.inputs
    return _compact(dims), _tensor_types(types), _compact(strides)


def _compact(numbers: str) -> str:
    return "".join(numbers.split()).replace('"', "").replace(".0", "")


@functools.lru_cache(maxsize=4096)
def _tensor_types(types: str) -> str:
    return ",".join(name for name in re.findall(r'"([^"]*)"', types) if not _NOT_TENSORS.fullmatch(name))
