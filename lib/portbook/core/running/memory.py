"""Hold few copies of a large model's weights."""

import ctypes
import gc
from collections.abc import Iterable
from contextlib import suppress

import torch
from torch import Tensor, nn

from .copies import LARGE, lazy_copy

MANY = 10**7  # Weights. With fewer, freeing takes more time than it is worth.


def free_copies(model: nn.Module) -> None:
    """Graphs hold copies in reference cycles, and glibc keeps what Python has freed."""
    if sum(x.numel() for x in model.parameters()) >= MANY:
        gc.collect()
        with suppress(AttributeError, OSError, TypeError):  # Other C libraries have no such call.
            ctypes.CDLL(None).malloc_trim(0)


def share_weights(weights: Iterable[Tensor], model: nn.Module) -> None:
    """Those that equal one of the model's use its memory, until either is written."""
    own = [x.data for x in model.parameters() if x.numel() >= LARGE and x.layout == torch.strided]
    for x in weights:
        alike = (y for y in own if (y.dtype, y.stride()) == (x.dtype, x.stride()))
        if (same := next((y for y in alike if torch.equal(x, y)), None)) is not None:
            x.data = lazy_copy(same)
