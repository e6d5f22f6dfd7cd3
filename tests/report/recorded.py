"""Real captures, and the pairs that they make."""

import functools
from pathlib import Path

import tracediff

FOLDER = Path(__file__).parents[2] / "fixtures/captures"
PAIRS = {
    "lightning": ("autoencoder_plain", "autoencoder_lightning"),
    "padding": ("classifier_batched", "classifier_max_length"),
    "workers": ("loader_persistent", "loader_restart"),
    "no_difference": ("autoencoder_plain", "autoencoder_plain_2000"),
    "straggler": ("ranks_even", "ranks_straggler"),
}


@functools.cache
def run(name):
    return tracediff.load(FOLDER / f"{name}.json.gz")


@functools.cache
def pair(name):
    return tracediff.compare(*map(run, PAIRS[name]))
