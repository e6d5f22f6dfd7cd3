"""Adding versions, source and call counts to a run. The files are read here, once the job has ended."""

import dataclasses
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from tracediff.model.code import MOST_FILE_BYTES, CallCounts, Code, packed, unpacked
from tracediff.model.definitions import definitions, fingerprints
from tracediff.model.frames import NATIVE_FILE, Frame, native_frame, python_frame
from tracediff.model.run import Run, Samples, Workers
from tracediff.readers.spool.flags import flags
from tracediff.readers.spool.installed import Module, distributions, imported, versions
from tracediff.readers.spool.process import Process

_MOST_PACKED_BYTES = 600_000
"""With its samples, a usual capture then stays under 2 MB."""
_MOST_PARSED_BYTES = 1_500_000
"""Of the job's own files. Fingerprinting this much takes about two seconds."""
_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^)]{0,5000}\)|.*)", re.MULTILINE)


def with_code(runs: Sequence[Run], own: Sequence[Process], every: Sequence[Process], own_source: bool) -> list[Run]:
    """`own` are the runs' processes. Ranks run the same code, so only the first keeps the source."""
    processes = [*every, own[0]]  # A forked process lists only what its parent had not imported.
    modules = imported(processes)
    installed = distributions(processes, modules)
    settings = {f"version.{name}": version for name, version in versions(modules, installed).items()}
    files = {module.path: file for file, module in modules.items()}
    extensions = (file for file, module in modules.items() if module.package in installed and NATIVE_FILE.search(file))
    homes = {native_frame("", file).file: native_frame("", f"/site-packages/{file}").file for file in extensions}

    def as_installed(frame: Frame) -> Frame:
        """`pip install --target` and the like put libraries where no path gives them away."""
        if frame.origin == "native":
            return dataclasses.replace(frame, file=homes.get(frame.file, frame.file))
        module = modules.get(frame.file) if frame.origin == "script" else None
        return dataclasses.replace(frame, origin="library") if module and module.package in installed else frame

    found = []
    for run, process in zip(runs, own, strict=True):
        frames, calls = tuple(map(as_installed, run.frames)), _calls(process, files)
        found.append(dataclasses.replace(run, frames=frames, settings=run.settings | settings, calls=calls))
    published = {package for package, own in installed.items() if all(one.is_public for one in own)}
    code = _source(found, modules, None if own_source else published)
    busy = {modules[file].package for file in (*code.texts, *code.fingerprints)} & installed.keys()
    code = dataclasses.replace(
        code,
        loaded=tuple(sorted(file for file, module in modules.items() if module.package in busy)),
        distributions={package: own[0].name for package, own in sorted(installed.items()) if len(own) == 1},
        flags=flags(own[0], runs[0].command, _scripts(found, modules)),
    )
    return [dataclasses.replace(found[0], code=code), *found[1:]]


def _scripts(runs: Sequence[Run], modules: Mapping[str, Module]) -> Iterator[tuple[str, str]]:
    """The name and text of each of the job's own files that was sampled at work."""
    scripts = {frame.file for run in runs for frame in run.frames if frame.origin == "script"}
    for file in sum(map(_working_files, runs), Counter[str]()):
        if file in scripts and file in modules and (data := _read(modules[file])):
            yield file, unpacked(data) or ""


def _calls(process: Process, files: Mapping[str, str]) -> CallCounts | None:
    """The latest count, since the operator window may have been tried again on more typical steps."""
    if not (counted := process.tables.get("calls")) or not counted[-1][1]:
        return None
    steps, rows = counted[-1]
    sampled = {row[2]: row[4] for row in process.tables.get("frames", [])}
    functions: defaultdict[str, Counter[tuple[str, int]]] = defaultdict(Counter)
    for path, name, first_line, count in rows:
        frame = python_frame(name, path, module=sampled.get(path, ""))
        if (path in files or path in sampled or frame.origin == "stdlib") and not name.endswith(">"):
            functions[files.get(path, frame.file)][frame.name, first_line] += count
    return CallCounts(steps, {file: tuple((*key, n) for key, n in own.items()) for file, own in functions.items()})


def _source(runs: Sequence[Run], modules: Mapping[str, Module], shown: set[str] | None) -> Code:
    """Text for the packages in `shown`, or with None for all, and fingerprints for the rest."""
    code, texts = Code(), dict[str, str]()
    packed_room, parsed_room = _MOST_PACKED_BYTES, _MOST_PARSED_BYTES
    for file in _by_need(runs, modules, texts):
        as_text = shown is None or modules[file].package in shown
        if (packed_room if as_text else parsed_room) <= 0 or not (data := _read(modules[file])):
            continue
        texts[file] = unpacked(data) or ""
        if as_text:
            code.texts[file] = data
            packed_room -= len(data)
        elif found := definitions(texts[file]):
            code.fingerprints[file] = fingerprints(found)
            parsed_room -= len(texts[file])
    return code


def _by_need(runs: Sequence[Run], modules: Mapping[str, Module], texts: Mapping[str, str]) -> Iterator[str]:
    """The files that were sampled at work, then those where the other run may be slow while this one was too quick.

    The caller fills `texts` as it goes.
    """
    weights = sum(map(_working_files, runs), Counter[str]())
    sampled = [file for file, _ in weights.most_common() if file in modules]
    yield from sampled
    busy = {modules[file].package for file in sampled}
    by_name = {module.name: file for file, module in modules.items()}
    called = {file for run in runs if run.calls and run.calls.steps for file in run.calls.functions}
    used = {by_name.get(name) for file in sampled for name in _imports(file, texts.get(file, ""))}
    folders = {file.rpartition("/")[0] for file in sampled} - {""}

    def remoteness(file: str) -> int:
        return 0 if file in called else 1 if file in used else 2 if file.rpartition("/")[0] in folders else 3

    rest = modules.keys() - set(sampled)
    wanted = (file for file in rest if modules[file].package in busy or remoteness(file) == 0 or "/" not in file)
    yield from _in_turns(sorted(wanted, key=lambda file: (remoteness(file), file)), modules)


def _in_turns(files: Iterable[str], modules: Mapping[str, Module]) -> list[str]:
    """Packages take turns, so that a large one leaves room for the others."""
    turns: Counter[str] = Counter()
    order = []
    for file in files:
        turns[modules[file].package] += 1
        order.append((turns[modules[file].package], file))
    return [file for _, file in sorted(order)]


def _working_files(run: Run) -> Counter[str]:
    """The time under each file, outside imports."""
    tables: list[Samples | Workers] = [run.samples, *(thread.samples for thread in run.threads)]
    tables += [run.workers] if run.workers else []
    by_stack = np.sum([np.bincount(table.stack, table.weight_ns, len(run.stacks)) for table in tables], axis=0)
    weights: Counter[str] = Counter()
    for index in np.flatnonzero(by_stack).tolist():
        files = {run.frames[frame].file for frame in run.stacks[index]}
        if "importlib/_bootstrap.py" not in files:
            weights.update(dict.fromkeys(sorted(files), int(by_stack[index])))
    return weights


def _imports(file: str, text: str) -> Iterator[str]:
    """The dotted names that a file's import statements may mean."""
    for source, names in _IMPORT.findall(text):
        if dots := len(source) - len(source.lstrip(".")):
            source = ".".join(filter(None, (*file.split("/")[:-dots], source[dots:])))
        yield source
        yield from (f"{source}.{name}".lstrip(".") for name in re.findall(r"[\w.]+", names))


def _read(module: Module) -> bytes | None:
    """Its packed source, unless that is no longer what the job imported."""
    try:
        status = os.stat(module.path)
        if module.path.endswith(".py") and status.st_mtime_ns <= module.seen_ns and status.st_size < MOST_FILE_BYTES:
            return packed(Path(module.path).read_bytes())
    except (OSError, SyntaxError, ValueError):
        pass
    return None
