"""Scripts carved from a job with real libraries. Each must run, with data like the job's and none of its marks."""

import pytest

from reproduce.jobs import carved, logged

JOB = """
import numpy as np, pandas as pd, pytorch_lightning as pl, torch, transformers
from torch import nn
from torch.utils.data import DataLoader, Dataset

np.random.seed(0)


class ZqxNet(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.zqx_layer = nn.Linear(8, 1)

    def training_step(self, zqx_batch, zqx_index):
        loss = nn.functional.mse_loss(self.zqx_layer(zqx_batch[0]), zqx_batch[1])
        self.log("zqx_loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.0097531)


class ZqxRows(Dataset):
    def __len__(self):
        return 24

    def __getitem__(self, zqx_index):
        return torch.randn(8), torch.randn(1)


quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
pl.Trainer(max_epochs=1, **quiet).fit(ZqxNet(), DataLoader(ZqxRows(), batch_size=4))

net = nn.Sequential(*[nn.Linear(8, 8) for _ in range(6)])
optimizer = torch.optim.SGD(net.parameters(), 0.1)
for inputs, _ in DataLoader(ZqxRows(), batch_size=4):
    nn.functional.l1_loss(net(inputs), inputs).backward()
    optimizer.step()

images = torch.rand(2, 3, 8, 8).half().contiguous(memory_format=torch.channels_last)
torch.isin(torch.randint(500, 600, (97531,)).sort().values, images)

table = pd.DataFrame({"zqx_id": np.arange(300) % 7, "zqx_score": np.linspace(0, 97531, 300), "zqx_city": "zqx"})
table.groupby("zqx_id").zqx_score.apply(lambda zqx_group: zqx_group.sum() * 97531)
table.to_csv("zqx.csv", index=False)
pd.read_csv("zqx.csv", usecols=["zqx_score"])
np.sqrt(next(table.itertuples())._replace(zqx_id=4).zqx_id)

config = transformers.BertConfig(vocab_size=50, hidden_size=8, num_hidden_layers=3, num_attention_heads=1)
transformers.BertModel(config).save_pretrained("zqx_model")
transformers.AutoModel.from_pretrained("zqx_model").forward(torch.randint(50, (2, 5)))
"""


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return logged(tmp_path_factory.mktemp("job"), JOB)


@pytest.fixture
def run(log, tmp_path, monkeypatch):
    """Carves a script and runs it. Gives its text, and its variables by the name of their type."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def carve_and_run(*callees, **options):
        script, variables = carved(log, *callees, **options), {"__name__": "script"}
        assert "zqx" not in script.lower() and "9753" not in script, script
        exec(script, variables)
        found = {}
        for value in variables.values():
            found.setdefault(type(value).__name__, []).append(value)
        return script, found

    return carve_and_run


def test_the_jobs_classes_become_stand_ins(run):
    script, found = run("Trainer.fit", recomputed="gradients")
    assert found["Trainer"][0].global_step == 6 and script.count("mse_loss") == 1
    assert "np.random.seed(0)" in script, "a library's settings are carried over"
    assert "randn" not in next(line for line in script.splitlines() if "mse_loss" in line), "making data is not timed"
    assert all(weight.grad is not None for weight in found["Custom"][0].parameters())


def test_a_plain_loop_keeps_its_loader_and_its_gradients(run):
    calls = ("DataLoader.__iter__", "Sequential.call", "l1_loss.call", "Tensor.backward", "SGD.step")
    script, found = run(*calls, recomputed="gradients")
    assert "*[nn.Linear(8, 8) for _ in range(6)]" in script
    assert all(weight.grad is not None for weight in found["Sequential"][0].parameters())


def test_tensors_keep_type_shape_layout_range_and_order(run):
    ids, images = run("isin.call")[1]["Tensor"]
    assert len(ids) == 98_000 and 500 <= ids.min() < ids.max() < 600 and (ids.diff() >= 0).all()
    assert (str(images.dtype), images.shape, images.stride()) == ("torch.float16", (2, 3, 8, 8), (192, 1, 24, 3))


def test_columns_are_renamed_alike_wherever_they_are_used(run):
    assert run("SeriesGroupBy.apply")[1]["SeriesGroupBy"][0].ngroups == 7
    assert len(run("read_csv.call")[1]["PosixPath"][0].read_text().splitlines()) == 301


def test_a_name_that_a_library_made_from_a_column_is_replaced(log):
    assert "zqx" not in carved(log, "Pandas.zqx_id", recomputed="all")


def test_pretrained_weights_become_a_config(run):
    script, found = run("BertModel.forward")
    assert "pretrained" not in script and len(found["BertModel"][0].encoder.layer) == 2
