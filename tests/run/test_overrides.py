"""Each override, applied to the real library in a script that asks for the opposite."""

import json
import sys

from tracediff.capture.launch import capture
from tracediff_collectors.options import Options

LIGHTNING = """
import pytorch_lightning as pl, torch
from torch.utils.data import DataLoader

class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)

    def training_step(self, batch):
        return self.layer(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

def check_threads(worker):
    assert torch.get_num_threads() == 1

torch.set_num_threads(5)
loader = DataLoader(torch.rand(8, 2), 2, num_workers=1, multiprocessing_context="spawn", worker_init_fn=check_threads)
callbacks = [pl.callbacks.TQDMProgressBar(), pl.callbacks.Timer()]
trainer = pl.Trainer(
    max_epochs=3, accelerator="cpu", callbacks=callbacks, log_every_n_steps=1, detect_anomaly=True,
    logger=False, enable_checkpointing=False, enable_model_summary=False,
)
trainer.fit(Model(), loader)
seen = {"without workers": DataLoader([1]).persistent_workers}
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
arguments = transformers.TrainingArguments("out", logging_steps=1, eval_strategy="steps", disable_tqdm=False)
loader = DataLoader([1, 2], num_workers=2, persistent_workers=True, prefetch_factor=4, timeout=5)
texts = ["word", "word word word"]
seen = {
    "labels": len(labels),
    "padded": [len(row) for row in tokenizer(texts, padding="max_length", max_length=32)["input_ids"]],
    "unpadded": [len(row) for row in tokenizer(texts)["input_ids"]],
    "arguments": [arguments.logging_steps, arguments.eval_steps, arguments.disable_tqdm],
    "bar": tqdm.auto.tqdm(range(3), disable=False).disable,
    "loader": [loader.num_workers, [int(item) for item in loader]],
}
"""


def run_with(script, overrides, folder):
    (folder / "job.py").write_text(f"{script}\nimport json\njson.dump(seen, open('seen.json', 'w'))")
    with (folder / "log").open("wb") as log:
        options = Options("", operators=False, overrides=overrides)
        outcome = capture([sys.executable, "job.py"], folder / "run.json", options, streams=(None, log), folder=folder)
    assert outcome.status == 0, (folder / "log").read_text()
    (run,) = outcome.runs
    assert not [notice for notice in run.notices if notice.id == "probe_off"]
    assert {key: run.settings.get(f"override.{key}") for key in overrides} == overrides
    return run, json.loads((folder / "seen.json").read_text())


def test_lightning_torch_and_the_loader(tmp_path):
    overrides = {
        "trainer.enable_progress_bar": False,
        "trainer.log_every_n_steps": 50,
        "torch.anomaly_mode": False,
        "torch.num_threads": 2,
        "dataloader.persistent_workers": True,
        "dataloader.start_method": "fork",
    }
    run, seen = run_with(LIGHTNING, overrides, tmp_path)
    assert {key: run.settings[key] for key in overrides} == overrides
    assert (run.workers.launches, run.workers.start_method, run.steps.count.sum()) == (1, "fork", 12)
    assert run.settings["trainer.callbacks"] == "Timer"
    assert seen == {"without workers": False}


def test_transformers_tqdm_and_no_workers(tmp_path):
    overrides = {
        "pipeline.batch_size": 4,
        "tokenizer.padding": "longest",
        "training_arguments.logging_steps": 500,
        "training_arguments.disable_tqdm": True,
        "tqdm.disable": True,
        "dataloader.num_workers": 0,
    }
    run, seen = run_with(TRANSFORMERS, overrides, tmp_path)
    assert run.steps.rows.tolist() == [4, 4, 4]
    assert seen == {
        "labels": 12,
        "padded": [5, 5],
        "unpadded": [3, 5],
        "arguments": [500, 1, True],
        "bar": True,
        "loader": [0, [1, 2]],
    }
