"""Scripted runs that also hold source: releases of a made-up library, `kit`, and a script that uses it."""

import dataclasses
import textwrap

from scripted import PLAIN, compared, scripted
from tracediff.model.code import CallCounts, Code, packed
from tracediff.model.definitions import definitions, fingerprints

SCRIPT = "def main():\n    kit.run()\n\nmain()\n"
TOP = ("train.py:<module>#main()", "train.py:main#kit.run")


def release(version, files, costs, calls=None, script=SCRIPT, kept=None, plain=PLAIN, **settings):
    """A run with these microseconds in each step beside the plain ones.

    A stack's frame is `function#text`, where the text picks the running line, with `file:` before it unless that is
    kit/core.py. `files` is that file's source, or each file's. `calls` are for each step, and `kept` are the files
    whose text the capture has.
    """
    files = files if isinstance(files, dict) else {"kit/core.py": files}
    texts = {"train.py": script, **{file: textwrap.dedent(text) for file, text in files.items()}}
    stacks = {
        (*TOP, *(own if ":" in own.partition("#")[0] else f"@kit/core.py:{own}" for own in stack)): cost
        for stack, cost in costs.items()
    }
    run = scripted({**plain, **stacks}, settings={"version.kit": version, **settings})
    code = Code(
        texts={file: packed(texts[file].encode()) for file in kept or files},
        fingerprints={"train.py": fingerprints(definitions(script))},
        loaded=tuple(files),
        distributions={"kit": "py-kit"},
    )
    counted = None
    if calls is not None:
        found = {file: [own for own in definitions(text) if own.name in calls] for file, text in texts.items()}
        rows = {
            file: tuple((one.name, one.lines.start, 3 * calls[one.name]) for one in own) for file, own in found.items()
        }
        counted = CallCounts(3, rows)
    return dataclasses.replace(run, frames=tuple(_placed(own, texts) for own in run.frames), code=code, calls=counted)


def _placed(frame, texts):
    name, _, wanted = frame.name.partition("#")
    if not wanted:
        return frame
    definition = next(own for own in definitions(texts[frame.file]) if own.name == name)
    lines = texts[frame.file].split("\n")
    line = next(number for number in reversed(definition.lines) if wanted in lines[number - 1])
    return dataclasses.replace(frame, name=name, line=line, first_line=definition.lines.start)


def only_finding(baseline, candidate):
    (finding,) = compared(baseline, candidate).findings
    return finding
