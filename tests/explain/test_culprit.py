"""Which function is blamed when a library's source differs, and what is said of it."""

import dataclasses
import random

import pytest

from releases import SCRIPT, only_finding, release
from scripted import BACKWARD, MAIN, PLAIN, compared, facts, scripted
from tracediff.model.results import Calls

RUN = """
    def run(rows):
        {}
        return rank(rows)
"""
FAST = """
    def rank(rows):
        order = sort(rows)
        return order
"""
SLOW = """
    def rank(rows):
        order = sort(rows)
        for tie in ties(rows):
            order[tie] = mean(order, tie)
        return order
"""
MEAN = """
    def mean(order, tie):
        {}
        return total(order) / len(order)
"""
CALLER = RUN.format("pass")
IN_MEAN = ("run#rank(", "rank#mean(", "mean#total(")


def ranked(before, after, **candidate):
    """The baseline is too quick to be sampled."""
    return only_finding(release("1.0", before, {}), release("1.1", after, {IN_MEAN: 2000}, **candidate))


def test_a_changed_function_is_named_with_its_diff_its_line_and_its_release():
    finding = ranked(CALLER + FAST + MEAN.format("pass"), CALLER + SLOW + MEAN.format("pass"))
    assert (finding.cause.kind, finding.cause.certainty, finding.where) == ("edit", "likely", "rank (kit/core.py:9)")
    assert finding.changes == ("source:kit/core.py:rank", "package:kit")
    assert [(line.kind, line.text, line.costly) for line in finding.source.lines if line.kind != "same"] == [
        ("added", "    for tie in ties(rows):", False),
        ("added", "        order[tie] = mean(order, tie)", True),
    ]
    assert sum(line.candidate for line in finding.source.lines) == pytest.approx(finding.seconds) == 2000e-6
    assert (finding.package.name, finding.package.baseline_version) == ("kit", "1.0")
    assert [(site.where, site.callee) for site in finding.cause.sites] == [("main (train.py:2)", "run")]
    assert finding.advice == "To avoid this cost for now, pin `py-kit==1.0`."


@pytest.mark.parametrize("edit", ["check(order)", "order = floats(order)"])
def test_a_leaf_with_an_edit_of_its_own_does_not_take_the_blame_from_the_new_call(edit):
    finding = ranked(CALLER + FAST + MEAN.format("pass"), CALLER + SLOW + MEAN.format(edit))
    assert finding.where.startswith("rank ")


def test_an_edit_further_up_does_not_take_the_blame_either():
    finding = ranked(CALLER + FAST + MEAN.format("pass"), RUN.format("rows = list(rows)") + SLOW + MEAN.format("pass"))
    assert finding.where.startswith("rank ")


def test_comments_docstrings_annotations_and_layout_are_no_change():
    restyled = SLOW.replace("(rows):\n", '(rows: list) -> list:\n        """Ranks."""  # Ties too.\n', 1)
    finding = ranked(CALLER + SLOW + MEAN.format("pass"), CALLER + restyled + MEAN.format("pass"))
    assert (finding.source.status, finding.cause.blamed, finding.changes) == ("same", (), ("package:kit",))


def test_a_function_that_moved_to_another_file_is_compared_with_its_old_self():
    before = {"kit/core.py": CALLER + MEAN.format("pass"), "kit/ranks.py": FAST}
    finding = ranked(before, CALLER + SLOW + MEAN.format("pass"))
    assert (finding.where, finding.source.status) == ("rank (kit/core.py:9)", "changed")


@pytest.mark.parametrize("sampled", ["baseline", "candidate"])
def test_a_function_that_moved_has_not_grown_when_one_run_also_sampled_its_namesake(sampled):
    api = "def rank(rows):\n    return backend.rank(rows)\n"

    def side(name, version, files, home, costs):
        stacks = {("run#rank(", f"@{home}:rank#sort("): 2000, **costs}
        if name == sampled:
            stacks["run#rank(", "@kit/api.py:rank#backend"] = 10
        return release(version, {"kit/api.py": api, **files}, stacks)

    before = {"kit/core.py": CALLER, "kit/ranks.py": FAST}
    after = {"kit/core.py": RUN.format("check(rows)"), "kit/order.py": FAST.replace("sort(rows)", "sort(list(rows))")}
    baseline = side("baseline", "1.0", before, "kit/ranks.py", {})
    candidate = side("candidate", "1.1", after, "kit/order.py", {("run#check(",): 900})
    result = compared(baseline, candidate)
    (moved,) = (node for node in result.graph.nodes if node.name == "rank" and node.file != "kit/api.py")
    assert (moved.status, moved.baseline, moved.candidate) == ("matched", pytest.approx(2e-3), pytest.approx(2e-3))
    assert [finding.where for finding in result.findings] == ["run (kit/core.py:3)"]


@pytest.mark.parametrize(("kept", "known"), [(None, True), (["kit/other.py"], False)])
def test_a_function_runs_only_in_the_candidate_if_the_baselines_source_shows_so(kept, known):
    baseline = release("1.0", {"kit/core.py": CALLER, "kit/other.py": "x = 1"}, {}, kept=kept)
    finding = only_finding(baseline, release("1.1", CALLER + FAST, {("run#rank(", "rank#sort("): 2000}))
    assert (finding.where, finding.cause.kind == "new_function") == ("rank (kit/core.py:7)", known)


def test_having_no_samples_in_the_baseline_does_not_show_that_it_never_ran():
    candidate = scripted({**PLAIN, (MAIN, "train.py:smooth"): 400})
    assert only_finding(scripted(PLAIN), candidate).cause.kind == "hotspot"


def test_work_that_moved_into_a_new_helper_has_not_grown():
    before = "def run(rows):\n    return sort(rows)\n"
    after = "def run(rows):\n    return ordered(rows)\ndef ordered(rows):\n    return sort(rows)\n"
    baseline = release("1.0", before, {("run#sort(",): 2000})
    assert compared(baseline, release("1.1", after, {("run#ordered(", "ordered#sort("): 2000})).findings == ()


def test_a_changed_argument_outweighs_an_edit_to_the_loop_that_it_governs():
    source = """
        def run(rows):
            return each(rows, size={})
        def each(rows, size):
            for part in {}(rows, size):
                write(part)
    """
    stack = ("run#each(", "each#write(")
    baseline = release("1.0", source.format(1000, "parts"), {stack: 100})
    finding = only_finding(baseline, release("1.1", source.format(1, "slices"), {stack: 2000}))
    assert finding.where.startswith("run ") and facts(finding)["edit_keywords"] == "size"


def test_a_keyword_of_a_new_call_is_not_said_to_have_changed():
    source = "def run(rows):\n    return flat({})\n"
    baseline = release("1.0", source.format("rows"), {})
    finding = only_finding(baseline, release("1.1", source.format("rows.sum(axis=1)"), {("run#flat(",): 2000}))
    assert {"edit_written", "edit_keywords"} & {*facts(finding)} == {"edit_written"}


@pytest.mark.parametrize(("old_line", "blamed"), [("", "run"), ("    size = known(rows)\n", "count")])
def test_an_edit_to_a_function_that_the_baseline_may_never_call_gives_way_to_the_new_call(old_line, blamed):
    source = "def run(rows):\n{}    return rows\ndef count(rows):\n    return {}(rows)\n"
    candidate = release("1.1", source.format("    size = count(rows)\n", "walk"), {("run#count(", "count#walk("): 2000})
    finding = only_finding(release("1.0", source.format(old_line, "scan"), {}), candidate)
    assert (finding.source.function, finding.cause.certainty == "suspect") == (blamed, blamed == "count")


def test_an_unchanged_decorator_that_is_newly_put_on_is_named():
    source = """
    def checked(function):
        def wrapper(*args, **kwargs):
            inspect(function)
            return function(*args, **kwargs)
    """
    baseline = release("1.0", source + FAST, {("rank#sort(",): 500})
    costs = {("wrapper#inspect(",): 2000, ("wrapper#function(*", "rank#sort("): 500}
    finding = only_finding(baseline, release("1.1", source + "\n    @checked" + FAST, costs))
    assert finding.cause.subject == "checked.<locals>.wrapper"
    assert finding.seconds == pytest.approx(2000e-6)


def test_of_two_new_helpers_the_one_that_took_over_old_work_is_not_blamed():
    send = "def send(rows):\n    push(rows)\n"
    after = "def run(rows):\n    both(rows)\ndef both(rows):\n    start(rows)\n    poll(rows)\n"
    after += "def start(rows):\n    send(rows)\ndef poll(rows):\n    sleep(rows)\n"
    baseline = release("1.0", "def run(rows):\n    send(rows)\n" + send, {("run#send(", "send#push("): 1500})
    under = ("run#both(", "both#start(", "start#send(", "send#push("), ("run#both(", "both#poll(", "poll#sleep(")
    finding = only_finding(baseline, release("1.1", after + send, dict(zip(under, (1500, 2000), strict=True))))
    assert (finding.source.function, finding.seconds) == ("poll", pytest.approx(2000e-6))


def test_a_lost_shortcut_is_the_change():
    source = "def run(rows):\n{}    return convert(rows)\n"
    baseline = release("1.0", source.format("    if plain(rows):\n        return rows\n"), {})
    finding = only_finding(baseline, release("1.1", source.format(""), {("run#convert(",): 2000}))
    assert "edit_reached" in facts(finding)
    assert [line.text for line in finding.source.lines if line.kind == "removed"][-1] == "        return rows"


def test_a_method_that_is_gone_explains_the_calls_of_the_one_that_stands_in():
    source = "def run(rows):\n    return many(rows) if has(many) else one(rows)\ndef one(row):\n    return read(row)\n"
    many = "def many(rows):\n    return one(rows)\n"
    baseline = release("1.0", source + many, {("run#many(", "many#one(", "one#read("): 200}, {"one": 1})
    finding = only_finding(baseline, release("1.1", source, {("run#many(", "one#read("): 3000}, {"one": 32}))
    assert (finding.cause.kind, finding.changes[0]) == ("lost_function", "source:kit/core.py:many")
    assert (finding.source.status, finding.calls) == ("removed", Calls("one", 1, 32, "step"))
    assert finding.seconds == pytest.approx(2800e-6)


def test_with_no_counts_a_method_that_is_gone_is_a_suspect():
    source = "def run(rows):\n    return many(rows) if has(many) else one(rows)\ndef one(row):\n    return read(row)\n"
    baseline = release(
        "1.0", source + "def many(rows):\n    return one(rows)\n", {("run#many(", "many#one(", "one#read("): 200}
    )
    finding = only_finding(baseline, release("1.1", source, {("run#many(", "one#read("): 3000}))
    assert (finding.changes[0], finding.cause.certainty) == ("source:kit/core.py:many", "suspect")


def test_an_argument_that_slows_several_callees_is_one_finding():
    source = "def run(rows):\n    each(rows, size={})\ndef each(rows, size):\n    write(size)\n    cast(size)\n"
    source += "def write(size):\n    flush()\ndef cast(size):\n    convert()\n"
    stacks = ("run#each(", "each#write(", "write#flush("), ("run#each(", "each#cast(", "cast#convert(")
    baseline = release("1.0", source.format(1000), {stacks[0]: 100, stacks[1]: 10})
    finding = only_finding(baseline, release("1.1", source.format(1), dict.fromkeys(stacks, 2000)))
    assert (finding.cause.subject, finding.seconds) == ("run", pytest.approx(3890e-6))


@pytest.mark.parametrize(("calls", "blamed"), [(1, "mean"), (20, "run")])
def test_counts_tell_a_slower_function_from_one_that_is_called_more_often(calls, blamed):
    source = "def run(rows):\n    rows = {}(rows)\n    return mean(rows)\ndef mean(rows):\n    return {}(rows)\n"
    stack = ("run#mean(", "mean#(rows)")
    baseline = release("1.0", source.format("whole", "total"), {stack: 100}, {"run": 1, "mean": 1})
    candidate = release("1.1", source.format("split", "summed"), {stack: 2000}, {"run": 1, "mean": calls})
    finding = only_finding(baseline, candidate)
    assert finding.where.startswith(f"{blamed} ") and finding.calls == Calls(
        "mean" if calls > 1 else blamed, 1, calls, "step"
    )


def test_calls_that_come_less_often_than_every_step_are_not_reported():
    source, stack = CALLER + FAST, ("run#rank(", "rank#sort(")
    runs = (release("1.0", source, {stack: cost}, {"rank": calls}) for cost, calls in ((100, 0), (2000, 1)))
    assert only_finding(*runs).calls is None


def test_an_attribute_that_is_set_otherwise_is_a_lead():
    source = """
        class Table:
            def __init__(self, rows):
                self.seen = {}(rows)
            def run(self, row):
                return row in self.seen
    """
    runs = (
        release(version, source.format(kind), {("Table.run#in self",): cost})
        for version, kind, cost in (("1.0", "set", 50), ("1.1", "list", 2000))
    )
    finding = only_finding(*runs)
    assert (finding.cause.subject, finding.cause.certainty) == ("Table.run", "suspect")
    assert finding.changes[0] == "source:kit/core.py:Table.__init__"
    assert [line.text for line in finding.source.lines if line.kind == "added"] == ["    self.seen = list(rows)"]


def test_a_namesake_in_another_class_is_no_lead():
    source = "class Other:\n    seen = {}\ndef run(rows):\n    seen = rows\n    return sort(seen)\n"
    runs = (release(own, source.format(own), {("run#sort(",): cost}) for own, cost in (("1.0", 50), ("1.1", 2000)))
    assert only_finding(*runs).cause.blamed == ()


def test_of_functions_that_call_each_other_the_one_with_the_costly_line_is_blamed():
    source = """
        def call(layer):
            {}
            return dispatch(layer)
        def dispatch(layer):
            layer = {}(layer)
            return call(layer)
    """
    inner = ("call#dispatch(", "dispatch#call(")
    usual = {(*inner, *inner): 3000}
    baseline = release("1.0", source.format("pass", "first"), usual)
    candidate = release("1.1", source.format("mark(layer)", "second"), {**usual, (*inner, "call#mark("): 2500})
    assert only_finding(baseline, candidate).where == "call (kit/core.py:3)"


def test_a_trainer_with_some_edit_is_not_blamed_for_the_models_own_time():
    source = "def run(loss):\n    loss = loss / {}\n    loss.backward()\n"
    stack = ("run#backward", *BACKWARD)
    findings = compared(
        release("1.0", source.format(1), {stack: 1500}), release("1.1", source.format(2), {stack: 6000})
    )
    assert findings.findings and not any(finding.cause.blamed for finding in findings.findings)


@pytest.mark.parametrize(("costly", "named"), [("function(*", "rank"), ("copy(", "checked.<locals>.wrapper")])
def test_a_decorator_is_named_only_for_work_of_its_own(costly, named):
    source = """
    def checked(function):
        def wrapper(*args, **kwargs):
            {}
            return function(*args, **kwargs)
        return wrapper
    """
    stack = (f"wrapper#{costly}", *(["rank#sort("] if named == "rank" else []))
    baseline = release("1.0", source.format("pass") + FAST, {("wrapper#function(*", "rank#sort("): 100})
    candidate = release("1.1", source.format("args = copy(args)") + FAST, {stack: 2000})
    assert only_finding(baseline, candidate).cause.subject == named


def test_a_changes_cost_in_other_layers_is_one_finding_without_their_advice():
    after = "def run(rows):\n    for row in rows:\n        bar(row)\n"
    costs = {("run#bar(",): 900, ("run#bar(", "@tqdm/std.py:tqdm.__init__"): 1100}
    finding = only_finding(release("1.0", "def run(rows):\n    pass\n", {}), release("1.1", after, costs))
    assert (finding.seconds, finding.override, "disable" in finding.advice) == (pytest.approx(2000e-6), {}, False)


def test_two_changes_under_one_caller_are_two_findings():
    source = "def run(rows):\n    rows = {0}(rows)\n    left(rows)\n    right(rows)\n"
    source += "def left(rows):\n    {0}_left(rows)\ndef right(rows):\n    {0}_right(rows)\n"
    costs = {("run#left(", "left#_left("): 2000, ("run#right(", "right#_right("): 1500}
    result = compared(release("1.0", source.format("old"), {}), release("1.1", source.format("new"), costs))
    assert [finding.source.function for finding in result.findings] == ["left", "right"]


def test_the_jobs_own_function_is_known_to_have_changed_though_its_text_was_not_kept():
    scripts = [f"{SCRIPT}def smooth(rows):\n    return {call}(rows)\n" for call in ("last", "mean")]
    runs = (
        release("1.0", CALLER, {("train.py:smooth#return",): cost}, script=script)
        for script, cost in zip(scripts, (50, 2000), strict=True)
    )
    finding = only_finding(*runs)
    assert (finding.cause.kind, finding.where) == ("edit", "smooth (train.py:6)")
    assert (finding.source.status, finding.source.lines, "--source" in finding.evidence) == ("changed", (), True)


@pytest.mark.parametrize(
    ("versions", "slow", "advice"),
    [
        (("1.0", "1.1"), SLOW, "To avoid this cost for now, pin `py-kit==1.0`"),
        (("1.10", "1.9"), SLOW, "Use `py-kit==1.10`"),
        (("1.0", "1.1"), FAST, "To test"),
        (("1.0", "1.0"), FAST, ""),
    ],
)
def test_a_release_is_pinned_only_when_it_is_known_to_be_the_cause(versions, slow, advice):
    stack = ("run#rank(", "rank#mean(" if slow == SLOW else "rank#sort(")
    baseline = release(versions[0], CALLER + FAST, {("run#rank(", "rank#sort("): 100})
    finding = only_finding(baseline, release(versions[1], CALLER + slow, {stack: 2000}))
    assert finding.advice.startswith(advice) and bool(finding.advice) == bool(advice)


def test_damaged_source_is_only_unknown():
    baseline = release("1.0", CALLER + FAST, {})
    candidate = release("1.1", CALLER + SLOW + MEAN.format("pass"), {IN_MEAN: 2000})
    for text in (b"not packed", baseline.code.texts["kit/core.py"][:-9]):
        damaged = dataclasses.replace(baseline, code=dataclasses.replace(baseline.code, texts={"kit/core.py": text}))
        finding = only_finding(damaged, candidate)
        assert (finding.source, finding.seconds) == (None, pytest.approx(2000e-6))


@pytest.mark.parametrize("seed", range(8))
def test_in_a_chain_with_harmless_edits_all_along_the_new_costly_line_is_found(seed):
    rng = random.Random(seed)
    depth = rng.randint(3, 7)
    guilty = rng.randrange(depth - 1)

    def source(new):
        edits = [rng.choice(("pass", "log(level)", "rows = same(rows)")) if new else "pass" for _ in range(depth)]
        calls = [f"step{at + 1}(rows)" if new or at != guilty else "rows" for at in range(depth)]
        edits[guilty + 2 :] = [edit.replace("rows = same(rows)", "pass") for edit in edits[guilty + 2 :]]
        return "".join(f"def step{at}(rows):\n    {edits[at]}\n    return {calls[at]}\n" for at in range(depth))

    stack = tuple(f"step{at}#return" for at in range(depth))
    finding = only_finding(release("1.0", source(False), {}), release("1.1", source(True), {stack: 2000}))
    assert finding.source.function == f"step{guilty}"
