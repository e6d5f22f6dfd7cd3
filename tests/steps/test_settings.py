"""Settings that torch has more than one interface for."""

import types

import pytest
import torch

from tracediff_collectors.inspection import settings


@pytest.mark.parametrize(("precision", "allowed"), [("tf32", True), ("ieee", False)])
def test_tf32_is_read_when_it_was_set_through_the_newer_interface(precision, allowed):
    matmul, conv = torch.backends.cuda.matmul, torch.backends.cudnn.conv
    before = matmul.fp32_precision, conv.fp32_precision
    matmul.fp32_precision = conv.fp32_precision = precision
    try:
        found = settings.of_torch()
    finally:
        matmul.fp32_precision, conv.fp32_precision = before
    assert [found[f"torch.backends.{name}.allow_tf32"] for name in ("cuda.matmul", "cudnn")] == [allowed] * 2


def test_an_older_torch_is_asked_for_its_autocast_type():
    older = types.SimpleNamespace(is_autocast_enabled=lambda: True, get_autocast_gpu_dtype=lambda: torch.bfloat16)
    assert settings._autocast(older) == "bfloat16"
