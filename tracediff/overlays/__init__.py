"""Running a command under other versions of its packages, without changing its environment."""

from collections.abc import Callable, Mapping, Sequence

from tracediff.overlays.environment import Environment, interpreter_of
from tracediff.overlays.requirements import parse_requirements
from tracediff.overlays.store import Store


def with_releases(
    words: Sequence[str], variables: Mapping[str, str], releases: Sequence[str], say: Callable[[str], None]
) -> dict[str, str]:
    """`variables`, and those under which the command `words` imports `releases`, such as `datasets==3.2.0`."""
    own = Environment(interpreter_of(words, variables), tuple(variables.items()))
    return Store(own, say).providing(parse_requirements(releases)).variables()
