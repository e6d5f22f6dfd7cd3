"""Steps, settings and padding under real Lightning, transformers and Accelerate."""

import importlib

import pytest
import torch
import transformers
from torch.utils.data import DataLoader, TensorDataset

import tracediff
from tracediff import readers

pytestmark = pytest.mark.filterwarnings("ignore")
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "yes", "no"]


def counted(run):
    return int(run.steps.count.sum()), int(run.steps.rows.sum())


def bert():
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    return transformers.BertForSequenceClassification(transformers.BertConfig(vocab_size=len(WORDS), **sizes))


@pytest.fixture
def tokenizer(tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join(WORDS))
    return transformers.BertTokenizerFast.from_pretrained(tmp_path)


@pytest.mark.parametrize("name", ["pytorch_lightning", "lightning.pytorch"])
def test_lightning_with_a_sanity_check_and_validation(record, name):
    pl = importlib.import_module(name)

    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.encoder, self.decoder = torch.nn.Linear(4, 2), torch.nn.Linear(2, 4)

        def training_step(self, batch, index):
            return self.decoder(self.encoder(batch[0])).sum()

        validation_step = training_step

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.01)

    loaders = [DataLoader(TensorDataset(torch.rand(rows, 4)), batch_size=8) for rows in (80, 64)]
    trainer = pl.Trainer(max_epochs=3, accelerator="cpu", logger=False, enable_checkpointing=False, log_every_n_steps=7)
    run = record(lambda: trainer.fit(Model(), *loaders))
    assert counted(run) == (30, 240)
    assert run.sampler == "timer"  # Lightning puts back every signal handler that it saw, ours among them.
    assert run.settings["trainer.log_every_n_steps"] == 7
    assert any("Backward" in operator.name for operator in run.operators)


@pytest.mark.parametrize("accumulation", [1, 4])
def test_transformers_trainer(record, tmp_path, accumulation):
    rows = [{"input_ids": torch.tensor([2, 5, 6, 3]), "labels": 1}] * 64
    arguments = transformers.TrainingArguments(
        tmp_path,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=accumulation,
        num_train_epochs=2,
        eval_strategy="epoch",
        save_strategy="no",
        report_to="none",
        use_cpu=True,
    )
    run = record(transformers.Trainer(bert(), arguments, train_dataset=rows, eval_dataset=rows).train)
    assert counted(run) == (32, 128)
    assert run.counters["updates"] == 32 // accumulation
    assert run.settings["training_arguments.gradient_accumulation_steps"] == accumulation


@pytest.mark.parametrize(("use_cache", "beams"), [(True, 1), (False, 1), (True, 4)])
def test_each_forward_pass_of_generate_is_a_step(record, use_cache, beams):
    config = transformers.GPT2Config(vocab_size=9, n_embd=8, n_layer=1, n_head=1, bos_token_id=1, eos_token_id=1)
    model = transformers.GPT2LMHeadModel(config).eval()
    options = {"min_new_tokens": 7, "max_new_tokens": 7, "pad_token_id": 0, "use_cache": use_cache, "num_beams": beams}

    def job():
        for prompts in DataLoader(torch.full((6, 5), 3), batch_size=2):
            model.generate(prompts, attention_mask=torch.ones_like(prompts), **options)

    run = record(job)
    assert (counted(run), run.counters["tokens"]) == ((21, 42), 42)
    assert run.settings["generate.use_cache"] is use_cache


def test_an_encoder_s_pass_makes_no_token(record):
    sizes = {"vocab_size": 9, "d_model": 8, "d_kv": 8, "d_ff": 8, "num_layers": 1, "num_heads": 1}
    model = transformers.T5ForConditionalGeneration(transformers.T5Config(decoder_start_token_id=0, **sizes)).eval()
    run = record(lambda: model.generate(torch.full((2, 5), 3), min_new_tokens=7, max_new_tokens=7), operators=False)
    assert (counted(run), run.counters["tokens"]) == ((8, 16), 14)


@pytest.mark.parametrize(("batch_size", "steps"), [(1, 24), (4, 6)])
def test_pipeline(record, tokenizer, batch_size, steps):
    classify = transformers.TextClassificationPipeline(model=bert().eval(), tokenizer=tokenizer)
    run = record(lambda: classify(["yes no"] * 24, batch_size=batch_size))
    assert counted(run) == (steps, 24)
    assert run.settings["pipeline.batch_size"] == batch_size
    assert run.settings["version.transformers"] == transformers.__version__  # A lazy module, with it not in vars().


@pytest.mark.parametrize("with_mask", [True, False])
def test_padding_is_counted_from_the_mask_or_the_pad_id(record, tokenizer, with_mask):
    model = bert().eval()
    inputs = tokenizer(["yes", "yes no yes"], padding="max_length", max_length=10, return_tensors="pt")
    inputs = inputs if with_mask else {"input_ids": inputs["input_ids"]}
    padding = record(lambda: [model(**inputs) for _ in range(10)]).padding
    each = [count / padding.batches for count in (padding.rows, padding.positions, padding.real, padding.longest)]
    assert each == [2, 20, 8, 10]


def test_a_probe_that_does_not_know_its_library_turns_itself_off(tmp_path, monkeypatch):
    monkeypatch.delattr(torch.utils.data.dataloader, "_MultiProcessingDataLoaderIter")
    model = torch.nn.Linear(4, 4)
    with tracediff.capture(tmp_path / "run.json"):
        outputs = [model(torch.ones(2, 4)) for _ in range(10)]
    (run,) = readers.read(tmp_path / "run.json")
    assert len(outputs) == 10
    assert counted(run) == (10, 20)
    assert [notice.id for notice in run.notices if "dataloader" in notice.message] == ["probe_off"]
