"""Capture changes no bit of what a seeded job computes."""

from capture.jobs import PYTHON, notices, steps

SCRIPT = """
import hashlib, random, sys
import numpy, torch
from torch.utils.data import DataLoader

class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return 48

    def __getitem__(self, index):
        return torch.rand(8) + random.random() + float(numpy.random.rand())

def network():
    return torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Dropout(), torch.nn.BatchNorm1d(16))

def plain():
    model = network()
    optimizer = torch.optim.Adam(model.parameters())
    for batch in DataLoader(Noisy(), batch_size=4, shuffle=True, num_workers=1):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
    return model

def lightning():
    import pytorch_lightning as pl

    class Model(pl.LightningModule):
        def training_step(self, batch, index):
            return self.network(batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    seed()
    model = Model()
    model.network = network()
    pl.Trainer(barebones=True, max_epochs=1).fit(model, DataLoader(Noisy(), batch_size=4, shuffle=True))
    return model

def transformers():
    from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

    seed()
    sizes = dict(vocab_size=50, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8)
    model = BertForSequenceClassification(BertConfig(**sizes))
    rows = [
        {"input_ids": torch.randint(1, 50, (6,)), "attention_mask": (torch.arange(6) <= row % 6).long(), "labels": 1}
        for row in range(48)
    ]
    arguments = TrainingArguments(
        "out", per_device_train_batch_size=4, num_train_epochs=1, save_strategy="no", report_to=[], use_cpu=True
    )
    Trainer(model, arguments, train_dataset=rows).train()
    return model

def seed():
    for seeder in (random.seed, numpy.random.seed, torch.manual_seed):
        seeder(0)

for name in sys.argv[1:]:
    seed()
    tensors = [*globals()[name]().state_dict().values(), torch.get_rng_state()]
    print("\\nweights", name, hashlib.sha256(b"".join(tensor.numpy().tobytes() for tensor in tensors)).hexdigest())
"""
LOOPS = ("plain", "lightning", "transformers")


def weights(done):
    assert done.returncode == 0, done.stderr
    return [line for line in done.stdout.splitlines() if line.startswith("weights ")]


def test_weights_are_bit_identical(jobs):
    jobs.write("train.py", SCRIPT)
    expected = weights(jobs.run(PYTHON, "train.py", *LOOPS))
    for name, line in zip(LOOPS, expected, strict=True):
        assert weights(jobs.capture(PYTHON, "train.py", name)) == [line]
        (run,) = jobs.read()
        assert (steps(run), run.sampler) == (12, "timer")
        assert run.operators
        assert "probe_off" not in notices(run)
