"""Greedy decoding with a small GPT-2. usage: generate.py cached|uncached [CALLS]"""

import sys

import torch
import transformers
from truth import Clock

BATCH, PROMPT, NEW = 2, 32, 48

if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    calls = int(sys.argv[2]) if len(sys.argv) > 2 else 10
    config = transformers.GPT2Config(vocab_size=500, n_embd=192, n_layer=3, n_head=3, bos_token_id=1, eos_token_id=1)
    model = transformers.GPT2LMHeadModel(config).eval()
    prompt = torch.randint(2, 500, (BATCH, PROMPT))
    options = {"min_new_tokens": NEW, "max_new_tokens": NEW, "pad_token_id": 0, "use_cache": sys.argv[1] == "cached"}
    with Clock(calls * NEW, calls * NEW * BATCH):
        for _ in range(calls):
            model.generate(prompt, attention_mask=torch.ones_like(prompt), **options)
