"""Search at random for the weights of an ensemble of many models."""

import numpy as np
import optuna
from truth import Clock

optuna.logging.set_verbosity(optuna.logging.WARNING)
generator = np.random.default_rng(0)
target = generator.normal(size=5000)
predictions = target + generator.normal(size=(80, 5000))


def objective(trial):
    weights = np.array([trial.suggest_float(f"weight_{index}", 0, 1) for index in range(len(predictions))])
    return np.mean((weights @ predictions / weights.sum() - target) ** 2)


study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
with Clock(None, None):
    study.optimize(objective, n_trials=40)
print(study.best_value)
