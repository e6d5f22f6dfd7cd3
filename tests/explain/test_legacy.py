"""Captures of old libraries under Python 3.8, whose causes are known. fixtures/README.md says what each ran."""

from pathlib import Path

import pytest

import tracediff

FOLDER = Path(__file__).parents[2] / "fixtures/legacy"


def compared(*names):
    return tracediff.compare(*(FOLDER / f"{name}.json.gz" for name in names))


@pytest.mark.parametrize(
    ("pair", "unit", "largest", "findings"),
    [
        (("pipeline_4_10_3", "pipeline_4_11_3"), "sample", "compute.forward", ["batching", "worker_startup"]),
        (("mxnet_by_hand", "mxnet_gluon"), "step", "compute.forward", ["hotspot", "metrics"]),
        (("roberta_fairseq", "roberta_padded"), "step", "padding", ["padding"]),
        (("ffcv", "ffcv_dataloader"), "step", "data.fetch", ["slow_dataset"]),
        # Lightning runs small operators of its own, and turns on a cuDNN flag. Neither slows the model.
        (("ffcv", "ffcv_lightning"), "step", "framework.lightning", ["fixed_overhead", "progress_bar"]),
    ],
)
def test_the_known_causes_are_named_and_no_others(pair, unit, largest, findings):
    result = compared(*pair)
    assert (result.verdict, result.unit) == ("slower", unit)
    assert max(result.layers(), key=lambda layer: layer["delta"])["id"] == largest
    assert [finding["id"] for finding in result.findings() if finding["paid"] != "once"] == findings
    assert sum(layer["delta"] for layer in result.layers()) == pytest.approx(result.gap)


def test_the_pipeline_regression_comes_with_its_version_and_both_remedies():
    result = compared("pipeline_4_10_3", "pipeline_4_11_3")
    assert {"key": "version.transformers", "baseline": "4.10.3", "candidate": "4.11.3"} in result.differences()
    batching, workers = result.findings()
    # A pipeline of this release raises TypeError on `batch_size=`.
    assert "batches of 48" in batching["advice"] and "batch_size" not in batching["advice"]
    assert "`num_workers=0`" in workers["advice"]
    assert "80 processes" in workers["evidence"]
