"""The job's code is rewritten so that it logs its calls. It must do what it did before."""

import subprocess
import sys

import pytest

from reproduce.jobs import install, logged

JOB = '''
"""A docstring."""
from __future__ import annotations
import asyncio, dataclasses, sys, warnings, weakref
import sieve
from sieve import Table

seen = [__doc__, __name__, sys.argv[1:]]
note = lambda value: seen.append(value) or value


@dataclasses.dataclass
class Point:
    x: sieve.Missing[int] = 1


class Mine(Table):
    def __init__(self):
        "Its docstring."
        super().__init__({"a": [1, 2, 3]})
        self.__hidden = 5

    def __iter__(self):
        yield from (Point(index) for index in range(self.__hidden))


def scope(first, /, *rest, site=1, action=2):
    return sorted(locals())


async def later(value):
    return [item + 1 async for item in numbers(value)]


async def numbers(value):
    yield await asyncio.sleep(0, value)


table, cells = Mine(), list(range(9))
note(cells)[note(slice(1, 3))] = note([7])
cells[0] += 1
table.prepare(mode="rough")
seen += [cells[::2], 1 < 2 < 3, scope(0, site=2, action=3), Mine.__init__.__doc__, Point.__annotations__]
seen += [asyncio.run(later(1)), table.keep(lambda row: row > 1, "a"), f"{table.columns['a'][-1]:>{1 + 2}}"]
for point in table:
    link = weakref.ref(point)
    del point
    seen.append(link() is None)
try:
    table.prepare("unknown")
except ValueError as error:
    seen.append(error.__traceback__.tb_lineno)
with warnings.catch_warnings(record=True) as caught:
    warnings.warn("careful", stacklevel=1)
match table.mode:
    case sieve.MODES | -1:
        pass
    case int(number) if number + 1:
        seen += [number, caught[0].lineno]
table.prepare("exact")
open("seen", "w").write(repr(seen))
'''


@pytest.mark.parametrize("words", [("job.py", "flag"), ("-m", "job"), ("-c", JOB)], ids=["file", "module", "text"])
def test_the_job_does_what_it_did(tmp_path, words):
    log = logged(install(tmp_path, "1.0", 0), JOB, ["sieve"], words)
    while_logged = (tmp_path / "seen").read_text()
    assert not list(tmp_path.glob("__pycache__/job*")), "rewritten code must not be cached"
    subprocess.run([sys.executable, *words], cwd=tmp_path, check=True)
    assert while_logged == (tmp_path / "seen").read_text()

    calls = [(call.site.split()[-1], bool(call.gives)) for call in log.calls if call.site and call.action == "call"]
    prepare = "Mine.prepare"
    assert calls == [("Mine.__init__", True), (prepare, True), ("Mine.keep", True), (prepare, False), (prepare, True)]
    assert {site.depth for key, site in log.sites.items() if prepare in key} == {0}, "the call that raised is over"
