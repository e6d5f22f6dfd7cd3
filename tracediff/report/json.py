"""The result as JSON. Fields may be added, and are never renamed or removed."""

import json
from collections.abc import Iterable
from typing import Any

import msgspec

from tracediff.model.results import Comparison, Finding, Overview

COMPARISON_SCHEMA = "tracediff.comparison/1"
RUN_SCHEMA = "tracediff.run/1"
_STACKS = ("paths", "behind", "functions")


def render(result: Comparison | Overview) -> str:
    """One JSON document, in ASCII, so that no name from a trace can act on the terminal that shows it."""
    return json.dumps(document(result), indent=2, allow_nan=False) + "\n"


def document(result: Comparison | Overview) -> dict[str, Any]:
    """The JSON's content as plain Python values."""
    fields = {name: value for name, value in vars(result).items() if name != "paths"}
    fields["findings"] = findings(result.findings)
    if isinstance(result, Overview):
        # The run has `operators` of its own: totals by name.
        fields["operator_inputs"] = fields.pop("operators")
        content = dict(plain({"schema": RUN_SCHEMA, **vars(fields.pop("run")), **fields}))
    else:
        content = dict(plain({"schema": COMPARISON_SCHEMA, **fields, "savings": findings(result.savings)}))
    for finding in (*content["findings"], *content.get("savings", ())):
        if finding["verified"] is None:
            del finding["verified"]
    return content


def findings(found: Iterable[Finding]) -> list[dict[str, Any]]:
    """Without their stacks, which are for drawing."""
    return [{name: value for name, value in vars(one).items() if name not in _STACKS} for one in found]


def plain(value: object) -> Any:
    """`value` as dictionaries, lists and scalars, with None for what is not finite."""
    builtins = msgspec.to_builtins(value, enc_hook=lambda scalar: scalar.item())
    return json.loads(json.dumps(builtins), parse_constant=lambda _: None)
