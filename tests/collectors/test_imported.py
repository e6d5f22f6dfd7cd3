"""The list of imported modules."""

import sys
from collections import defaultdict
from types import ModuleType, SimpleNamespace

from tracediff_collectors.inspection.imported import Imported


def test_a_script_that_begins_after_the_first_look_is_listed(monkeypatch, tmp_path):
    notes, imported, main = SimpleNamespace(rows=defaultdict(list)), Imported(), ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", main)
    imported.note_new(notes)
    main.__file__ = str(tmp_path / "train.py")
    imported.note_new(notes)
    assert [row[1] for row in notes.rows["imported"] if row[0] == "__main__"] == [main.__file__]
