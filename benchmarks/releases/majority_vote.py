"""Give each item the label that most of its annotators chose."""

import numpy as np
from scipy import stats
from truth import Clock

generator = np.random.default_rng(0)
votes = [generator.integers(5, size=generator.integers(3, 12)) for _ in range(10_000)]

with Clock(None, None):
    labels = [stats.mode(own, keepdims=False).mode for own in votes]
print(np.bincount(labels))
