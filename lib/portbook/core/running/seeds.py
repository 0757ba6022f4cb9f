"""Fix the random generators or torch's modes for a while, and leave the caller's as they were."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def seeded(seed: int = 0) -> Iterator[None]:
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        with torch.random.fork_rng(devices=[]):
            # torch.manual_seed would reset the GPUs' too.
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def plain_torch() -> Iterator[None]:
    """Float32, whatever the caller has set. Inference mode would break ranking and rehearsal."""
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        on_cpu, on_gpu = (torch.autocast(device, enabled=False) for device in ("cpu", "cuda"))
        with torch.inference_mode(False), on_cpu, on_gpu:
            yield
    finally:
        torch.set_default_dtype(dtype)
