"""The variables that a command sets in front of itself, as in `OMP_NUM_THREADS=1 python train.py`."""

import itertools
import re
from collections.abc import Sequence

_ASSIGNMENT = re.compile(r"\s*[A-Za-z_][A-Za-z0-9_]*=")


def split_variables(words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Those variables' values by their names, and the other words."""
    front = [word.lstrip().partition("=") for word in itertools.takewhile(_ASSIGNMENT.match, words)]
    return {name: value for name, _, value in front}, list(words[len(front) :])
