"""A pretrained DistilBERT, which is downloaded. usage: sentiment.py direct|pipeline|padded"""

import itertools
import sys

import torch
import transformers
from truth import Clock

NAME, BATCH = "distilbert/distilbert-base-uncased-finetuned-sst-2-english", 16
PHRASES = (
    ("The plot", "Her second album", "This little restaurant", "The sequel"),
    ("turned out", "was, in the end,", "seemed", "is"),
    ("wonderful", "rather dull", "better than we had hoped", "a waste of an evening"),
)

if __name__ == "__main__":
    torch.set_num_threads(1)
    sentences = [" ".join(words) + "." for words in itertools.product(*PHRASES)] * 4
    classify = transformers.pipeline("text-classification", model=NAME, device="cpu")
    if sys.argv[1] == "pipeline":
        with Clock(len(sentences), len(sentences)):
            classify(sentences)
    else:
        padding = {"padding": "max_length", "max_length": 40} if sys.argv[1] == "padded" else {"padding": "longest"}
        with torch.no_grad(), Clock(len(sentences) // BATCH, len(sentences)):
            for start in range(0, len(sentences), BATCH):
                inputs = classify.tokenizer(sentences[start : start + BATCH], return_tensors="pt", **padding)
                classify.model(**inputs).logits.softmax(-1).tolist()
