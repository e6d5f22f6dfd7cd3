"""Filling the templates in assets/. Whatever a template prints is made printable, then escaped."""

import functools
import re
from importlib.metadata import version

import jinja2
from markupsafe import Markup

from tracediff.model.results import Comparison
from tracediff.model.units import byte_size, duration
from tracediff.report import bisection, cards, charts, entries, modules, proof, source, text, waterfall, wording
from tracediff.report.wording import Result


def fill(template: str, result: Result, **values: object) -> str:
    """Render a template for `result`."""
    compared = isinstance(result, Comparison)
    shared = {"result": result, "compared": compared, "sides": wording.sides(result), "per": wording.per(result.unit)}
    return _environment().get_template(template).render(shared, **values)


def compile_all() -> None:
    """Have the pages' templates ready for `fill`."""
    for name in _environment().list_templates(["html"]):
        _environment().get_template(name)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tracediff.report", "assets"),
        autoescape=True,
        optimized=False,  # Each template runs once, so folding its constants costs more than it saves.
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: text.printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(wording=wording, waterfall=waterfall, version=version("tracediff-ml"))
    environment.globals.update(
        bisection=bisection, cards=cards, charts=charts, entries=entries, modules=modules, proof=proof, source=source
    )
    environment.filters.update(
        duration=duration, percent=text.percent, setting=text.setting, cut=text.printable, counted=text.counted
    )
    environment.filters.update(prose=_prose, breakable=_breakable, wrapping=_wrapping, byte_size=byte_size, part=_part)
    return environment


def _part(value: float, whole: float) -> str:
    """A length for a style sheet."""
    return f"{100 * value / (whole or 1):.2f}%"


def _breakable(name: str) -> Markup:
    """A name or path that wraps between its parts, and not in the middle of a word."""
    return Markup("<wbr>").join(re.split(r"(?<=[A-Za-z0-9][/_.])(?=\w{3})", text.printable(name)))


def _wrapping(code: str) -> Markup:
    """A line of source that may also wrap after a bracket or a dot."""
    return Markup("<wbr>").join(re.split(r"(?<=[(\[.=])(?=[A-Za-z_])", text.printable(code)))


def _prose(sentences: str) -> Markup:
    pieces = text.spans(text.printable(sentences))
    return Markup().join(
        Markup("<code>{}</code>").format(piece) if is_code else text.unbroken(piece, "\N{NO-BREAK SPACE}")
        for piece, is_code in pieces
    )
