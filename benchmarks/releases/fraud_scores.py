"""Fit an isolation forest, and score a day's payments with it."""

import numpy as np
from sklearn.ensemble import IsolationForest
from truth import Clock

generator = np.random.default_rng(0)
history, payments = generator.normal(size=(5000, 20)), generator.normal(size=(120_000, 20))

with Clock(None, None):
    forest = IsolationForest(random_state=0).fit(history)
    flagged = forest.predict(payments) == -1
print(flagged.sum())
