"""Sort a dataset's rows by length, and cut them into batches of equal cost."""

import random

from datasets import Dataset
from truth import Clock

random.seed(0)
rows = 24_000
dataset = Dataset.from_dict({"id": list(range(rows)), "length": [random.randint(5, 500) for _ in range(rows)]})

with Clock(None, None):
    lengths = dataset["length"]
    batches = [[]]
    for row in sorted(range(rows), key=lambda row: lengths[row]):
        if lengths[row] * (len(batches[-1]) + 1) > 4096:
            batches.append([])
        batches[-1].append(row)
print(len(batches))
