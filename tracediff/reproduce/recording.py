"""Running one side with its calls into libraries logged, and the log that comes back."""

import dataclasses
import json
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import msgspec

from tracediff.capture.interleave import Job, RunFailedError
from tracediff.capture.solo import Solo
from tracediff.model.errors import TracediffError
from tracediff.overlays.environment import Environment, Package, interpreter_of
from tracediff.readers.spool.licences import is_open_source


class Node(msgspec.Struct):
    """One node of an expression tree. Only a `code` node's text may be written out as it is.

    | kind | text | parts | facts |
    |---|---|---|---|
    | `code` | Python, with `{0}` for a part | | `needs`, an import |
    | `name` | what a library seems to define | | `needs`, an import |
    | `call` | | the callee, then the arguments | the `names` of the parameters |
    | `keyword` | | its name and its value | |
    | `ref` | | | the `call` that gave the object |
    | `word`, `string` | a name of unknown origin, a short string | | a string's `length`, `words`, `sentences` |
    | `number` | | | its `value` |
    | `array` | `torch` or `numpy` | | shape, type and statistics |
    | `derived` | | a description of some data, and the call that gave it | |
    | `list`, `dict` | its brackets | some of its items | its `length` |
    | `prepared` | a statement that completes the first part | | a `name` for it |
    | `function`, `generator` | a key of `Log.functions` | a function's parameters | which are `required` |
    | `parameter` | the function's key | what it is outside that function | its `index` |
    | `class`, `method` | a class's key | a base and members; a name and a function | |
    | `unknown` | what it is, for a message | | |
    """

    kind: str
    text: str = ""
    parts: list["Node"] = []
    facts: dict[str, Any] = {}

    def walk(self) -> Iterator["Node"]:
        """This node and all below it."""
        yield self
        for part in self.parts:
            yield from part.walk()


class Call(msgspec.Struct):
    """One use of a library by the job's own code."""

    id: int
    """They are numbered in the order in which they began."""
    end: int
    """The calls from this number on began after it had ended."""
    site: str
    action: str
    node: Node
    seconds: float
    scope: str
    """The key of the job's function that made it, if that was the function's first call by a library."""
    contexts: list[Node]
    gives: str = ""
    """A name for its result's type, or `nothing`. Empty if it raised an error or never ended."""
    items: int = 0
    """For a loop over a library's object."""


class Site(msgspec.Struct):
    """All the calls that one place in the job's code made of one function, whether or not they were described."""

    count: int
    seconds: float
    depth: int
    """How many calls into libraries were under way around it."""


class Function(msgspec.Struct):
    """One of the job's functions that a library called."""

    calls: int
    yields: int
    results: list[Node]


class Log(msgspec.Struct):
    """What one process did. It holds some of the job's short strings, so it is never kept."""

    calls: list[Call] = []
    sites: dict[str, Site] = {}
    """By their place and, after a space, what is called."""
    functions: dict[str, Function] = {}
    variables: dict[str, str] = {}
    """The environment variables that the job set."""
    files: list[str] = []
    """Those of the libraries' modules that it imported."""


def environment_of(job: Job) -> Environment:
    """The interpreter and the packages that a job runs with."""
    command = job.command
    return Environment(interpreter_of(command.words, command.variables), tuple(command.variables.items()))


def libraries_of(environment: Environment, declared: Collection[str]) -> dict[str, Package]:
    """By import name, the packages that a script may name: open-source ones from an index, and those `declared`."""
    found: dict[str, Package] = {}
    for package in reversed(list(environment.inventory.packages.values())):
        read = package.distribution.read_text
        from_index = not read("direct_url.json") or (read("INSTALLER") or "").strip() == "conda"
        is_public = from_index and is_open_source(read("METADATA") or read("PKG-INFO") or "")
        if is_public or package.name in declared or not package.modules.isdisjoint(declared):
            found |= dict.fromkeys(package.modules, package)
    return found


def record(solo: Solo, folders: dict[str, str]) -> Log:
    """Run a job once. `folders` holds each library, by import name. The log is that of its busiest process."""
    job = solo.job
    with tempfile.TemporaryDirectory(prefix="tracediff-") as folder:
        Path(folder, "libraries").write_text(json.dumps(folders))
        logged = dataclasses.replace(solo, job=dataclasses.replace(job, shared=(*job.shared, Path(folder))))
        try:
            logged.run(job.options.with_clocks_alone()._replace(call_log=folder), "Logging its calls")
        except RunFailedError as error:
            raise TracediffError(f"The {job.name} failed while its calls were being logged. {error}") from error
        logs = [msgspec.convert(json.loads(path.read_bytes()), Log) for path in Path(folder).glob("*.json")]
    return max(logs, key=lambda log: sum(site.seconds for site in log.sites.values()), default=Log())
