"""A commit in the place of the working tree, for `run --against`. The tree and its index are only read."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from tracediff.model.errors import TracediffError
from tracediff.overlays.checkout import check_out, commit_of, git
from tracediff.overlays.environment import Environment, interpreter_of

_COMPILED = re.compile(r"\.(c|cc|cpp|cxx|cu|cuh|h|hpp|f90|pyx|pxd|rs)$")


class Against:
    """A checkout of `revision` in the empty `folder`, with links to what git does not track, such as data."""

    def __init__(self, revision: str, folder: Path) -> None:
        self._top = Path(git(Path(), "rev-parse", "--show-toplevel").rstrip("\n")).resolve()
        self.commit = commit_of(self._top, revision)
        self._tree = folder.resolve()
        check_out(self._top, self.commit, self._tree)
        self.folder = self._tree / Path.cwd().resolve().relative_to(self._top)
        """The checkout's twin of the current folder."""
        # Unlike `git diff` and `git status`, these never refresh the index.
        touched = self._listed("diff-index", "--name-only", self.commit)
        self._changed = [name for name in touched if _content(self._top / name) != _content(self._tree / name)]
        for name in self._listed("ls-files", "--others", "--directory", "--exclude=__pycache__"):
            self._link(Path(name))
        self.folder.mkdir(parents=True, exist_ok=True)

    @property
    def unbuilt(self) -> list[str]:
        """The changed files that would have to be compiled. Both sides run the tree's build of them."""
        return list(filter(_COMPILED.search, self._changed))

    def command(self, words: Sequence[str], variables: Mapping[str, str]) -> tuple[tuple[str, ...], dict[str, str]]:
        """The words and the variables with which a command runs the commit's code, in `folder`."""
        for named in (part for word in words for part in re.split(r"[\s=;'\"]+", word) if os.path.isfile(part)):
            if (path := Path(os.path.abspath(named))).is_relative_to(self._top):
                self._link(path.relative_to(self._top))  # A benchmark that was added since.

        def moved(found: re.Match[str]) -> str:
            twin = self._tree / found[1].lstrip("/")
            return found[0] if twin.resolve() == Path(found[0]).resolve() else str(twin)

        inside = re.compile(rf"(?<![\w/.-]){re.escape(str(self._top))}(/[^\s:;'\"]*|(?![\w.-]))")
        environment = Environment(
            interpreter_of(words, variables), tuple(variables.items()), moved=(self._top, self._tree)
        )
        return tuple(inside.sub(moved, word) for word in words), environment.variables()

    def check_that_it_ran(self, imported: Mapping[str, Path]) -> None:
        """Refuse a job that takes a changed file from an installed copy. `imported` are the files of its candidate."""
        for name in self._changed:
            for file, path in imported.items():
                if "/" in file and f"/{name}".endswith(f"/{file}") and path.resolve() != (self._top / name).resolve():
                    raise TracediffError(
                        f"The job imports {path}, and not your {name}, so both sides run the same code. Install your "
                        "package with `pip install -e`, or put its folder on PYTHONPATH."
                    )

    def _listed(self, verb: str, *words: str) -> list[str]:
        return list(filter(None, git(self._top, verb, "-z", *words).split("\0")))

    def _link(self, name: Path) -> None:
        link = self._tree / name
        if not os.path.lexists(link) and not self._tree.is_relative_to(self._top / name):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(self._top / name)


def _content(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None
