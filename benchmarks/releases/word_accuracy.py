"""Train a next-word model, and keep its running accuracy."""

import torch
from torch import nn
from torchmetrics.classification import MulticlassAccuracy
from truth import Clock

torch.manual_seed(0)
vocabulary = 2000
text = torch.randint(vocabulary, (200, 65))
model = nn.Sequential(nn.Embedding(vocabulary, 64), nn.Linear(64, vocabulary))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
accuracy = MulticlassAccuracy(num_classes=vocabulary, average="micro")

with Clock(None, None):
    for line in text:
        logits = model(line[:-1])
        loss = nn.functional.cross_entropy(logits, line[1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        accuracy.update(logits.argmax(1), line[1:])
    print(accuracy.compute())
