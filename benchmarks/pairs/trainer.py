"""A small BERT under transformers' Trainer, or in a plain loop. usage: trainer.py VARIANT [STEPS]"""

import sys
import tempfile

import torch
import transformers
from truth import Clock

BATCH, LENGTH = 8, 24


def train(variant, steps, folder):
    config = transformers.BertConfig(
        vocab_size=300, hidden_size=64, num_hidden_layers=2, num_attention_heads=2, intermediate_size=128
    )
    model = transformers.BertForSequenceClassification(config)
    tokens = torch.randint(1, 300, (steps * BATCH, LENGTH))
    rows = [{"input_ids": row, "labels": index % 2} for index, row in enumerate(tokens)]
    if variant == "plain":
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
        with Clock(steps, steps * BATCH):
            for batch in torch.utils.data.DataLoader(rows, batch_size=BATCH):
                model(**batch).loss.backward()
                torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                optimizer.zero_grad()
        return
    changes = {
        "quiet": {},
        "chatty": {"logging_steps": 1, "report_to": "tensorboard"},
        "saving": {"save_strategy": "steps", "save_steps": 4, "save_total_limit": 1},
        "recomputing": {"gradient_checkpointing": True},
        "accumulating": {"gradient_accumulation_steps": 4},
    }[variant]
    usual = {"report_to": "none", "save_strategy": "no", "disable_tqdm": True, "use_cpu": True, "num_train_epochs": 1}
    arguments = transformers.TrainingArguments(folder, per_device_train_batch_size=BATCH, **{**usual, **changes})
    trainer = transformers.Trainer(model, arguments, train_dataset=rows)
    with Clock(steps, steps * BATCH):
        trainer.train()


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        train(sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 400, scratch)
