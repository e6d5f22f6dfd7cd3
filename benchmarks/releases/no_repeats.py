"""Continue long prompts with a small language model, without repeating any three tokens."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel
from truth import Clock

torch.manual_seed(0)
config = GPT2Config(vocab_size=2000, n_embd=32, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=None, pad_token_id=0)
model = GPT2LMHeadModel(config).eval()
prompts = torch.randint(1, 2000, (16, 700))

with Clock(None, None):
    output = model.generate(
        prompts, attention_mask=torch.ones_like(prompts), max_new_tokens=150, no_repeat_ngram_size=3, do_sample=False
    )
print(output.shape)
