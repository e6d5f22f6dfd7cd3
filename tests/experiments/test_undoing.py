"""Each way of undoing a change, in a real job that asks for the opposite."""

import json
import sys

from tracediff.capture.launch import capture
from tracediff_collectors.options import Options

LIGHTNING = """
import pytorch_lightning as pl, torch, torchmetrics
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.total, self.passes = torch.nn.Linear(2, 1), torchmetrics.SumMetric(), 0

    def forward(self, batch):
        self.passes += 1
        return self.layer(batch).sin().sum()

    def training_step(self, batch):
        self.log('total', self.total(1.0))
        return checkpoint(self, batch, use_reentrant=False)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

def check_threads(worker):
    assert torch.get_num_threads() == 1

torch.set_num_threads(5)
torch.backends.cudnn.benchmark = True
loader = DataLoader(torch.rand(8, 2), 2, num_workers=1, multiprocessing_context="spawn", worker_init_fn=check_threads)
callbacks = [pl.callbacks.TQDMProgressBar(), pl.callbacks.Timer()]
trainer = pl.Trainer(
    max_epochs=3, accelerator="cpu", callbacks=callbacks, log_every_n_steps=1, detect_anomaly=True,
    logger=pl.loggers.CSVLogger('.'), enable_checkpointing=False, enable_model_summary=False,
)
trainer.fit(model := Model(), loader)
seen = {"passes": model.passes, "total": float(model.total.sum_value), "other": DataLoader([1], 7).batch_size}
"""
TRANSFORMERS = """
import pathlib, tqdm.auto, transformers
from torch.utils.data import DataLoader

pathlib.Path("vocab.txt").write_text("[PAD]\\n[UNK]\\n[CLS]\\n[SEP]\\n[MASK]\\nword")
pathlib.Path("config.json").write_text('{"model_type": "bert"}')
tokenizer = transformers.BertTokenizerFast.from_pretrained(".")
config = transformers.BertConfig(
    vocab_size=8, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8
)
model = transformers.BertForSequenceClassification(config).eval()
labels = transformers.TextClassificationPipeline(model=model, tokenizer=tokenizer, device="cpu")(["word"] * 12)
arguments = transformers.TrainingArguments("out", logging_steps=1, report_to=[])
loader = DataLoader([1, 2], num_workers=2, persistent_workers=True, prefetch_factor=4)
texts = ["word", "word word word"]
seen = {
    "labels": len(labels),
    "padded": [len(row) for row in tokenizer(texts, padding="max_length", max_length=32)["input_ids"]],
    "unpadded": [len(row) for row in tokenizer(texts)["input_ids"]],
    "attention": model.config._attn_implementation,
    "callbacks": [type(one).__name__ for one in transformers.Trainer(model, arguments).callback_handler.callbacks],
    "arguments": arguments.logging_steps,
    "bar": tqdm.auto.tqdm(range(3), disable=False).disable,
    "loader": [loader.num_workers, [int(item) for item in loader]],
}
"""
SCRIPT = """
import inspect, multiprocessing, os, sys
import helper

def answer():
    return "{}"

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        answers = [answer(), pool.apply(answer), helper.answer(), inspect.getsource(helper.answer).split()[-1]]
    seen = [answers, os.path.basename(__file__), sys.argv, sys.path[0] == os.getcwd(), __spec__, helper.__file__]
    import json
    json.dump(seen, open("seen.json", "w"))
"""


def run_with(script, folder, **undo):
    (folder / "job.py").write_text(script)
    with (folder / "log").open("wb") as log:
        options = Options("", operators=False, undo=undo)
        outcome = capture([sys.executable, "job.py"], folder / "run.json", options, streams=(None, log), folder=folder)
    assert outcome.status == 0, (folder / "log").read_text()
    (run,) = outcome.runs
    assert not [notice for notice in run.notices if notice.id == "probe_off"]
    marks = {key.removeprefix("undone.") for key in run.settings if key.startswith("undone.")}
    assert marks == {*undo.get("settings", ()), *undo.get("parts", ()), *["source"] * ("files" in undo)}
    return run, json.loads((folder / "seen.json").read_text())


def saving(script):
    return f"{script}\nimport json\njson.dump(seen, open('seen.json', 'w'))"


def test_lightning_torch_and_the_loader(tmp_path):
    settings = {
        "trainer.log_every_n_steps": (1, 50),
        "torch.anomaly_mode": (True, False),
        "torch.backends.cudnn.benchmark": (True, False),
        "torch.num_threads": (5, 2),
        "dataloader.batch_size": (2, 4),
        "dataloader.start_method": ("spawn", "fork"),
    }
    parts = {
        "TQDMProgressBar": "progress_bar",
        "CSVLogger": "logger",
        "SumMetric": "metric",
        "": "gradient_checkpointing",
    }
    run, seen = run_with(saving(LIGHTNING), tmp_path, settings=settings, parts=parts)
    assert {key: run.settings[key] for key in settings} == {key: wanted for key, (_, wanted) in settings.items()}
    assert (run.settings["trainer.callbacks"], run.settings["trainer.loggers"]) == ("Timer", "")
    assert (seen["passes"], seen["other"]) == (6, 7)
    assert seen["total"] <= 1


def test_transformers_tqdm_and_options_that_need_workers(tmp_path):
    settings = {
        "pipeline.batch_size": (1, 4),
        "training_arguments.logging_steps": (1, 500),
        "model.attn_implementation": ("sdpa", "eager"),
        "dataloader.num_workers": (2, 0),
        "tqdm.disable": (None, True),
        "tokenizer.padding": (None, "longest"),
    }
    parts = {"ProgressCallback": "progress_bar"}
    run, seen = run_with(saving(TRANSFORMERS), tmp_path, settings=settings, parts=parts)
    assert run.steps.rows.tolist() == [4, 4, 4]
    assert seen == {
        "labels": 12,
        "padded": [5, 5],
        "unpadded": [3, 5],
        "attention": "eager",
        "callbacks": ["DefaultFlowCallback"],
        "arguments": 500,
        "bar": True,
        "loader": [0, [1, 2]],
    }


def test_other_text_runs_under_the_real_paths_also_in_spawned_workers(tmp_path):
    helper, texts = tmp_path / "helper.py", tmp_path / "texts"
    helper.write_text("def answer():\n    return 1\n")
    texts.mkdir()
    (texts / "a.py").write_text(SCRIPT.format("old"))
    (texts / "b.py").write_text("\n\ndef answer():\n    return 2\n")
    files = {str(tmp_path / "job.py"): str(texts / "a.py"), str(helper): str(texts / "b.py")}
    _, seen = run_with(SCRIPT.format("new"), tmp_path, files=files)
    assert seen == [["old", "old", 2, "2"], "job.py", ["job.py"], True, None, str(helper)]
    assert helper.read_text().endswith("return 1\n")
    assert not list(tmp_path.rglob("helper*.pyc"))
