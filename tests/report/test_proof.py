"""The table of experiments."""

from report.handmade import comparison
from tracediff.model.changes import Change, RestoreSource
from tracediff.model.proof import Estimate, Experiment, Proof
from tracediff.report import proof


def experiment(names, outcome, share):
    changes = tuple(
        Change("source", f"a.py:{name}", None, None, RestoreSource(*("a.py", name) * 2, "")) for name in names
    )
    estimate = Estimate(share, share - 0.1, share + 0.1)
    return Experiment(changes, outcome, estimate, estimate)


def table(*experiments, fixes=()):
    return [(row.undone, row.outcome) for row in proof.rows(comparison(proof=Proof(experiments, fixes)))]


GROUPS = [experiment(names, "refuted", 0.0) for names in ("bc", "bd", "be", "bcd")]


def test_the_groups_of_a_search_that_arrived_are_one_row():
    fix = experiment("a", "proved", 0.7)
    assert table(*GROUPS, experiment("ab", "proved", 0.7), fix, experiment("b", "refuted", -1.0), fixes=(fix,)) == [
        ("The change to `a`", "proved"),
        ("The change to `b`", "slower still"),
        ("5 other groups of changes, which `--json` lists", ""),
    ]


def test_a_group_that_helps_stays_while_there_is_no_fix():
    assert table(*GROUPS, experiment("ab", "proved", 0.7))[0] == ("The changes to `a` and `b`", "helps, as a whole")
