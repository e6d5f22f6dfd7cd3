"""Count each day's distinct users in a log of clicks."""

import numpy as np
from truth import Clock

generator = np.random.default_rng(0)
days = [generator.integers(2_000_000, size=400_000) for _ in range(12)]

with Clock(None, None):
    counts = [len(np.unique(clicks)) for clicks in days]
print(max(counts))
