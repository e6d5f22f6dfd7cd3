"""A result as a notebook shows it: small and without scripts, so that it also shows on GitHub."""

import base64

from markupsafe import Markup

from tracediff.report import svg
from tracediff.report.templates import fill
from tracediff.report.wording import Result


def render(result: Result) -> str:
    """An HTML fragment with the waterfall and the findings."""
    picture = base64.b64encode(svg.render(result, notes=False).encode()).decode()
    return fill("notebook.html", result, picture=Markup(picture))
