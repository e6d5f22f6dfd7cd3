"""The interactive report: one file that needs no network."""

import base64
import functools
import gc
import gzip
from importlib.resources import files

import msgspec
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from tracediff.report import cards, markdown
from tracediff.report.charts import Charts
from tracediff.report.templates import compile_all, fill
from tracediff.report.wording import Result

MAX_BYTES = 6_000_000
_SCRIPTS = ("page.js", "steps.js", "callgraph.js", "flame.js", "calls.js", "tables.js", "links.js", "main.js")


def render(result: Result) -> str:
    """The page. Its charts and tables hold ever less detail until it fits `MAX_BYTES`."""
    # A large page makes millions of small objects that all stay. Looking for garbage among them took 40% of the time.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        return _render(result)
    finally:
        if was_collecting:
            gc.enable()


def prepare() -> None:
    """Do the part that is the same for every result, for a caller that has time to spare."""
    compile_all()
    _packed_plotly()


def _render(result: Result) -> str:
    assets = files("tracediff.report") / "assets"
    charts, body, titles = Charts(result), markdown.render(result), cards.titles(result)
    fixed = {
        "style": Markup((assets / "report.css").read_text("utf-8")),
        "script": Markup("\n".join((assets / name).read_text("utf-8") for name in _SCRIPTS)),
        "plotly": _packed_plotly() if "steps" in titles else "",
        "views": charts.views,
        "titles": titles,
    }
    details = [1, 0.5, 0.2, 0.05, 0.01]
    while details:
        detail = details.pop(0)
        data = _script_json({**charts.data(detail), "markdown": body})
        page = fill("report.html", result, data=data, listed=int(300 * detail), **fixed)
        if (excess := len(page.encode()) - MAX_BYTES) <= 0:
            break
        # The data shrinks about as the detail does, so some steps down are not worth a try.
        details = [less for less in details[:-1] if less <= detail * (1 - excess / len(data.encode()))] + details[-1:]
    return page


@functools.cache
def _packed_plotly() -> Markup:
    """Plotly as it is published, gzipped. The page unpacks it only when a reader opens the chart of steps."""
    return Markup(base64.b64encode(gzip.compress(get_plotlyjs().encode(), compresslevel=1, mtime=0)).decode())


def _script_json(data: object) -> Markup:
    """JSON in which no name can end the script element, or open a comment that would hide its end."""
    return Markup(msgspec.json.encode(data, enc_hook=lambda scalar: scalar.item()).decode().replace("<", "\\u003c"))
