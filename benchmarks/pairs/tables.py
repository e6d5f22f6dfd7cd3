"""Cleaning text with datasets, and fitting scikit-learn to it. usage: tables.py usual|row-by-row|more-trees"""

import random
import sys

import datasets
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from truth import Clock

ROWS = 20_000


def lowered(rows):
    return {"text": [text.lower() for text in rows["text"]]}


if __name__ == "__main__":
    variant = sys.argv[1]
    random.seed(0)
    datasets.disable_progress_bars()
    words = [f"Word{number}" for number in range(300)]
    with Clock(None, None):
        texts = [" ".join(random.choices(words, k=8)) for _ in range(ROWS)]
        table = datasets.Dataset.from_dict({"text": texts})
        table = table.map(lowered, batched=True, batch_size=1 if variant == "row-by-row" else 1000)
        features = TfidfVectorizer().fit_transform(table[:]["text"])
        forest = RandomForestClassifier(200 if variant == "more-trees" else 10, max_depth=8)
        forest.fit(features, [len(text) % 2 for text in texts])
