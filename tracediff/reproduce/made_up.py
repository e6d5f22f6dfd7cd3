"""Python expressions that make up numbers, text and arrays like the job's.

Each function takes what stood in one place in several calls or items. Where those were all different, the expression
uses `i`, the index of the loop around it.
"""

import itertools
import re
import statistics
from collections.abc import Sequence
from typing import Any

from tracediff.reproduce.privacy import STEM, Words, rounded, size
from tracediff.reproduce.recording import Node

_RANDOM_WORD = f"f'{STEM}{{random.randrange(%d)}}'"
_LONGEST_WORD = 60
_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T][\d:.+Z -]+|)")
_DEFAULT_TYPES = {"torch": ("float32", "int64", "bool"), "numpy": ("float64", "int64", "bool")}
_LAYOUTS = {
    ("torch", "transposed"): "{}.mT.contiguous().mT",
    ("torch", "channels_last"): "{}.contiguous(memory_format=torch.channels_last)",
    ("torch", "strided"): "{}.repeat_interleave(2, -1)[..., ::2]",
    ("numpy", "transposed"): "np.asfortranarray({})",
    ("numpy", "strided"): "{}.repeat(2, -1)[..., ::2]",
}


def number(nodes: Sequence[Node]) -> str:
    """A constant, a count upwards, or a random number in the same range."""
    values = [node.facts["value"] for node in nodes]
    low, high = min(values), max(values)
    if low == high:
        return repr(rounded(values[0]))
    if all(isinstance(value, bool) for value in values):
        return f"random.random() < {rounded(statistics.fmean(values))}"
    if any(isinstance(value, float) for value in values):
        return "random.random()" if 0 <= low <= high <= 1 else f"random.uniform({_coarse(low)}, {_coarse(high)})"
    if low == 0 and all(before < after for before, after in itertools.pairwise(values)):
        return "i"
    return f"random.randrange({_range(low, high)})"


def string(nodes: Sequence[Node], words: Words) -> str:
    """A library's own word, a name from a series, or text with as many words and sentences."""
    first, texts = nodes[0], {node.text for node in nodes}
    counts, length = [node.facts["words"] for node in nodes], statistics.mean(node.facts["length"] for node in nodes)
    if found := _DATE.fullmatch(first.text):
        time = re.sub(r"\d", "0", found[1])
        day = "{random.randint(10, 12)}-{random.randint(10, 28)}"
        return (
            f"f'{{random.randint(2000, 2020)}}-{day}{time}'" if len(texts) > 1 else repr(words.date(first.text) + time)
        )
    if len(texts) == 1 and len(first.text) == length and (counts[0] <= 1 or words.is_known(first.text)):
        return repr(words.shown(first.text))
    if max(counts) <= 1:
        if length > _LONGEST_WORD:
            return f"''.join(random.choices('abcd', k={size(length)}))"
        return f"f'{STEM}{{i}}'" if len(texts) == len(nodes) else _RANDOM_WORD % len(texts)
    sentence = "' '.join(random.choices(words, k=%s))"
    if (sentences := statistics.mean(node.facts["sentences"] for node in nodes)) >= 1:
        each = size(statistics.mean(counts) / sentences)
        return f"' '.join([{sentence % each}.capitalize() + '.' for _ in range({size(sentences)})])"
    least, most = size(min(counts)), size(max(counts))
    return sentence % (least if least == most else f"random.randint({least}, {most})")


def array(nodes: Sequence[Node]) -> str:
    """A tensor or an array of the first one's type, shape and layout, with the range, ties and order of them all."""
    library, facts = nodes[0].text, nodes[0].facts
    alike = [node.facts for node in nodes if node.facts["dtype"] == facts["dtype"]]
    text, dtype, is_torch = _values(library, facts, alike), facts["dtype"], library == "torch"
    if facts["missing"]:
        uniform = "torch.rand" if is_torch else "rng.random"
        chosen = f"{uniform}({_shape(facts)}) < {_coarse(facts['missing'])}"
        text = f"{'torch' if is_torch else 'np'}.where({chosen}, float('nan'), {text})"
    if dtype not in _DEFAULT_TYPES[library]:
        text = f"({text}).to(torch.{dtype})" if is_torch else f"({text}).astype('{dtype}')"
    text = _LAYOUTS.get((library, facts["layout"]), "{}").format(f"({text})")
    if facts.get("device", "cpu") != "cpu":
        text = f"({text}).to('{facts['device']}')"
    return f"({text}).requires_grad_()" if facts.get("grad") else text


def _values(library: str, facts: dict[str, Any], alike: Sequence[dict[str, Any]]) -> str:
    is_torch, shape = library == "torch", _shape(facts)
    module, generator = ("torch", "torch.") if is_torch else ("np", "rng.")
    uniform, normal, whole = ("rand", "randn", "randint") if is_torch else ("random", "standard_normal", "integers")
    sizes = shape[1:-1].rstrip(",") if facts["shape"] and (is_torch or len(facts["shape"]) == 1) else shape
    low, high = min(each["low"] for each in alike), max(each["high"] for each in alike)
    mean, spread = (statistics.fmean(each[key] for each in alike) for key in ("mean", "spread"))
    has_ties, is_flat = 2 * facts["distinct"] <= facts["sampled"], len(facts["shape"]) == 1
    if facts["dtype"] == "bool":
        return f"{generator}{uniform}({sizes}) < {rounded(mean)}"
    if low == high:
        return f"{module}.full({shape}, {rounded(low)})"
    if "int" in facts["dtype"]:
        if is_flat and facts["distinct"] == facts["sampled"] > 8 and 0 <= low <= high < facts["shape"][0]:
            maker = f"{module}.arange" if facts["ordered"] else "torch.randperm" if is_torch else "rng.permutation"
            return f"{maker}({size(facts['shape'][0])})"
        if has_ties and high - low > 2 * (distinct := sum(each["distinct"] for each in alike)):
            high = low + distinct
        text = f"{generator}{whole}({_range(low, high)}, size={shape})"
    else:
        if facts["decimals"] == 0 and high - low >= 1:
            text = f"{generator}{whole}({_range(int(low), int(high))}, size={shape}) * 1.0"
        elif has_ties and facts["decimals"] is None:
            text = f"{generator}{whole}({size(facts['distinct'])}, size={shape}) * {_coarse(high / facts['distinct'])}"
        elif low >= 0:
            text = f"{generator}{uniform}({sizes})" + f" * {_coarse(high)}" * (high > 1.5)
        else:
            text = f"{generator}{normal}({sizes})" + f" * {_coarse(spread)}" * (not 0.5 < spread < 2 and spread > 0)
            text += f" + {_coarse(mean)}" * (abs(mean) > spread)
        text = text if not facts["decimals"] else f"({text}).round(decimals={facts['decimals']})"
    return (f"({text}).sort().values" if is_torch else f"np.sort({text})") if facts["ordered"] and is_flat else text


def _shape(facts: dict[str, Any]) -> str:
    return repr(tuple(map(size, facts["shape"])))


def _range(low: int, high: int) -> str:
    """The arguments of `range` for about these bounds. One that begins near 0 begins there."""
    start, stop = 0 if 0 <= low <= high // 20 else size(low), size(high + 1)
    return f"{start}, {max(stop, start + 1)}" if start else str(stop)


def _coarse(value: float) -> float:
    return float(f"{value:.1g}")
