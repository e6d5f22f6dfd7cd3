"""The numbers that intervals rest on, each with its reason. benchmarks/README.md says how they were checked."""

PRIOR_DEVIATION = 0.15
"""Of the log ratio of two identical runs on a shared machine, when nothing in them measures it."""
DISTANT_DEVIATION = 0.25
BACK_TO_BACK_SECONDS, DISTANT_SECONDS = 15, 60
"""The same for two runs that did not follow each other at once. It rises to this as the time between them does."""
MOST_DRIFT = 2.5
"""Beyond this and the time spent waiting for a core, slower operators are the program's doing, as with denormals."""
FIXED_DEVIATION_SECONDS = 0.01
"""Of any run's time, however short: a hiccup of the scheduler, or a collection that falls just outside the imports."""
PRIOR_FREEDOM = 2
"""What is known of shared machines counts for this many observations."""
ENOUGH_FREEDOM = 3
"""From here on, observations are left to speak for themselves. Student's t is 12.7 for one, and 3.2 for three."""
RESIDUAL_DEVIATION = 0.05
"""Of the log ratio of other work, once the control's has been taken out."""
UNEVENNESS = 0.2
"""The part of a drift that other work may not share: a neighbour slows Python and matrix products unequally."""

POWER = 0.8
"""A slowdown "would usually have shown" if it does this often."""
PICKED_CONFIDENCE = 0.99
"""For a difference that was picked from among several."""
PLAIN_Z = 3.0
"""Findings are picked from many functions, so they need more than the 1.96 of a single test."""
PLAIN_DRIFT_Z = 2.2
"""Drift is one draw for the whole run, and not one for each function."""
NO_DRIFT_CONFIDENCE = 0.8
"""That none of the control's change was the machine is the far end of the possibilities, so its tails count less."""
UNSHARED_NOISE = 0.25
"""The part of the variance between blocks of steps that the control does not share, such as stalls in one layer."""
VERDICT_WITHOUT_INTERVAL = 0.05
"""With no estimate of noise, a gap of this share of the baseline gets a verdict."""

NO_DIFFERENCE_WITHIN = 0.1
"""An interval that holds zero shows no difference if it lies within this share of the baseline, and else nothing."""

ONCE_RATIO = 1.4
ONCE_SLACK_SECONDS = 0.25
"""A cost that is measured once depends on what the disk and the allocator have ready. Within this ratio and this many
seconds more, it may be the same cost."""

SURE_RATIO = 2
"""The slowest of many identical runs on a shared machine took about this many times as long as the fastest."""
NOTABLE_DRIFT = 1.15
"""A control that moved by this ratio is worth telling the reader."""
BUSY_SHARE = 0.15
"""The share of its time that a loop on a busy machine waits for a core, or that a busy thread takes of one."""

LUCK_DEVIATION = 0.01
"""Of the log ratio of two identical runs that took very many turns. Each process has its own layout in memory."""
LUCK_FREEDOM = 4
"""What is known of pairs that take turns counts for this many observations."""
SHARE_DEVIATION = 0.05
"""The same luck, for one function beside the rest of its run."""
WINDOW_DEVIATION = 0.12
"""The few steps of one operator window divide a model's time about as well as 70 samples would, which is this."""
