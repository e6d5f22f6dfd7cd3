"""Describing data by what speed depends on, and what was loaded from files by a way to make its like."""

from __future__ import annotations

import csv
import functools
import itertools
import math
import os
import pathlib
import re
import sys
from typing import Any, Callable

from tracediff_collectors.carving.values import Node, Values, code, node

_SAMPLE = 2000
_LONGEST_NAME = 60
_MOST_FILE_BYTES = 200_000_000
_LOADING = re.compile(r"pretrained|load|read|pipeline|from_(csv|json|parquet|file|text|generator)")
_LAYER_COUNT = re.compile(r"(num|n)_(\w+_)?layers?$|(en|de)coder_layers$")
_NOT_CONFIGURATION = re.compile(r"_|.*_version$|architectures|model_type|layer_types|auto_map|id2label|label2id")
_MOST_LAYERS = 2
_ARRAY_LIBRARIES = ("jax", "jaxlib", "numpy", "pandas", "tensorflow", "torch")
_TIMES = {
    "date": "datetime.date.fromordinal(737_425 + random.randrange(1000))",
    "datetime": "datetime.datetime.fromtimestamp(random.uniform(1.6e9, 1.7e9))",
    "timedelta": "datetime.timedelta(seconds=random.randrange(100_000))",
}


def _is(value: Any, package: str, *names: str) -> bool:
    return any(base.__name__ in names and base.__module__.partition(".")[0] == package for base in type(value).__mro__)


class Data:
    """It only reads the values, and draws no random numbers."""

    def __init__(self, values: Values) -> None:
        self._values = values
        self._loaded: set[int] = set()

    def describe(self, value: Any, was_built: bool, inner: Callable[[Any], Node]) -> Node | None:
        """None unless it is data. `was_built` says that a logged call gave it, and `inner` describes its parts."""
        if issubclass(type(value), (str, pathlib.PurePath)):
            is_file = len(text := str(value)) < 1000 and "\0" not in text and os.path.isfile(text)
            return _file(text, os.path.getsize(text), inner) if is_file else _string(text)
        if type(value) is bytes:
            return code("random.randbytes({0})", inner(len(value)))
        if type(value).__module__ == "datetime" and type(value).__name__ in _TIMES:
            return code(_TIMES[type(value).__name__], needs="import datetime")
        if not (bases := self._values.library_bases(type(value))):
            return None
        if was_built and bases[0].__module__.partition(".")[0] not in _ARRAY_LIBRARIES:
            return None  # An array with more to it, such as units.
        if _is(value, "torch", "Tensor"):
            return _tensor(value)
        if _is(value, "numpy", "generic", "dtype"):
            return inner(value.item()) if _is(value, "numpy", "generic") else code(f"np.dtype('{value.name}')")
        if _is(value, "numpy", "ndarray"):
            return _array(value, inner)
        if _is(value, "pandas", "DataFrame", "Series"):
            return _table(value, inner)
        for package, kind, maker in (
            ("jax", "Array", "jax.numpy.asarray"),
            ("tensorflow", "Tensor", "tensorflow.constant"),
        ):
            if _is(value, package, kind):
                return code(f"{maker}({{0}})", inner(value.__array__()), needs=f"import {package}")
        return None

    def substitute(self, record: dict[str, Any] | None, value: Any) -> Node | None:
        """A way to make the like of a model, a tokenizer or a dataset, if the call of `record` loaded it."""
        if record:
            callee = record["node"]["parts"][:1]
            refs = [part["facts"].get("call") for part in (*callee, *(callee[0]["parts"] if callee else ()))]
            if not (_LOADING.search(record["site"].rpartition(" ")[2]) or self._loaded.intersection(refs)):
                return None
        found = self._substitute(value)
        if record and not found:
            self._loaded.add(record["id"])  # As for `load_dataset(...)`, whose parts are datasets.
        return found

    def _substitute(self, value: Any) -> Node | None:
        describe = self._values.describe
        if _is(value, "transformers", "PreTrainedModel"):
            return node("call", "", describe(type(value)), self._substitute(value.config) or code(""))
        if _is(value, "transformers", "PretrainedConfig", "PreTrainedConfig"):
            return self._configured(value, value.to_diff_dict())
        if _is(value, "diffusers", "ConfigMixin") and not hasattr(value, "components"):
            return self._configured(value, value.config)
        if _is(value, "transformers", "PreTrainedTokenizerBase"):
            words = code("{{f'word{{i}}': i for i in range({0})}}", describe(value.vocab_size))
            fast = "tokenizers.Tokenizer(tokenizers.models.WordLevel({0}, 'word0'))"
            splitter = "{0}.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()"
            backend = node("prepared", splitter, code(fast, words, needs="import tokenizers"), name="backend")
            template = "PreTrainedTokenizerFast(tokenizer_object={0}, pad_token='word1', mask_token='word2')"
            return code(template, backend, needs="from transformers import PreTrainedTokenizerFast")
        if _is(value, "transformers", "Pipeline"):
            parts = (describe(value.task), *map(self._substitute, (value.model, value.tokenizer)))
            given = (part or code("None") for part in parts)
            return code("pipeline({0}, model={1}, tokenizer={2})", *given, needs="from transformers import pipeline")
        if _is(value, "datasets", "Dataset"):
            columns = describe(value.data.slice(0, 50).to_pydict())
            for column in columns["parts"]:
                column["parts"][1]["facts"]["length"] = len(value)
            return code("Dataset.from_dict({0})", columns, needs="from datasets import Dataset")
        return None

    def _configured(self, value: Any, settings: Any) -> Node:
        kept = {name: setting for name, setting in settings.items() if not _NOT_CONFIGURATION.match(name)}
        for name in filter(_LAYER_COUNT.match, kept):  # All of a large model's layers might not fit in memory.
            kept[name] = min(kept[name], _MOST_LAYERS) if type(kept[name]) is int else kept[name]
        return self._values.call(self._values.describe(type(value)), type(value), (), kept)


def _string(text: str) -> Node:
    words, sentences = len(text.split()), len(re.findall(r"[.!?]\s", text))
    return node(
        "string", text if len(text) <= _LONGEST_NAME else "", length=len(text), words=words, sentences=sentences
    )


def _file(path: str, size: int, inner: Callable[[Any], Node]) -> Node:
    """A text file, by its lines, or a CSV file by its header and rows."""
    suffix = os.path.splitext(path)[1]
    if suffix not in (".txt", ".csv") or size > _MOST_FILE_BYTES:
        return node("unknown", f"a {suffix} file")
    place = code(f"Path(tempfile.mkdtemp(), 'data{suffix}')", needs="from pathlib import Path")
    lines = _lines(path, size)
    template, parts = "{0}.write_text('\\n'.join({1}))", [lines]
    if suffix == ".csv":
        with open(path, errors="replace", newline="") as file:
            header, *rows = itertools.islice(csv.reader(file), 100)
        cells = inner([tuple(map(_number, row)) for row in rows])
        cells["facts"]["length"] = lines["facts"]["length"] - 1
        template, parts = (
            "{0}.write_text('\\n'.join(','.join(map(str, row)) for row in [{1}, *{2}]))",
            [inner(header), cells],
        )
    return code("str({0})", node("prepared", template, place, *parts, name="path"))


@functools.lru_cache(maxsize=100)
def _lines(path: str, size: int) -> Node:
    with open(path, errors="replace") as file:
        sample = [_string(line.strip()) for line in itertools.islice(file, 100)]
        return node("list", "[]", *sample, length=len(sample) + sum(1 for _ in file))


def _number(cell: str) -> Any:
    return int(cell) if re.fullmatch(r"-?\d+", cell) else float(cell) if re.fullmatch(r"-?\d*\.\d+", cell) else cell


def _step(size: int) -> int:
    return size // _SAMPLE | 1  # An odd step is less likely to stay in one column.


def _tensor(value: Any) -> Node:
    torch, flat = sys.modules["torch"], value.detach().reshape(-1)
    layout = (
        "" if value.is_contiguous() else "transposed" if value.dim() > 1 and value.mT.is_contiguous() else "strided"
    )
    if layout and value.is_contiguous(memory_format=torch.channels_last):
        layout = "channels_last"
    facts = {"shape": list(value.shape), "dtype": str(value.dtype)[6:], "layout": layout, "device": value.device.type}
    facts.update(_statistics(flat[:: _step(len(flat))].tolist()), grad=value.requires_grad)
    return node("array", "torch", **facts)


def _array(value: Any, inner: Callable[[Any], Node]) -> Node:
    if value.dtype.kind in "mM":
        return code(f"{{0}}.astype('{value.dtype.name}')", _array(value.astype("int64"), inner))
    if value.dtype.kind not in "biuf":
        items = inner(value[:: _step(len(value))].tolist())
        items["facts"]["length"] = len(value)
        return code("np.array({0}, dtype=object)" if value.dtype.kind == "O" else "np.array({0})", items)
    layout = "" if value.flags.c_contiguous else "transposed" if value.flags.f_contiguous else "strided"
    statistics = _statistics(value.flat[:: _step(value.size)].tolist())
    return node("array", "numpy", shape=list(value.shape), dtype=value.dtype.name, layout=layout, **statistics)


def _table(value: Any, inner: Callable[..., Node]) -> Node:
    def column(series: Any) -> Node:
        if re.fullmatch(r"(U?Int|Float)\d+|boolean", name := series.dtype.name):
            return code(f"pd.array({{0}}, dtype='{name}')", _array(series.to_numpy(float, na_value=math.nan), inner))
        cells = _array(series.to_numpy(), functools.partial(inner, size=int(value.size > 10 * len(value))))
        return code(f"pd.array({{0}}, dtype='{name}')", cells) if name in ("category", "string") else cells

    if value.ndim == 1:
        maker, cells = "pd.Series", column(value)
    else:
        pairs = (code("{0}: {1}", inner(name), column(series)) for name, series in itertools.islice(value.items(), 256))
        maker, cells = "pd.DataFrame", node("dict", "{}", *pairs, length=value.shape[1])
    index = (
        [] if type(value.index).__name__ == "RangeIndex" else [node("keyword", "", code("index"), column(value.index))]
    )
    table = node("call", "", code(maker), cells, *index)
    return node("prepared", "{0}.attrs = {1}", table, inner(value.attrs), name="table") if value.attrs else table


def _statistics(sample: list[Any]) -> dict[str, Any]:
    """Range, spread, ties and order, from a sample of an array's numbers."""
    finite = [number for number in sample if abs(number) < 1e150] or [0]
    mean, few = sum(finite) / len(finite), finite[:50]
    digits = (places for places in range(5) if all(abs(round(number, places) - number) < 1e-6 for number in few))
    return {
        "low": min(finite),
        "high": max(finite),
        "mean": mean,
        "spread": math.sqrt(sum((number - mean) ** 2 for number in finite) / len(finite)),
        "sampled": len(finite),
        "distinct": len(set(finite)),
        "decimals": next(digits, None),
        "ordered": len(finite) > 8 and finite == sorted(finite),
        "missing": sum(number != number for number in sample) / (len(sample) or 1),
    }
