"""This machine's GPU, if it has one that works."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def has_gpu() -> bool:
    """One that is too old for this PyTorch, or too full, is listed and cannot compute."""
    if not torch.cuda.is_available():
        return False
    try:
        x = torch.ones(1, 1, 2, 2, device="cuda")
        return float(torch.conv2d(x @ x, x)) == 8
    except RuntimeError:
        return False


@contextmanager
def in_float32(cudnn: bool = True) -> Iterator[None]:
    """Repeatable, and without TF32, whose 10 bits would pass for errors of the port."""
    precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        with torch.backends.cudnn.flags(
            cudnn, benchmark=False, deterministic=True, allow_tf32=False
        ):
            yield
    finally:
        torch.set_float32_matmul_precision(precision)
