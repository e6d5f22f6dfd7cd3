"""The versions that lie between two environments: the good one, with some packages as the bad one has them."""

import functools
from collections.abc import Callable, Collection, Sequence

from packaging.utils import canonicalize_name

from tracediff.experiments.bisect.bench import Bench
from tracediff.experiments.bisect.search import CannotRunError, Purpose, Rise
from tracediff.experiments.bisect.subject import Setup, Version
from tracediff.experiments.bisect.suspects import Suspect, rank
from tracediff.experiments.bisect.swaps import Swapped, SwapSearch
from tracediff.overlays.store import Store

INTERPRETER = "(interpreter)"
"""Stands among the packages for all that cannot be swapped: Python itself, and editable installs."""
_NAMED = 3


class Mixtures:
    """`measured_as` is the purpose for which `bench` measures the two against each other, or already has."""

    def __init__(
        self, good: Version, bad: Version, bench: Bench, measured_as: Purpose, say: Callable[[str], None]
    ) -> None:
        self._good, self._bad, self._bench, self._measured_as, self._say = good, bad, bench, measured_as, say
        self._before, self._after = good.setup.environment.inventory, bad.setup.environment.inventory
        old, new = self._before.packages, self._after.packages
        differ = {name for name in old.keys() | new.keys() if old.get(name) != new.get(name)}
        self._editable = sorted(name for has in (old, new) for name in differ & has.keys() if has[name].editable)
        self.changed: Swapped = frozenset(differ.difference(self._editable))
        if good.setup.environment.python != bad.setup.environment.python or self._editable:
            self.changed |= {INTERPRETER}
        self._order: Sequence[str] = sorted(self.changed)
        self._versions: dict[Swapped, Version] = {self.changed: bad, frozenset(): good}

    def search(self) -> SwapSearch:
        """It has measured the ends."""

        def watch(left: Sequence[Swapped]) -> None:
            names = self.ordered(left[-1] - left[0])
            self._say(f"{len(names)} suspects left, likeliest first: {', '.join(names)}.")

        return SwapSearch(self.changed, self._suspects, self._judge, watch)

    def version(self, swapped: Swapped) -> Version:
        """The good environment, with `swapped` from the bad one."""
        if swapped not in self._versions:
            names = self.ordered(swapped)
            label = " ".join(f"+{name}" for name in names)
            if len(names) > _NAMED:
                label = f"+{names[0]} +{len(names) - 2} more +{names[-1]}"
            key = " ".join((self._good.key, self._bad.key, *sorted(swapped)))
            self._versions[swapped] = Version(key, label, functools.partial(self._prepare, swapped))
        return self._versions[swapped]

    def ordered(self, names: Collection[str]) -> list[str]:
        """Likeliest first."""
        return [name for name in self._order if name in names]

    def change(self, name: str) -> str:
        """As `name old -> new`."""
        if name == INTERPRETER:
            editable = f", or the editable {', '.join(dict.fromkeys(self._editable))}" if self._editable else ""
            old, new = self._before.python_version, self._after.python_version
            if old == new:
                return f"another build of Python or of a package, or files that no package owns{editable}"
            return f"Python {old} -> {new}{editable}"
        old, new = (
            has.packages[name].version if name in has.packages else "absent" for has in (self._before, self._after)
        )
        return f"{name} {old} -> {new}"

    def _judge(self, before: Swapped, after: Swapped, purpose: Purpose, enough: Callable[[Rise], bool]) -> Rise:
        pair = self.version(before), self.version(after)
        try:
            return self._bench(*pair, self._measured_as if purpose == "ends" else purpose, enough)
        except CannotRunError as error:
            raise CannotRunError(before if error.version == pair[0] else after, error.reason, error.details) from error

    def _suspects(self) -> dict[str, float]:
        suspects = {}
        for name in self.changed - {INTERPRETER}:
            modules = [has.packages[name].modules for has in (self._before, self._after) if name in has.packages]
            needs = self._after.needs(name) if name in self._after.packages else []
            refused = {canonicalize_name(need.name) for need in needs if not self._before.has(need)}
            suspects[name] = Suspect(frozenset().union(*modules), self.changed & refused)
        ends = self._bench.explain(self._good, self._bad, self._measured_as)
        weights = rank(suspects, ends, self._bench.imports(self._good) | self._bench.imports(self._bad))
        if INTERPRETER in self.changed:
            same = self._before.python_version == self._after.python_version and not self._editable
            weights[INTERPRETER] = min(weights.values(), default=1.0) / 2 if same else 1.0
        self._order = list(weights)
        return weights

    def _prepare(self, swapped: Swapped) -> Setup:
        base, other, names = self._good.setup, self._after, swapped
        if INTERPRETER in swapped:
            base, other, names = self._bad.setup, self._before, self.changed - swapped
        return Setup(base.words, Store(base.environment, self._say).swapping(other, sorted(names)))
