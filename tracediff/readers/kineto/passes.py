"""Steps for a trace that marks none: the passes through the model, found from the operators that repeat."""

import re

import numpy as np

from tracediff.model.run import Column, Setting, column
from tracediff.readers.events import Kind
from tracediff.readers.kineto import names
from tracediff.readers.kineto.host import Host
from tracediff.readers.timeline import IDLE, Timeline, distinct

_FEWEST_PASSES = 3
_FEWEST_LAYERS = 8
_EVEN_RATIO = 1.5
_MOST_CALLS_A_PASS = 8
"""Of the rarest operator. Without shapes, a model's word, position and type embeddings look like one."""
_BACKWARD = "backward"
_GRAPH = "graph replay"
_WEIGHT_ARGUMENT = {"aten::embedding": 0, "aten::embedding_bag": 0, "aten::linear": 1} | {
    f"aten::conv{kind}{dimensions}d": 1 for kind in ("", "_transpose") for dimensions in (1, 2, 3)
}
_OTHER_MODEL_OPERATOR = re.compile(
    r"aten::(?:matmul|\w*mm|\w*convolution|lstm|gru|rnn_\w+|_transformer_encoder_layer_fwd)$|Torch-Compiled Region"
)
_ATTENTION = re.compile(r"\w+::\w*(?:attention|attn)|aten::_transformer_encoder_layer_fwd")
_ONCE_A_PASS = ("aten::embedding", _BACKWARD, _GRAPH)


def find_passes(host: Host, began_mid_work: bool) -> tuple[Column, Column] | None:
    """The start and end of each pass, or None unless the whole trace is one thing over and over.

    Only the model's own operators count, so logging every tenth step or updating every fourth changes nothing. The
    rarest of them gives the number of passes: a model's layers repeat too, but not its first and last operators.
    Nothing shows where the last pass ends, so it is given at least the usual length.
    """
    start_ns, label, labels, done_ns = _model_calls(host)
    counts = np.bincount(label)
    if not len(counts) or counts.min() < _FEWEST_PASSES:
        return None
    rarest = [labels[index] for index in np.flatnonzero(counts == counts.min())]
    surely_passes = any(name.startswith(_ONCE_A_PASS) for name in rarest)
    maybe_layers = not surely_passes and (len(labels) == 1 or any(map(_ATTENTION.match, rarest)))
    # A window that was cut from the middle of a job has a length that says nothing, so there even layers help.
    if maybe_layers and not began_mid_work:
        return None
    anchors = np.flatnonzero(label == label[np.argmax(counts[label] == counts.min())])
    for calls in range(1, min(_MOST_CALLS_A_PASS, len(anchors) // _FEWEST_PASSES) + 1):
        first = anchors[::calls] - anchors[0]
        number = np.repeat(np.arange(len(first) - 1), np.diff(first))
        each_has_all = len(distinct(number * len(labels) + label[: first[-1]])[0]) == (len(first) - 1) * len(labels)
        cut_ns = start_ns[first]
        if each_has_all and (not began_mid_work or _even(np.diff(cut_ns), _FEWEST_LAYERS if maybe_layers else 0)):
            last_ns = np.clip(cut_ns[-1] + int(np.median(np.diff(cut_ns))), done_ns, host.spans.end_ns.max())
            return cut_ns, np.append(cut_ns[1:], last_ns)
    return None


def input_shape(host: Host) -> dict[str, Setting]:
    """What the model's first operator took, as a setting. It is all that a trace says of the batch size."""
    spans = host.spans
    rows = np.flatnonzero(spans.where(lambda kind: kind.name in _WEIGHT_ARGUMENT))
    if not len(rows):
        return {}
    row = rows[np.argmin(spans.start_ns[rows])]
    hiding = spans.where(lambda kind: "GraphLaunch" in kind.name or kind.name.startswith("Torch-Compiled Region"))
    if (spans.end_ns[hiding] <= spans.start_ns[row]).any():
        return {}  # The model began in a graph, whose operators are not shown.
    first = spans.kinds[spans.kind[row]]
    shapes = _shapes(first)[1 - _WEIGHT_ARGUMENT[first.name] :]
    return {"trace.first_input": shapes[0][:60]} if shapes else {}


def _shapes(kind: Kind) -> list[str]:
    return re.findall(r"\[[\d,]*\]", names.inputs(kind)[0])


def _even(length_ns: Column, fewest: int) -> bool:
    """Whether these are one thing repeated, and not a model's different kinds of layer."""
    low_ns, high_ns = np.quantile(length_ns, (0.1, 0.9))
    return bool(len(length_ns) >= fewest and high_ns < _EVEN_RATIO * low_ns)


def _model_calls(host: Host) -> tuple[Column, Column, list[str], int]:
    """Each outermost model operator's and backward pass's start and place in a list of labels, and when all ended."""
    spans = host.spans
    named = [
        _label(kind, meaning) if kind.thread in host.loop_threads else ""
        for kind, meaning in zip(spans.kinds, host.meanings, strict=True)
    ]
    labels = list(dict.fromkeys(("", _BACKWARD, *named)))
    place = {name: index for index, name in enumerate(labels)}
    label = column([place[name] for name in named])[spans.kind]
    rows = np.flatnonzero(label)
    outermost = Timeline.of(spans.start_ns[rows], spans.end_ns[rows], label[rows])
    start_ns, label = outermost.edge_ns[outermost.value != IDLE], outermost.value[outermost.value != IDLE]
    kept = (label != place[_BACKWARD]) | (np.diff(label, prepend=IDLE) != 0)
    used, label = distinct(label[kept])
    return start_ns[kept], label, [labels[index] for index in used], int(outermost.edge_ns.max(initial=0))


def _label(kind: Kind, meaning: names.Meaning) -> str:
    """What tells a model's operator from its others and stays the same from pass to pass. Empty for other spans."""
    if meaning == "runtime":
        return _GRAPH if "GraphLaunch" in kind.name else ""
    if meaning != "operator":
        return ""
    if names.BACKWARD.match(kind.name):
        return _BACKWARD
    if kind.name in _WEIGHT_ARGUMENT:
        return f"{kind.name} {_shapes(kind)[_WEIGHT_ARGUMENT[kind.name] :][:1]}"
    return kind.name if _OTHER_MODEL_OPERATOR.match(kind.name) or _ATTENTION.match(kind.name) else ""
