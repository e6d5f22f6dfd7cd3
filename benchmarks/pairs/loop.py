"""A plain training loop, with one thing changed. usage: loop.py VARIANT [STEPS]"""

import sys
import threading

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader
from truth import Clock

FEATURES, CLASSES = 256, 10


class Table(torch.utils.data.Dataset):
    def __init__(self, rows):
        self.values = np.random.default_rng(0).random((1024, FEATURES), dtype=np.float32)
        self.rows = rows

    def __len__(self):
        return self.rows

    def __getitem__(self, index):
        return self.values[index % 1024], index % CLASSES


def collate_arrays(items):
    rows, labels = zip(*items, strict=True)
    return torch.from_numpy(np.stack(rows)), torch.tensor(labels)


def collate_lists(items):
    rows, labels = zip(*items, strict=True)
    return torch.tensor([list(row) for row in rows]), torch.tensor(labels)


def watch_activations(module, inputs, output):
    clock.plant(lambda: output.detach().flatten()[:4096].sort())


def watch_gradient(gradient):
    clock.plant(lambda: gradient.flatten()[:8192].sort())


def smoothed(history):
    return sum(value * 0.999**age for age, value in enumerate(history * 4))


def poll(stop):
    while not stop.is_set():
        sum(range(1000))


def train(variant, steps):
    global clock
    batch = 8 if variant == "small-batches" else 32
    collate = collate_lists if variant == "list-collate" else collate_arrays
    loader = DataLoader(Table(steps * batch), batch_size=batch, collate_fn=collate)
    width = 768 if variant == "wider" else 384
    model = nn.Sequential(nn.Linear(FEATURES, width), nn.GELU(), nn.Linear(width, width), nn.Linear(width, CLASSES))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    backward, history, stop = torch.Tensor.backward, [], threading.Event()
    if variant == "double":
        model.double()
    elif variant == "module-hook":
        for layer in model[:3]:
            layer.register_forward_hook(watch_activations)
    elif variant == "tensor-hook":
        model[0].weight.register_hook(watch_gradient)
    elif variant == "metric":
        import torchmetrics

        metric = torchmetrics.F1Score("multiclass", num_classes=CLASSES, average="macro")
    elif variant == "bar":
        import tqdm

        loader = tqdm.tqdm(loader, mininterval=0)
    elif variant == "busy-thread":
        threading.Thread(target=poll, args=(stop,)).start()
    elif variant == "accelerate":
        import accelerate

        accelerator = accelerate.Accelerator(cpu=True)
        model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
        backward = accelerator.backward
    with Clock(steps, steps * batch) as clock:
        for step, (rows, labels) in enumerate(loader):
            scores = model(rows.double() if variant == "double" else rows)
            loss = nn.functional.cross_entropy(scores, labels)
            backward(loss)
            if variant != "accumulate" or step % 8 == 7:
                optimizer.step()
                optimizer.zero_grad()
            if variant == "metric":
                clock.plant(metric, scores.detach(), labels)
            elif variant == "bar":
                loader.set_postfix(loss=loss.item())
            elif variant == "history":
                history.append(loss.item())
                clock.plant(smoothed, history)
    stop.set()


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    train(sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 1500)
