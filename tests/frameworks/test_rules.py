import pytest

from scripted import BACKWARD, CALL, DISPATCH, FETCH, FIT, FORWARD, MAIN, UPDATE, frame
from tracediff import TracediffError
from tracediff.frameworks import rules
from tracediff.profile.classify import canonical, classify


def layer_of(*stack, files=()):
    table = rules.load(files)
    frames = [canonical(frame(text), table) for text in (MAIN, *stack)]
    return classify(frames, [tuple(range(len(frames)))], table)[0].layer


@pytest.mark.parametrize(
    ("stack", "layer"),
    [
        (("@numpy/linalg.py:norm",), "user"),
        ((*FORWARD, "@numpy/linalg.py:norm"), "compute.forward"),
        ((*FIT, *UPDATE, "@pytorch_lightning/loops/closure.py:closure"), "framework.lightning"),
        ((*FIT, *UPDATE, "@pytorch_lightning/loops/closure.py:closure", *BACKWARD), "compute.backward"),
        (("@lightning/pytorch/trainer/call.py:_call_callback_hooks",), "hooks.dispatch"),
        ((*FIT, DISPATCH, "@pytorch_lightning/callbacks/progress/tqdm_progress.py:on_end"), "logging.progress_bar"),
        ((*FIT, DISPATCH, "train.py:Sampler.on_train_batch_end", *FORWARD), "hooks.callback"),
        ((*FETCH, "train.py:collate_pairs", "@torch/functional.py:stack"), "data.collate"),
        ((*FETCH, "train.py:Images.__getitem__", CALL, "train.py:Blur.forward"), "data.fetch"),
        (("@tqdm/std.py:tqdm.__iter__", *FETCH), "data.fetch"),
        ((*BACKWARD, "train.py:clip"), "hooks.tensor"),
        ((*BACKWARD, "@torch/autograd/function.py:apply", "train.py:Square.backward"), "compute.backward"),
        ((*FORWARD, "<garbage collection>"), "gc"),
        (("@transformers/trainer.py:Trainer.train",), "framework.transformers"),
        (("@transformers/pipelines/text_classification.py:postprocess",), "preprocess"),
        (("@datasets/fingerprint.py:wrapper", "@datasets/arrow_dataset.py:Dataset.map"), "preprocess.datasets"),
        (("@datasets/arrow_dataset.py:Dataset.__getitem__",), "data.datasets"),
        ((*FETCH, "@datasets/arrow_dataset.py:Dataset.__getitem__"), "data.fetch"),
        (("@datasets/arrow_dataset.py:Dataset.map", "@tokenizers/a.py:encode"), "preprocess.tokenizer"),
        (("@sklearn/pipeline.py:Pipeline.fit", "@sklearn/svm/_base.py:SVC.fit"), "compute.fit"),
        (("@fairseq/models/roberta/model.py:forward",), "compute.forward"),
        (("@mxnet/metric.py:update", "@mxnet/ndarray/ndarray.py:asnumpy"), "logging.metrics"),
        (("!importlib/_bootstrap.py:_load", "@torchmetrics/a.py:<module>", "@torchmetrics/b.py:f"), "user.imports"),
        (("!importlib/_bootstrap.py:_load", "train.py:<module>", *FORWARD), "compute.forward"),
        (("!runpy.py:_run_code", "@newkit/__main__.py:<module>"), "framework.newkit"),
        (("@newkit/loop.py:run",), "framework.newkit"),
        (("@newkit/loop.py:run", "train.py:on_batch", *FORWARD), "compute.forward"),
    ],
)
def test_the_innermost_frame_that_means_something_decides(stack, layer):
    assert layer_of(*stack) == layer


def test_own_rules_win(tmp_path):
    path = tmp_path / "rules.toml"
    path.write_text('[[rule]]\nfile = "newkit/report/*"\nlayer = "logging.logger"\n')
    assert layer_of(*FORWARD, "@newkit/report/csv.py:write", files=[path]) == "logging.logger"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[[rule]", "not valid"),
        ('[[rule]]\nlayer = "data"', "needs a `file` or a `function`"),
        ('[[rule]]\nfile = "a.py"\nlayer = "loging"', "'loging'"),
        ('[[rule]]\nfiles = "a.py"\nlayer = "data"', "files"),
        (None, "No such file"),
    ],
)
def test_bad_rules_name_the_file_and_the_cause(tmp_path, text, cause):
    path = tmp_path / "rules.toml"
    if text:
        path.write_text(text)
    with pytest.raises(TracediffError, match=r"rules\.toml") as raised:
        rules.load([path])
    assert cause in str(raised.value)
