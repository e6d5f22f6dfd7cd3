"""Answer requests one at a time with a random forest that uses two threads."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from truth import Clock

generator = np.random.default_rng(0)
features = generator.normal(size=(500, 10))
forest = RandomForestClassifier(10, n_jobs=2, random_state=0).fit(features, features[:, 0] > 0)

with Clock(None, None):
    answers = [forest.predict(request[None])[0] for request in generator.normal(size=(200, 10))]
print(sum(answers))
