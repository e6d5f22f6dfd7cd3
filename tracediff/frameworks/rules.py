"""Loading rule tables: ours, and the user's own. docs/layers.md describes the format."""

import fnmatch
import functools
import re
import tomllib
from collections.abc import Callable, Iterable, Sequence
from importlib import resources
from pathlib import Path
from typing import Any, Literal

import msgspec

from tracediff.model.errors import TracediffError
from tracediff.model.frames import Frame, Origin

FAMILIES = (
    *("compute", "padding", "data", "preprocess", "hooks", "logging", "checkpoint", "framework", "gc", "device"),
    *("communication", "compile", "user", "unattributed"),
)
INHERIT = "inherit"


class Rule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Frames that match every given pattern begin `layer`."""

    layer: str
    file: str | tuple[str, ...] = ()
    function: str | tuple[str, ...] = ()
    """Matched against the name both with and without its class."""
    origin: Origin | tuple[Origin, ...] = ()
    inside: str = ""
    """Apply only when the caller is in this layer or family."""
    overrides: Literal["framework", "compute", "all"] | None = None
    """The firmest kind of caller's layer that this rule may replace."""
    callees: str = ""
    """The layer of code without a rule that is called from here."""
    wraps: bool = False
    """The layer holds for this frame alone, and what it calls is judged as if it were not there."""


class Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One TOML file. The first rule that fits a frame is the one used."""

    rule: tuple[Rule, ...] = ()
    packages: tuple[str, ...] = ()
    """Import names that are libraries, even when they are run from a checkout."""
    neutral: tuple[str, ...] = ()
    """Packages with no meaning of their own, whose time is their caller's."""
    toolkits: tuple[str, ...] = ()
    """Those of them that are named in the layer when the script itself calls them, as in `user.pandas`."""
    aliases: dict[str, str] = {}
    """Path prefixes that name the same code as another."""
    plumbing: tuple[str, ...] = ()
    """Patterns for `file:function` of decorators and the like, which only pass a call on and so name nothing."""
    waits: tuple[str, ...] = ()
    """The same for functions in which a thread waits for another."""
    listens: tuple[str, ...] = ()
    """The same for those in which it waits for another process or machine."""
    servers: tuple[str, ...] = ()
    """The same for a server's own loop, whose waits are idle time."""

    def with_packages(self, packages: Iterable[str]) -> "Table":
        """The table with more libraries."""
        return msgspec.structs.replace(self, packages=(*self.packages, *packages))

    def is_plumbing(self, frame: Frame) -> bool:
        """Whether the frame only passes a call on."""
        return listed(frame, self.plumbing)

    def matcher(self) -> Callable[[Frame], list[Rule]]:
        """A function that gives the rules whose patterns fit a frame. Many frames share a file and an origin."""

        @functools.cache
        def for_origin(origin: str) -> list[tuple[Rule, tuple[str, ...]]]:
            return [(rule, _beginnings(rule.file or "*")) for rule in self.rule if _fits(rule.origin, origin)]

        @functools.cache
        def for_file(file: str, origin: str) -> list[Rule]:
            return [rule for rule, starts in for_origin(origin) if file.startswith(starts) and _fits(rule.file, file)]

        def matching(frame: Frame) -> list[Rule]:
            names = {frame.name, frame.function}
            rules = for_file(frame.file, frame.origin)
            return [rule for rule in rules if any(_fits(rule.function, name) for name in names)]

        return matching


def load(own_files: Sequence[Path] = ()) -> Table:
    """The user's tables, which win, and then ours."""
    tables = [*map(_read_own, own_files), *_built_in()]
    lists = (name for name in Table.__struct_fields__ if name != "aliases")
    joined: dict[str, Any] = {name: tuple(item for table in tables for item in getattr(table, name)) for name in lists}
    return Table(**joined, aliases={alias: name for table in tables for alias, name in table.aliases.items()})


@functools.cache
def _built_in() -> tuple[Table, ...]:
    folders = sorted(resources.files(__package__).iterdir(), key=lambda folder: folder.name)
    files = (folder / "rules.toml" for folder in folders)
    return tuple(_parse(file.read_text(encoding="utf-8")) for file in files if file.is_file())


def _read_own(path: Path) -> Table:
    try:
        table = _parse(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise TracediffError(f"Cannot read the rules in {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise TracediffError(f"The rules in {path} are not valid: {error}.") from error
    rules = tuple(msgspec.structs.replace(rule, overrides=rule.overrides or "all") for rule in table.rule)
    return msgspec.structs.replace(table, rule=rules)


def _parse(text: str) -> Table:
    table = msgspec.convert(tomllib.loads(text), Table)
    for number, rule in enumerate(table.rule, 1):
        if not (rule.file or rule.function or rule.origin):
            raise ValueError(f"rule {number} needs a `file` or a `function`")
        for layer in (rule.layer, rule.callees or rule.layer):
            if layer != INHERIT and not is_layer(layer):
                raise ValueError(f"rule {number} names the layer {layer!r}; the families are {', '.join(FAMILIES)}")
    return table


def is_layer(layer: str) -> bool:
    """Whether this is a family, with or without a detail."""
    return layer.partition(".")[0] in FAMILIES


def listed(frame: Frame, patterns: tuple[str, ...]) -> bool:
    """Whether one of these patterns fits the frame's `file:function`."""
    return bool(patterns) and _fits(patterns, f"{frame.file}:{frame.function}")


def _fits(patterns: str | tuple[str, ...], text: str) -> bool:
    return not patterns or (text.startswith(_beginnings(patterns)) and _compiled(patterns).match(text) is not None)


@functools.cache
def _beginnings(patterns: str | tuple[str, ...]) -> tuple[str, ...]:
    """Each up to its first wildcard. Most patterns fit nothing in a run, and this spares compiling them."""
    return tuple(re.split(r"[*?\[]", one)[0] for one in ([patterns] if isinstance(patterns, str) else patterns))


@functools.cache
def _compiled(patterns: str | tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, [patterns] if isinstance(patterns, str) else patterns)))
