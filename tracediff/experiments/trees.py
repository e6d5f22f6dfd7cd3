"""Both sides' source files as they lie on this machine, and the candidate's with some functions put back."""

import ast
import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from tracediff.experiments.splice import Source, spliced
from tracediff.model.changes import Change, RestoreSource
from tracediff.model.code import MOST_FILE_BYTES
from tracediff.model.definitions import definitions, digest, fingerprints

TOP_LEVEL = "<module>"
_FRAME = re.compile(r'^\s*File "(.+)", line \d+, in (\S+)$', re.MULTILINE)
_NAMED = re.compile(r"""['"`](\w+)['"`]|(\w+)\(\)""")
"""How Python's errors name things: `has no attribute 'size'`, or `pad() takes 2 positional arguments`."""
_MOST_GUESSES = 3
"""A name that more definitions than this could stand for, such as `forward`, points to none of them."""


class Tree:
    """One side's imported files, by their names in a capture."""

    def __init__(self, paths: Mapping[str, Path]) -> None:
        self.paths = dict(paths)
        self.text = functools.cache(self._text)
        self.source = functools.cache(self._source)
        self.fingerprints = functools.cache(self._fingerprints)

    def path(self, file: str) -> Path | None:
        """A file that this side never imported is sought in its package."""
        package = f"{file.partition('/')[0]}/"
        beside = (path.parents[name.count("/")] / file for name, path in self.paths.items() if name.startswith(package))
        return self.paths.get(file) or next(beside, None)

    def outermost(self, file: str, function: str) -> str:
        """The function or method in which a function is defined, or else itself."""
        found = (one.qualified_name for one in definitions(self.text(file)) or () if one.name == function)
        is_bound = function == TOP_LEVEL or function in self.source(file).bindings
        return (function if is_bound else next(found, function)).partition(".<locals>")[0]

    def _text(self, file: str) -> str:
        """Empty for a file that is not UTF-8. Lines keep their own endings, so that a patch applies."""
        try:
            if not (path := self.path(file)) or path.suffix != ".py" or path.stat().st_size > MOST_FILE_BYTES:
                return ""
            return path.read_bytes().decode()
        except (OSError, UnicodeError):
            return ""

    def _source(self, file: str) -> Source:
        return _parsed(self.text(file))

    def _fingerprints(self, file: str) -> dict[str, str]:
        """Of each function with those inside it, and of the top level."""
        by_outermost = defaultdict(list)
        for definition in definitions(self.text(file)) or ():
            by_outermost[definition.qualified_name.partition(".<locals>")[0]].append(definition)
        return {name: digest(repr(fingerprints(found))) for name, found in by_outermost.items()}


class Trees:
    """The two sides. `own` are the candidate's files that belong to no installed package."""

    def __init__(self, baseline: Tree, candidate: Tree, own: Collection[str]) -> None:
        self.baseline, self.candidate, self.own = baseline, candidate, own

    def as_spliced(self, change: Change) -> Change | None:
        """A change of source, widened to what can be spliced: a whole function or method. None if it cannot be."""
        undo = change.undo
        assert isinstance(undo, RestoreSource)
        file, its_file = undo.file or undo.baseline_file or "", undo.baseline_file or undo.file or ""
        name = undo.function and self.candidate.outermost(file, undo.function)
        its_name = undo.baseline_function and self.baseline.outermost(its_file, undo.baseline_function)
        # To put back the top level of another script is merely to run the baseline.
        if not (self.candidate.text(file) and self.baseline.text(its_file)) or (name == TOP_LEVEL and file != its_file):
            return None
        return self._change(file, name or its_name or "", its_file, its_name or name or "", change)

    def edited(self, file: str) -> list[Change]:
        """The functions that both sides have in this file, and that differ."""
        if self.baseline.text(file) in ("", self.candidate.text(file)):
            return []
        old, new = self.baseline.fingerprints(file), self.candidate.fingerprints(file)
        names = (name for name in new if name in old and old[name] != new[name])
        return [self._change(file, name) for name in names if name != TOP_LEVEL or file in self.own]

    def restored(self, changes: Iterable[Change]) -> dict[str, str]:
        """The text of each file in which these changes are undone, and of each deleted one that they then import."""
        wanted: defaultdict[str, dict[str, tuple[Source, str]]] = defaultdict(dict)
        for undo in (change.undo for change in changes if isinstance(change.undo, RestoreSource)):
            donor, its_name = self.baseline.source(undo.baseline_file or ""), undo.baseline_function or ""
            wanted[undo.file or ""][undo.function or ""] = donor, its_name
        texts = {file: self._restored(file, names) for file, names in wanted.items()}
        files = list(texts)
        for file in files:
            for needed in _imported_files(file, texts[file]):
                place = needed not in texts and needed in self.baseline.paths and self.candidate.path(needed)
                if place and not _is_a_module(place):
                    texts[needed] = self.baseline.text(needed) or "\n"  # No patch can make an empty file.
                    files.append(needed)
        return texts

    def callers(self, change: Change) -> list[Change]:
        """For a function that only one side has, the edited functions in its file that use it."""
        undo = change.undo
        assert isinstance(undo, RestoreSource)
        file, name = undo.file or "", undo.function or ""
        having = [tree.source(file) for tree in (self.baseline, self.candidate) if name in tree.source(file).bindings]
        edited = self.edited(file) if len(having) == 1 else ()
        return [other for other in edited if name in having[0].uses(other.name.partition(":")[2])]

    def asked_for(self, output: str, undone: Collection[Change]) -> list[Change]:
        """What else to put back, by the error at the end of a job's output.

        That is whatever defines a name that the error gives, or else the innermost edited function in its traceback.
        """
        files = {str(path): file for file, path in self.candidate.paths.items()}
        traceback = output.rpartition("Traceback (most recent call last)")[2]
        frames = [(files[path], name) for path, name in reversed(_FRAME.findall(traceback)) if path in files]
        message = "\n".join(line for line in traceback.split("\n")[1:] if line[:1].strip())
        words = {"".join(groups) for groups in _NAMED.findall(message)}
        near = [change.name.partition(":")[0] for change in undone if change.kind == "source"]
        near = list(dict.fromkeys((*near, *(file for file, _ in frames))))
        packages = {file.partition("/")[0] for file in near}
        far = [file for file in self.baseline.paths if file.partition("/")[0] in packages or file in self.own]
        done = {change.key for change in undone}
        for file, text in self.restored(undone).items():
            brought = _parsed(text).bindings.keys() - self.candidate.source(file).bindings.keys()
            done |= {self._change(file, name).key for name in brought}
        for among in (near, far):
            found = [change for file in among for change in self._defining(file, words) if change.key not in done]
            # Other files that import the name need it no more than they did.
            found = [change for change in found if not self._is_an_import(change)] or found
            if 0 < len(found) <= _MOST_GUESSES:
                return list(dict.fromkeys((*found, *(one for change in found for one in self.callers(change)))))
        on_stack = (one for file, name in frames for one in self.edited(file) if re.search(rf"[:.]{name}$", one.name))
        return [change for change in on_stack if change.key not in done][:1]

    def _defining(self, file: str, words: Collection[str]) -> Iterator[Change]:
        """The baseline's definitions of these names, and its functions that set such attributes, if they differ."""
        text = self.baseline.text(file)
        if not any(word in text for word in words) or self.candidate.text(file) in ("", text):
            return
        old, new = self.baseline.source(file), self.candidate.source(file)
        edited = {change.name.partition(":")[2] for change in self.edited(file)}
        for name in old.bindings:
            sets = old.assigned(name) - new.assigned(name) if name in old.functions else set()
            if (name in edited or name not in new.bindings) and {name.rpartition(".")[2], *sets} & {*words}:
                yield self._change(file, name)

    def _is_an_import(self, change: Change) -> bool:
        file, _, name = change.name.partition(":")
        return isinstance(self.baseline.source(file).bindings[name][0].node, ast.Import | ast.ImportFrom)

    def _restored(self, file: str, wanted: dict[str, tuple[Source, str]]) -> str:
        target = self.candidate.source(file)
        if TOP_LEVEL not in wanted:
            return spliced(target, wanted)
        # The other way round: the baseline's file gets those of the candidate's functions that are to stay.
        old, new = self.baseline.fingerprints(file), self.candidate.fingerprints(file)
        kept = (name for name in target.functions if name not in wanted and old.get(name) != new.get(name))
        return spliced(self.baseline.source(file), {name: (target, name) for name in kept})

    def _change(
        self, file: str, name: str, its_file: str = "", its_name: str = "", known: Change | None = None
    ) -> Change:
        package = "" if file in self.own else file.partition("/")[0].removesuffix(".py")
        undo = RestoreSource(file, name, its_file or file, its_name or name, package)
        versions = (known.baseline, known.candidate) if known else (None, None)
        return Change("source", f"{file}:{name}", *versions, undo, known.seconds if known else 0.0)


def _imported_files(file: str, text: str) -> Iterator[str]:
    """The files that the imports in `text`, which is that of `file`, could stand for."""
    for node in ast.walk(_parsed(text).tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, module = getattr(node, "level", 0), getattr(node, "module", None)
            start = [*file.split("/")[:-level], *(module.split(".") if module else ())]
            for parts in ([*start, *alias.name.split(".")] for alias in node.names):
                for stem in itertools.accumulate(parts, "{}/{}".format):
                    yield from (f"{stem}.py", f"{stem}/__init__.py")


def _is_a_module(path: Path) -> bool:
    """Whether anything is imported by that file's name: a module may have become a package, or been compiled."""
    stem = path.parent if path.name == "__init__.py" else path.with_suffix("")
    return (stem / "__init__.py").exists() or any(stem.parent.glob(f"{stem.name}.*"))


def _parsed(text: str) -> Source:
    """Empty for text that this Python cannot parse."""
    try:
        return Source(text)
    except (SyntaxError, ValueError, RecursionError):
        return Source("")
