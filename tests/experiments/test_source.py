"""Putting the baseline's functions back, completing a mixture from its error, and the patch."""

import itertools
import os
import random
import subprocess
import sys
import textwrap

import pytest

from tracediff.experiments import patches
from tracediff.experiments.splice import Source, silenced
from tracediff.experiments.trees import Tree, Trees
from tracediff.model.changes import Change, RestoreSource


def trees_of(folder, old, new, own=()):
    def tree(side, files):
        for name, text in files.items():
            (folder / side / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / side / name).write_bytes(textwrap.dedent(text).encode())
        return Tree({name: folder / side / name for name in files})

    return Trees(tree("old", old), tree("new", new), own)


def edit(trees, file, function, old_function=...):
    old_function = function if old_function is ... else old_function
    undo = RestoreSource(function and file, function, old_function and file, old_function, "kit")
    return trees.as_spliced(Change("source", "", None, None, undo))


def value_of(text, expression):
    exec(text, names := {})
    return eval(expression, names)


OLD = """
    from math import floor, gone
    SCALE = 2

    def half(x):
        return floor(x / SCALE)

    class Table:
        def size(self):
            return self.count() + half(9)

        def count(self):
            return 10

        def other(self):
            return "old"
"""
NEW = """
    import os

    class Table:
        def size(self):
            return 0

        def other(self):
            return "new"

        def __len__(self):
            return 1
"""


def test_a_function_comes_back_with_the_imports_constants_and_methods_that_it_needs(tmp_path):
    trees = trees_of(tmp_path, {"kit/a.py": OLD}, {"kit/a.py": NEW})
    text = trees.restored([edit(trees, "kit/a.py", "Table.size")])["kit/a.py"]
    assert value_of(text, "Table().size(), Table().other(), len(Table())") == (14, "new", 1)


@pytest.mark.parametrize("order", [*itertools.permutations(["import os", "import json", "from math import pi"])])
def test_a_constant_comes_back_after_what_it_uses_and_before_its_user_in_a_reordered_file(tmp_path, order):
    helper = "def other():\n    pass\n"
    old = f"import os\nimport json\nfrom math import pi\n{helper}ALL = os.sep, json.dumps(1), int(pi)\n"
    old += "def get(found=ALL):\n    return found\n"
    new = "\n".join(order) + f"\ndef get():\n    return 0\n{helper}"
    trees = trees_of(tmp_path, {"kit/a.py": old}, {"kit/a.py": new})
    assert value_of(trees.restored([edit(trees, "kit/a.py", "get")])["kit/a.py"], "get()") == (os.sep, "1", 3)


def test_a_function_that_only_one_side_has_is_added_or_removed(tmp_path):
    trees = trees_of(tmp_path, {"kit/a.py": OLD}, {"kit/a.py": NEW})
    added, removed = edit(trees, "kit/a.py", None, "Table.count"), edit(trees, "kit/a.py", "Table.__len__", None)
    text = trees.restored([added, removed])["kit/a.py"]
    assert value_of(text, "Table().count(), hasattr(Table, '__len__')") == (10, False)
    assert [change.name for change in trees.callers(added)] == ["kit/a.py:Table.size"]


def test_the_top_level_comes_back_and_the_other_edits_stay(tmp_path):
    script = "ROWS = {}\ndef work():\n    def inner():\n        return {}\n    return inner()\n"
    trees = trees_of(tmp_path, {"job.py": script.format(1, 1)}, {"job.py": script.format(2, 2)}, own={"job.py"})
    top, work = trees.edited("job.py")
    assert value_of(trees.restored([top])["job.py"], "ROWS, work()") == (1, 2)
    assert value_of(trees.restored([work])["job.py"], "ROWS, work()") == (2, 1)
    assert edit(trees, "job.py", "inner").name == edit(trees, "job.py", "work.<locals>.inner").name == "job.py:work"


@pytest.mark.parametrize(
    ("old", "new", "asked"),
    [
        (("from kit.b import helper", "helper()", "def helper(): pass"), ("", "1", "x = 1"), "kit/b.py:helper"),
        (
            ("import kit.b", "kit.b.pad(1, 2)", "def pad(a, b): pass"),
            ("import kit.b", "1", "def pad(a): pass"),
            "kit/b.py:pad",
        ),
        (
            ("from kit.b import Box", "Box().size", "class Box:\n def __init__(self): self.size = 1"),
            ("from kit.b import Box", "1", "class Box:\n def __init__(self): pass"),
            "kit/b.py:Box.__init__",
        ),
        (("import kit.b", "kit.b.at([])", "def at(a): pass"), ("import kit.b", "1", "def at(a): a[0]"), "kit/b.py:at"),
        (
            ("from kit.b import Box", "Box().n", "class Box:\n def __init__(s): s.count()\n def count(s): s.n = 1"),
            ("from kit.b import Box", "1", "class Box:\n def __init__(s): pass"),
            "kit/b.py:Box.count kit/b.py:Box.__init__",
        ),
    ],
    ids=[
        "a helper elsewhere",
        "another signature",
        "an attribute set elsewhere",
        "a callee that fails",
        "a new setter",
    ],
)
def test_the_error_says_what_else_to_put_back(tmp_path, old, new, asked):
    sides = (
        {"kit/a.py": f"{head}\ndef work():\n    return {body}\n", "kit/b.py": b, "kit/c.py": f"{head}\nx = 1"}
        for head, body, b in (old, new)
    )
    trees = trees_of(tmp_path, *sides)

    def errors(changes):
        for file, text in trees.restored(changes).items():
            (tmp_path / "new" / file).write_text(text)
        words = [sys.executable, "-Bc", "import kit.a; kit.a.work()"]
        return subprocess.run(words, cwd=tmp_path / "new", capture_output=True, text=True).stderr

    undone = [edit(trees, "kit/a.py", "work")]
    more = trees.asked_for(errors(undone), undone)
    assert [change.name for change in more] == asked.split()
    assert errors(undone + more) == ""


def test_a_script_that_the_baseline_lacks_has_no_edits(tmp_path):
    assert trees_of(tmp_path, {"old.py": "x = 1"}, {"new.py": "x = 2"}, own={"new.py"}).edited("new.py") == []


def test_a_hook_is_emptied():
    source = Source("def hook(x): raise x\nclass Log:\n    def add(self):\n        'Adds.'\n        raise self\n")
    assert value_of(silenced(source, ["hook", "Log.add"], []), "hook(1), Log().add()") == (None, None)


def test_a_call_is_left_out_with_its_arguments_but_not_one_whose_result_is_used():
    source = Source("made = []\nif True: made.append(\n    made.append(1))\nkept = made.append(2)\nmade.append(3)\n")
    assert value_of(silenced(source, [], [3, 4]), "made") == [2, 3]


def test_edits_to_comments_and_docstrings_are_no_hunks_and_neighbouring_lines_are_apart():
    before = {"a.py": 'def f():\n    """New."""\n    a = 1\n    b = 1\n    return a  # new\n'}
    after = {"a.py": 'def f():\n    """Old."""\n    a = 2\n    b = 2\n    return a  # old\n'}
    assert [(hunk.start, hunk.lines) for hunk in patches.hunks_between(before, after)] == [
        (2, ("    a = 2\n",)),
        (3, ("    b = 2\n",)),
    ]


def test_an_edit_brings_the_imports_and_helpers_that_it_mentions(tmp_path):
    old = OLD.replace('"old"', "-1").replace(", gone", "")
    trees = trees_of(tmp_path, {"kit/a.py": old}, {"kit/a.py": NEW})
    before = {"kit/a.py": trees.candidate.text("kit/a.py")}
    hunks = patches.hunks_between(before, trees.restored(trees.edited("kit/a.py")))
    size, other = patches.without_helpers(hunks)
    texts = [patches.applied(before, patches.with_helpers([hunk], hunks))["kit/a.py"] for hunk in (size, other)]
    assert [value_of(text, "Table().size(), Table().other()") for text in texts] == [(14, "new"), (0, -1)]
    assert "half" not in texts[1]


@pytest.mark.parametrize("seed", range(12))
def test_the_patch_applies_whatever_the_line_endings(tmp_path, seed):
    chance = random.Random(seed)
    end, last = chance.choice(["\n", "\r\n"]), chance.random() < 0.5

    def text():
        lines = [f"x{chance.randint(0, 3)} = '\f{chance.randint(0, 1)}'" for _ in range(chance.randint(3, 30))]
        return end.join(lines) + end * last

    before, after = {"a.py": text()}, {"a.py": text()}
    (tmp_path / "a.py").write_bytes(before["a.py"].encode())
    hunks = patches.hunks_between(before, after)
    subprocess.run(
        ["patch", "-p1", "--binary"], input=patches.unified(before, hunks).encode(), cwd=tmp_path, check=True
    )
    assert (tmp_path / "a.py").read_bytes().decode() == patches.applied(before, hunks)["a.py"]
    assert value_of((tmp_path / "a.py").read_text(), "dir()") == value_of(after["a.py"], "dir()")
