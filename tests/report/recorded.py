"""Real captures, and the pairs that they make."""

import functools
from pathlib import Path

import tracediff

FIXTURES = Path(__file__).parents[2] / "fixtures"
FOLDER = FIXTURES / "captures"
PAIRS = {
    "lightning": ("autoencoder_plain", "autoencoder_lightning"),
    "padding": ("classifier_batched", "classifier_max_length"),
    "workers": ("loader_persistent", "loader_restart"),
    "no_difference": ("autoencoder_plain", "autoencoder_plain_2000"),
    "straggler": ("ranks_even", "ranks_straggler"),
    "pipeline": ("pipeline_4_10_3", "pipeline_4_11_3"),
    "gluon": ("mxnet_by_hand", "mxnet_gluon"),
    "roberta": ("roberta_fairseq", "roberta_padded"),
    "dataloader": ("ffcv", "ffcv_dataloader"),
    "ffcv_lightning": ("ffcv", "ffcv_lightning"),
    "device": ("plain", "hook_item"),
}


@functools.cache
def run(name):
    (file,) = FIXTURES.rglob(f"{name}.json.gz")
    return tracediff.load(file)


@functools.cache
def pair(name):
    return tracediff.compare(*map(run, PAIRS[name]))
