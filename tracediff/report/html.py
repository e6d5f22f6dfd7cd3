"""The interactive report: one file that needs no network."""

import json
import re
from importlib.resources import files

from markupsafe import Markup
from plotly.offline import get_plotlyjs

from tracediff.report import markdown
from tracediff.report.charts import RANKS_SHOWN, Charts, focuses
from tracediff.report.json import plain
from tracediff.report.templates import fill
from tracediff.report.wording import Result

MAX_BYTES = 6_000_000
_SCRIPTS = ("page.js", "plots.js", "callgraph.js", "flame.js", "tables.js", "main.js")
_TRACE_MODULES = re.compile(r"\.register\(\[((?:[\w$]+\(\),){30,}[\w$]+\(\))\]\)")


def render(result: Result) -> str:
    """The page. Its charts and tables hold ever less detail until it fits `MAX_BYTES`."""
    assets = files("tracediff.report") / "assets"
    fixed = {
        "style": Markup((assets / "report.css").read_text("utf-8")),
        "script": Markup("\n".join((assets / name).read_text("utf-8") for name in _SCRIPTS)),
        "plotly": Markup(_plotly()),
        "focuses": focuses(result),
        "ranks_shown": RANKS_SHOWN,
    }
    charts, body = Charts(result), markdown.render(result)
    for detail in (1, 0.5, 0.2, 0.05, 0.01):
        data = _script_json({**charts.data(detail), "markdown": body})
        page = fill("report.html", result, data=data, listed=int(300 * detail), **fixed)
        if len(page.encode()) <= MAX_BYTES:
            break
    return page


def _plotly() -> str:
    """Plotly, starting only the chart types that the page draws: scatter, which is built in, and bar.

    Starting all of them (maps, WebGL) takes most of the page's opening time. A bundle that is laid out differently
    is left as it is, and only opens more slowly.
    """

    def only_bars(found: re.Match[str]) -> str:
        return f'.register([[{found[1].replace("()", "")}].find(load=>load().name==="bar")()])'

    return _TRACE_MODULES.sub(only_bars, get_plotlyjs(), count=1)


def _script_json(data: object) -> Markup:
    """JSON in which no name can end the script element, or open a comment that would hide its end."""
    return Markup(json.dumps(plain(data), separators=(",", ":"), ensure_ascii=False).replace("<", "\\u003c"))
