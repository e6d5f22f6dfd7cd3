"""A script in the making, and how it is laid out."""

import ast
import io
import itertools
import re
import tokenize
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tracediff.reproduce.privacy import STEM

SIDES = ("baseline", "candidate")
START, STOP = "start = time.perf_counter()", "print(time.perf_counter() - start)"
IMPORTS = {
    **{name: f"import {name}" for name in ("itertools", "os", "random", "sys", "tempfile", "time", "torch")},
    "np": "import numpy as np",
    "pd": "import pandas as pd",
    "rng": "import numpy as np",
    "words": "import random",
}
"""What made-up data may use, by the name that it gives."""
_SOURCES_OF_DATA = {
    "rng.": "rng = np.random.default_rng(0)",
    "choices(words,": f"words = [f'{STEM}{{i}}' for i in range(1000)]",
}
_WIDTH = 110


@dataclass(frozen=True)
class Draft:
    """Statements for each side. They are the same where only the packages differ."""

    sources: tuple[str, ...]
    variables: tuple[Mapping[str, str], ...]
    """The environment variables that each side sets before its imports."""
    imports: Mapping[str, str]
    """Statements, by the name that they give. Those that are not used are left out."""

    @property
    def is_shared(self) -> bool:
        """Whether both sides run the same statements."""
        return len(set(self.sources)) == 1

    def needed(self) -> list[str]:
        """The imports in use."""
        nodes = (node for source in self.sources for node in ast.walk(ast.parse(source)))
        names = {ast.unparse(node) for node in nodes if isinstance(node, ast.Name | ast.Attribute)}
        names |= {"os"} if any(self.variables) else set()
        names |= {"sys"} if not self.is_shared or self.variables[0] != self.variables[1] else set()
        used = names.intersection(self.imports)
        return sorted({self.imports[name] for name in used}, key=lambda line: (line.startswith("from"), line))

    def opening(self, side: int) -> str:
        """One line that sets a side's variables and imports what is needed."""
        return "; ".join(["import os", *_setting(self.variables[side]), *self.needed(), *self._sources_of_data()])

    def text(self, standard: frozenset[str], warms_up: bool = False) -> str:
        """The script, without its heading. `standard` names the standard library's modules."""
        imports, sources = self.needed(), self.sources
        first = [line for line in imports if package_of(line) in standard]
        later: dict[str, list[str]] = {}
        for start, _, name in (line.rpartition("import ") for line in imports if line not in first):
            later.setdefault(start or name, []).append(name if later.get(start or name) else f"{start}import {name}")
        shared = {name: value for name, value in self.variables[0].items() if self.variables[1].get(name) == value}
        apart = [{name: value for name, value in side.items() if name not in shared} for side in self.variables]
        body = _by_side([[ast.unparse(statement) for statement in ast.parse(source).body] for source in sources])
        if warms_up:
            body = ["for _ in range(2):  # The first time pays for what is imported on first use.", *_indented(body)]
        blocks = (
            first,
            [*_setting(shared), *_by_side(list(map(_setting, apart)))],
            [", ".join(names) for names in later.values()],
            [*self._sources_of_data(), *body],
        )
        return _laid_out("\n\n".join("\n".join(block) for block in blocks if block))

    def _sources_of_data(self) -> list[str]:
        return [line for sign, line in _SOURCES_OF_DATA.items() if any(sign in source for source in self.sources)]


def package_of(statement: str) -> str:
    """The top-level package that an import statement loads."""
    return statement.split()[1].partition(".")[0]


def _setting(variables: Mapping[str, str]) -> list[str]:
    listed = ", ".join(f"{name}={value!r}" for name, value in sorted(variables.items()))
    return [f"os.environ.update({listed})"] * bool(variables)


def _indented(statements: Sequence[str]) -> list[str]:
    return [re.sub(r"(?m)^(?=.)", "    ", statement) for statement in statements or ["pass"]]


def _alike(*sides: list[str]) -> int:
    return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], zip(*sides, strict=False))))


def _by_side(sides: Sequence[list[str]]) -> list[str]:
    """Both sides' statements as one list, with a branch around those that differ."""
    head = _alike(*sides)
    tail = _alike(*(side[head:][::-1] for side in sides))
    baseline, candidate = (side[head : len(side) - tail] for side in sides)
    branch = [f"if sys.argv[1] == '{SIDES[0]}':", *_indented(baseline), "else:", *_indented(candidate)]
    return [*sides[0][:head], *(branch if baseline or candidate else []), *sides[0][len(sides[0]) - tail :]]


def _laid_out(source: str) -> str:
    """With double quotes, no very long lines, and a blank line before the timed part."""
    lines: list[str] = []
    for line in source.splitlines():
        line = line if '"' in line or "\\'" in line else line.replace("'", '"')
        lines += [""] * (line == START and lines[-1] != "") + _wrapped(line)
    return "\n".join(lines) + "\n"


def _wrapped(line: str) -> list[str]:
    """A line that is too long is broken within brackets, at the outermost comma or `for` that will do."""
    depth, breaks = 0, []
    for token in tokenize.generate_tokens(io.StringIO(line).readline) if len(line) > _WIDTH else ():
        depth += (token.type == tokenize.OP) * ((token.string in "([{") - (token.string in ")]}"))
        if depth and token.string in (",", "for"):
            breaks.append((-depth, token.end[1] if token.string == "," else token.start[1]))
    indent, start, pieces = " " * (len(line) - len(line.lstrip()) + 4), 0, []
    while len(line) - start > _WIDTH - len(indent) and (
        near := [at for at in breaks if 30 < at[1] - start < _WIDTH - len(indent)]
    ):
        pieces.append(line[start : max(near)[1]].rstrip())
        start = max(near)[1]
    first, *rest = [*pieces, line[start:]]
    return [first, *(indent + piece.lstrip() for piece in rest)]
