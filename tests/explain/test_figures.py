"""Every finding is held to its figures, on real captures and on runs drawn at random."""

import runpy
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scripted import DISPATCH, FETCH, FIT, MAIN, PLAIN, compared, scripted
from tracediff import engine
from tracediff.profile.sides import load_side

ROOT = Path(__file__).parents[2]
figure_faults = runpy.run_path(str(ROOT / "benchmarks/figures.py"))["figure_faults"]
STACKS = [
    *PLAIN,
    (MAIN, "train.py:smooth"),
    (MAIN, "train.py:smooth", "train.py:mean"),
    (MAIN, "train.py:wrapped", "train.py:smooth"),
    (MAIN, "train.py:smooth", "<garbage collection>"),
    (MAIN, "@tqdm/std.py:tqdm.update"),
    (MAIN, *FETCH, "train.py:Images.__getitem__"),
    (MAIN, *FIT),
    (MAIN, *FIT, DISPATCH, "train.py:Audit.on_train_batch_end"),
]
SETTINGS = {"torch.num_threads": (2, 4), "model.dtype": ("float32", "float64"), "torch.anomaly_mode": (False, True)}
RUNS = st.builds(
    lambda costs, rows, chosen: scripted({**PLAIN, **costs}, steps=640 // rows, rows=rows, settings=chosen),
    st.dictionaries(st.sampled_from(STACKS), st.sampled_from((50, 400, 3000))),
    st.sampled_from((16, 16, 4)),
    st.fixed_dictionaries({key: st.sampled_from(values) for key, values in SETTINGS.items()}),
)


@settings(max_examples=80)
@given(RUNS, RUNS)
def test_runs_drawn_at_random(baseline, candidate):
    assert list(figure_faults(compared(baseline, candidate))) == []


@pytest.mark.parametrize(
    "pair",
    [
        ("captures/autoencoder_plain", "captures/autoencoder_lightning"),
        ("captures/classifier_batched", "captures/classifier_max_length"),
        ("captures/loader_persistent", "captures/loader_restart"),
        ("captures/ranks_even", "captures/ranks_straggler"),
        ("legacy/pipeline_4_10_3", "legacy/pipeline_4_11_3"),
        ("libraries/agent_usual", "libraries/agent_longer_test"),
        ("libraries/jitted_usual", "libraries/jitted_ragged"),
        ("libraries/tables_usual", "libraries/tables_row_by_row"),
    ],
    ids=lambda pair: pair[1],
)
def test_real_captures(pair):
    result = engine.compare(*(load_side(ROOT / f"fixtures/{name}.json.gz") for name in pair))
    assert result.findings and list(figure_faults(result)) == []
