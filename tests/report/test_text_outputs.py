"""The terminal summary, JSON, Markdown and SVG."""

import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from report.handmade import (
    HOSTILE,
    US,
    comparison,
    crowded,
    finding,
    module_tree,
    overview,
    path,
    source_diff,
    with_everything,
)
from tracediff.model.results import Difference, Gap, Graph, Precision, SourceDiff, SourceLine
from tracediff.model.run import Notice
from tracediff.report import html, markdown, modules, notebook, source, svg, tables, terminal, waterfall, wording
from tracediff.report import json as json_report
from tracediff.report.text import command_line

GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def plain_terminal(result, width=100):
    return terminal.render(result, width=width, colour=False)


TEXT_OUTPUTS = [plain_terminal, markdown.render, svg.render, notebook.render]


@pytest.mark.parametrize(
    ("candidate_us", "verdict", "headline"),
    [
        (1034, "slower", "The candidate is slower: 3.4% more time per step"),
        (3400, "slower", "The candidate is slower: 3.4\N{MULTIPLICATION SIGN} the time per step"),
        (250, "faster", "The candidate is faster: 75% less time per step"),
        (1010, "no_difference", "No measurable difference in time per step"),
    ],
)
def test_headline(candidate_us, verdict, headline):
    assert wording.headline(comparison([path(["f"], 0, "user", 1000, candidate_us)], verdict=verdict)) == headline


@pytest.mark.parametrize(("candidate_us", "amount"), [(2000, "2.0\N{MULTIPLICATION SIGN} the"), (500, "50% less")])
def test_a_doubling_that_may_be_the_machine_is_not_called_no_difference(candidate_us, amount):
    result = comparison([path(["f"], 0, "user", 1000, candidate_us)], verdict="undecided", layers=())
    assert wording.headline(result) == f"Undecided: the candidate took {amount} time per step, which may be the machine"


def test_a_verdict_with_no_interval_is_hedged():
    assert wording.headline(comparison(gap=Gap(600 * US, None, None))).startswith("The candidate looks slower")


@pytest.mark.parametrize("render", TEXT_OUTPUTS)
def test_a_layer_that_grew_inside_a_noisy_total_is_in_the_headline(render):
    text = render(comparison(verdict="undecided", findings=()))
    assert "which may be the machine, but hooks.callback grew by 450 µs per step" in " ".join(text.split())
    assert "Nothing in the candidate" not in text


@pytest.mark.parametrize("render", TEXT_OUTPUTS[:3])
def test_undecided_says_how_large_a_slowdown_it_may_have_missed(render):
    paths = [path(["f"], 0, "user", 1000, 1020)]
    result = comparison(paths, verdict="undecided", findings=(), layers=(), gap=Gap(20 * US, -200 * US, 250 * US))
    text = " ".join(re.sub("<[^>]*>", " ", render(result)).split())
    assert "Undecided: the noise could hide a slowdown" in text
    assert "A slowdown of up to 25% may have been missed." in text


def test_a_layer_that_barely_left_its_interval_needs_a_finding_to_reach_the_headline():
    result = comparison([path(["f"], 0, "hooks.callback", 1000, 1035)], verdict="no_difference")
    assert wording.headline(result).startswith("The total is within the noise, but hooks.callback grew")
    assert wording.headline(replace(result, findings=())) == "No measurable difference in time per step"


@pytest.mark.parametrize("render", TEXT_OUTPUTS)
def test_what_explains_the_verdict_comes_first_and_untested_is_said_once(render):
    text = render(comparison(findings=(finding(paid="once", seconds=9.0, title="Imports", in_gap=False), finding())))
    assert text.index("A callback runs") < text.index("Imports")
    assert text.count("untested") == 1


def test_an_incomplete_capture_is_the_first_caveat():
    result = comparison(warnings=(Notice("padding_estimate", "a"), Notice("drift", "b"), Notice("incomplete", "c")))
    assert [notice.id for notice in wording.caveats(result)] == ["incomplete", "drift", "padding_estimate"]


def test_two_runs_of_one_command_are_told_apart_by_their_files():
    result = comparison()
    result = replace(result, candidate=replace(result.baseline, name="runs/new.json"))
    origins = [side.origin for side in wording.sides(result)]
    assert origins == ["python train.py plain  # plain.json", "python train.py plain  # new.json"]


@pytest.mark.parametrize("render", TEXT_OUTPUTS)
def test_whole_runs_leave_no_cost_out(render):
    assert "not counted above" not in render(comparison(unit="run"))


def test_long_commands_are_cut_where_they_agree():
    result = comparison()
    first, second = (("python", *["--flag"] * 30, "--workers", count, *["--other"] * 30) for count in "04")
    result = replace(
        result, baseline=replace(result.baseline, command=first), candidate=replace(result.candidate, command=second)
    )
    assert "Baseline   … --workers 0 --other …\nCandidate  … --workers 4 --other …" in plain_terminal(result)


def test_a_certain_change_is_not_folded_away_behind_noise():
    result = comparison([path(["f"], 0, f"framework.p{n}", 100, 100 + 10 * n) for n in range(5, 17)])
    layers = (*(replace(layer, low=-1.0, high=1.0) for layer in result.layers[:-1]), result.layers[-1])
    assert waterfall.layer_rows(replace(result, layers=layers))[-2].label == "framework.p5"


@pytest.mark.parametrize("render", TEXT_OUTPUTS)
def test_every_output_gives_the_interval_the_state_of_findings_and_caveats(render):
    text = render(replace(with_everything(), warnings=(Notice("x", "The machine was busy."),)))
    for expected in ("+1.45 ms to +1.55 ms", "verified", "refuted", "untested", "The machine was busy."):
        assert expected in text


@pytest.mark.parametrize("render", TEXT_OUTPUTS)
def test_a_missing_interval_is_said(render):
    assert "(no interval)" in render(comparison(gap=Gap(600 * US, None, None)))


def test_no_difference_says_what_could_have_shown():
    text = plain_terminal(comparison(verdict="no_difference", findings=(), precision=Precision("", 0.12, 4)), 120)
    assert "A slowdown of 12% or more would usually have shown. About 4 more rounds" in text


def test_folded_layers_still_carry_the_waterfall_to_the_candidate():
    result = crowded(200)
    *_, folded, candidate = rows = waterfall.rows(result)
    assert (len(rows), folded.label) == (10, "5 other layers")
    assert folded.end == pytest.approx(candidate.end) == result.candidate.seconds_per_unit


def test_terminal_marks_noise_without_colour():
    lines = plain_terminal(comparison()).splitlines()
    assert "hooks.callback            0     450 µs     +450 µs    +420 µs to +480 µs  " + "█" * 24 in lines
    assert "compute.forward      400 µs     410 µs  ~ +10.0 µs  -20.0 µs to +40.0 µs  ░" in lines


@pytest.mark.parametrize("width", [40, 60, 80, 120])
@pytest.mark.parametrize("result", [with_everything(HOSTILE), overview(with_everything(HOSTILE))], ids=type)
def test_terminal_fits_and_passes_no_escape_on(result, width):
    text = plain_terminal(result, width)
    assert all(len(line) <= width and line.isprintable() for line in text.split("\n"))
    assert re.sub(r"\x1b\[[\d;]+m", "", terminal.render(result, width=width, colour=True)) == text


@pytest.mark.parametrize("render", [plain_terminal, markdown.render])
def test_the_source_the_release_the_module_and_the_saving_stand_with_the_answer(render):
    text = render(with_everything()).partition("<details>")[0]
    assert re.search(r"\+ +check\(row\) +(# )?◀ 440 µs", text) and re.search(r"- +return total\(rows\)\n", text)
    for expected in ("slowed down in 1.3", "worker 1.2 → worker", "saves 100 µs", "+400 µs", "1 → 5 visits", "2.50"):
        assert expected in text
    assert text.index("check(row)") < text.index("compute.forward")


def test_markdown_tells_faster_from_slower_and_shows_the_commands():
    shown = markdown.render(comparison()).partition("<details>")[0]
    bars = dict(re.findall(r"^\| `([\w.]+)` .* \| (\S+) \|$", shown, re.MULTILINE))
    assert set(bars["hooks.callback"]).isdisjoint(bars["user"])
    assert "`python train.py trainer`" in shown


def test_a_layer_with_no_stacks_has_its_bar_and_no_link():
    result = comparison()
    page = html.render(replace(result, paths=tuple(one for one in result.paths if one.layer != "user")))
    assert re.search(r'<div class="name">\s*<b title="user">', page)


def test_a_minor_findings_source_is_folded_away():
    minor = finding(seconds=20 * US, source=source_diff("minor"))
    result = comparison(findings=(finding(source=source_diff("major")), minor))
    assert "def major" in plain_terminal(result) and "def minor" not in plain_terminal(result)
    shown, _, folded = markdown.render(result).partition("<details>")
    assert "def major" in shown and "def minor" in folded


def test_a_module_or_a_function_within_its_noise_ranks_last():
    net, head, attention = module_tree()
    result = comparison(modules=(net, replace(head, delta=900 * US, low=-1.0, high=1.0), attention))
    assert [row.label for row in modules.glance(result)] == ["net", "attention"]
    nodes = tuple(replace(one, low=-1.0, high=1.0) if one.id == "audit" else one for one in result.graph.nodes)
    rows = tables.tables(replace(result, graph=Graph(nodes, ())), 99)["functions"]["rows"]
    assert rows[0][0][0] == "update_progress" and next(cells[0] for cells, noise in rows if noise) == "audit"


def test_json_of_a_comparison():
    document = json.loads(json_report.render(with_everything()))
    assert document["schema"] == "tracediff.comparison/1"
    assert document.keys() >= set(
        "schema unit baseline candidate work gap verdict precision layers findings graph operators differences "  # noqa: SIM905
        "warnings phases kernels modules savings bisect packages".split()
    )
    assert "paths" not in document and "paths" not in document["findings"][0].keys() | document["savings"][0].keys()
    assert document["findings"][1]["verified"].keys() == {"predicted", "measured", "low", "high", "share"}
    assert "verified" not in document["findings"][2]


def test_json_of_a_run_is_flat():
    document = json.loads(json_report.render(overview()))
    assert (document["schema"], document["steps"], document["operators"]) == ("tracediff.run/1", 100, {})
    assert document["operator_inputs"][0]["name"] == "aten::addmm"
    assert sum(document["layers"].values()) == pytest.approx(document["seconds_per_unit"])


def test_json_is_strict_ascii_and_loses_no_name():
    text = json_report.render(replace(with_everything(HOSTILE), gap=Gap(np.float64(0.5), float("nan"), float("inf"))))
    assert text.isascii() and "\x1b" not in text
    assert json.loads(text)["gap"] == {"delta": 0.5, "low": None, "high": None}
    assert json.loads(text)["findings"][0]["where"] == HOSTILE


def structure(body):
    """The elements that GitHub would make, other than text and code, and the text that it would search for links."""
    tokens = [
        inner for token in GITHUB.parse(body) for inner in (token.children if token.type == "inline" else [token])
    ]
    elements = [token.type for token in tokens if token.type not in ("text", "code_inline")]
    return elements, " ".join(token.content for token in tokens if token.type == "text")


def assert_inert(text):
    elements, prose = structure(markdown.render(with_everything(text)))
    assert elements == structure(markdown.render(with_everything("ordinary")))[0]
    assert not re.search(r"@|#\d|GH-\d|://|\$|[\x00-\x1f]", prose)


def test_markdown_keeps_names_inert():
    assert_inert(HOSTILE)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.sampled_from([*"`|\\*_ <>()[]!.-\n~&1", "@a", "#1", "<b>", "``"]), min_size=1).map("".join))
def test_markdown_keeps_any_punctuation_inert(text):
    assert_inert(text)


def test_markdown_shows_a_name_as_it_is():
    name = "a|b `c` @d #1 </e>"
    tokens = [inner for token in GITHUB.parse(markdown.render(with_everything(name))) for inner in token.children or []]
    assert {name, f"framework.{name}"} <= {token.content for token in tokens if token.type == "code_inline"}


def test_markdown_never_passes_githubs_limit():
    long = "`@ " * 50_000
    many = {
        "findings": (finding(title=long, evidence=long, advice=long, where="`" * 9000, experiment=long),) * 300,
        "warnings": tuple(Notice("x", f"{number} {long}") for number in range(300)),
        "differences": (Difference(long, long, long),) * 300,
    }
    body = markdown.render(replace(with_everything(long), **many))
    assert len(body) <= 60_000
    assert "lists all 300 findings" in body and "</details>" in body


def test_svg_bars_are_to_scale():
    root = ElementTree.fromstring(svg.render(comparison()))
    bars = [(float(bar.get("x")), float(bar.get("width"))) for bar in root.findall("{*}rect")[1:]]
    (left, baseline), (start, callback), *_, (_, candidate) = bars
    assert start == pytest.approx(left + baseline, abs=0.2)
    assert (callback / baseline, candidate / baseline) == pytest.approx((0.45, 1.6), abs=0.002)


def test_svg_keeps_names_inert():
    root = ElementTree.fromstring(svg.render(with_everything(HOSTILE)).encode())
    assert {element.tag.partition("}")[2] for element in root.iter()} == {"svg", "title", "rect", "text", "path", "g"}
    assert "</script><img" in "".join(root.itertext())


def test_notebook_keeps_names_inert():
    tags = set(re.findall(r"<(\w+)", notebook.render(with_everything(HOSTILE))))
    assert tags == {"div", "img", "p", "b", "br", "code", "pre"}
    assert 'onerror="' not in notebook.render(with_everything(HOSTILE))


@pytest.mark.parametrize("render", TEXT_OUTPUTS)
def test_a_result_with_no_time_at_all(render):
    empty = comparison([], verdict="no_difference", findings=(), gap=Gap(0.0, None, None))
    assert "No measurable difference" in render(empty)
    assert "This run takes 0 per step" in render(overview(empty))


def test_a_command_with_variables_and_home_folders_can_be_pasted_into_a_shell():
    words = ["PYTHONPATH=~/a b:~/c", "~/bin/python", "--name=x y", ""]
    assert command_line(words) == "PYTHONPATH=~/'a b':~/c ~/bin/python '--name=x y' ''"


def test_a_shape_is_one_span_of_code():
    result = comparison(findings=(finding(evidence="The weight is float32[16, 16, 3, 3], as before."),))
    assert "The weight is `float32[16, 16, 3, 3]`, as before." in markdown.render(result)


def test_a_diff_has_a_column_for_each_sides_line_numbers():
    lines = (SourceLine("same", "a", 7, 20), SourceLine("removed", "b", 8, None), SourceLine("added", "c", None, 21))
    shown = source.lines(SourceDiff("f", "f.py", "changed", lines))
    assert [line.gutter for line in shown] == ["   7   20  ", "   8      -", "       21 +"]
