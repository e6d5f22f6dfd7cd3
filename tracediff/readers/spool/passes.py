"""The forward passes of a training run that belong to no step: validation, rollouts, generation."""

import numpy as np
import numpy.typing as npt

from tracediff.model.run import Column, Passes, column
from tracediff_collectors import segments as layout

SILENCE_NS = 1_000_000_000
"""A longer pause with no probed call separates the loop from what comes before and after it."""
_LONG_PAUSE = 10
"""Times the usual pause between two passes, which is long itself where an agent waits for a slow environment."""
_Mask = npt.NDArray[np.bool_]


def find_passes(table: dict[str, Column], end_ns: int) -> Passes:
    """Stretches of like passes in these segments. Each includes what the job does between two of its passes."""
    flags, forwards, backwards = table["flags"], table["forwards"], table["backwards"]
    apart = _apart_from_steps(table)
    # In a very long run, one row may hold both kinds. Its passes are then counted, and their time stays with the steps.
    mixed = np.minimum(table["detached"], forwards - backwards).clip(0) * (backwards > 0) * (table["fetches"] == 0)
    chosen = np.flatnonzero(apart | (mixed > 0))
    if not len(chosen):
        return Passes()
    start_ns, stop_ns = table["start_ns"].copy(), np.where(apart, table["end_ns"], table["start_ns"])
    # Starting a loader's workers, and stopping them, are costs of the passes that it feeds.
    idle = (forwards == 0) & (backwards == 0)
    opened = np.flatnonzero(apart[1:] & idle[:-1] & (flags[:-1] & layout.EPOCH_START != 0))
    closed = np.flatnonzero(
        apart[:-1] & idle[1:] & (flags[1:] & (layout.EXHAUSTED | layout.EPOCH_START) == layout.EXHAUSTED)
    )
    start_ns[opened + 1], stop_ns[closed] = table["start_ns"][opened], table["end_ns"][closed + 1]

    start_ns, stop_ns, count = start_ns[chosen], stop_ns[chosen], np.where(apart, forwards, mixed)[chosen]
    evaluating = ((table["evaluations"] > 0) & (table["fetches"] > 0))[chosen]
    size = table["forward_rows"][chosen] // forwards[chosen]
    pause_ns = start_ns[1:] - stop_ns[:-1]
    goes_on = (np.diff(chosen) == 1) & apart[chosen[1:]] & apart[chosen[:-1]]
    goes_on &= pause_ns <= max(SILENCE_NS, _LONG_PAUSE * np.median(pause_ns[goes_on]) if goes_on.any() else 0)
    stop_ns[:-1] = np.where(goes_on, start_ns[1:], np.minimum(stop_ns[:-1], start_ns[1:]))
    firsts = np.flatnonzero(np.append(True, ~goes_on | (np.diff(size) != 0) | np.diff(evaluating)))
    lasts = np.append(firsts[1:], len(chosen)) - 1
    bounds_ns = start_ns[firsts].clip(max=end_ns), stop_ns[lasts].clip(max=end_ns)
    return Passes(*bounds_ns, np.add.reduceat(count, firsts), column(evaluating[firsts]))


def _apart_from_steps(table: dict[str, Column]) -> _Mask:
    """A pass with no backward pass of its own may lead to the next one, as those of a recurrent cell do."""
    forwards, trained = table["forwards"], np.flatnonzero(table["backwards"])
    here = np.arange(len(forwards))
    following = trained[np.searchsorted(trained, here).clip(max=len(trained) - 1)]
    fetches = np.cumsum(table["fetches"])
    fetching = np.cumsum(table["flags"] & layout.FETCHING != 0)
    same_batch = fetching == fetching[following]
    # Whatever is done with a fetched batch ahead of its backward pass is that step's, bar generating from it.
    fed = same_batch & (fetches > np.append(0, fetches)[np.searchsorted(fetching, fetching)])
    fed &= np.bincount(fetching, table["fed_forwards"])[fetching] <= 1
    previous = np.append(-1, trained)[np.searchsorted(trained, here)]
    fed &= (previous < 0) | (fetching[previous] != fetching) | (following - previous <= layout.MOST_PASSES)
    size = table["forward_rows"] // forwards.clip(1)
    evaluating = table["evaluations"] > 0
    unlike = (table["detached"] > 0) | (evaluating & ~evaluating[following]) | (size != size[following])
    leads = (here < following) & (fed | (same_batch & ~unlike))
    return np.asarray((forwards > 0) & (table["backwards"] == 0) & ~leads)
