"""The Markdown's graph, under Mermaid's own parser and renderer."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import Error

from report.handmade import HOSTILE, comparison, finding, overview, path, with_everything
from report.recorded import pair
from tracediff.report import markdown

MERMAID = Path(__file__).parent / "node_modules/mermaid/dist/mermaid.min.js"
pytestmark = pytest.mark.skipif(
    not MERMAID.exists(), reason="run `npm install --prefix tests/report --no-package-lock`"
)

LABELS = """async (source) => {
  await mermaid.parse(source);
  document.body.innerHTML = (await mermaid.render("graph", source)).svg;
  return [...document.querySelectorAll(".node .nodeLabel")].map((label) => label.textContent.split(" · ")[0]);
}"""


@pytest.fixture(scope="module")
def page(browser):
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.add_script_tag(path=MERMAID)
        yield page


def drawn(page, result):
    body = result if isinstance(result, str) else markdown.render(result)
    source, *_ = re.findall(r"^```mermaid\n(.*?)\n```$", body, re.DOTALL | re.MULTILINE)
    return page.evaluate(LABELS, source)


def test_the_graph_leads_to_the_finding(page):
    assert drawn(page, comparison()) == ["main", "5 inserted wrappers, down to on_batch_end", "audit"]
    assert drawn(page, overview()) == ["main", "5 nested calls, down to on_batch_end", "audit"]


@pytest.mark.parametrize(
    ("name", "function"), [("lightning", "Trainer.fit"), ("padding", "forward"), ("workers", "Iter")]
)
def test_real_graphs_are_drawn(page, name, function):
    labels = drawn(page, pair(name).to_markdown())
    assert labels[0].endswith(" <module>") and any(function in label for label in labels) and len(labels) <= 12


@pytest.mark.parametrize(
    "name", ["<lambda>", "__init__", "end", 'a"]; click n0 --> b', "`**x**` #35; &lt; $$x$$ fa:fa-car", "1. größe %%"]
)
def test_a_name_is_drawn_as_it_is(page, name):
    paths = (path(["main", name], 1, "user", 1, 500),)
    result = comparison(paths, findings=(finding(layer="user", node=name, paths=paths),))
    assert drawn(page, result) == ["main", name]


def test_hostile_names_parse(page):
    assert drawn(page, with_everything(HOSTILE))[1].startswith("</script><img")


def test_the_parser_does_refuse_a_broken_graph(page):
    with pytest.raises(Error, match="Parse error"):
        page.evaluate(LABELS, 'flowchart TD\n  n0["a"]"]')


def test_no_graph_is_drawn_of_noise():
    assert "mermaid" not in markdown.render(comparison(verdict="no_difference", findings=()))
