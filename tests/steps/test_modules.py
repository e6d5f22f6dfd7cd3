"""A real model's named modules, from the collectors to the comparison."""

import torch
from torch import nn

from scripted import compared


def training(kernel_size, *inserted):
    model = nn.Sequential(nn.Conv2d(2, 2, 3, padding="same"), *inserted, nn.Conv2d(2, 2, kernel_size, padding="same"))
    return lambda: [model(torch.ones(1, 2, 8, 8)).sum().backward() for _ in range(9)]


def test_modules_are_matched_across_an_insertion_and_say_what_differs(record):
    rows = compared(record(training(3)), record(training(5, nn.Tanh()))).modules
    assert [(row.name, row.status) for row in rows[1:]] == [("0", "matched"), ("1", "inserted"), ("2", "matched")]
    assert (rows[1].differs, rows[3].baseline.name) == ((), "1")
    assert ("kernel_size", "(3, 3)", "(5, 5)") in [(one.name, one.baseline, one.candidate) for one in rows[3].differs]
    assert all(row.candidate.forward > 0 and row.candidate.backward > 0 for row in rows)
