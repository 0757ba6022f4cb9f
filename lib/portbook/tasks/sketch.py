"""A few numbers that stand for a tensor of any size: its sums under fixed random signs.

Two tensors' sketches are about as far apart as the tensors, so a later run can tell a model that
has changed from one that only runs on another CPU.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor

SUMS = 4
PERIOD = 10_007  # The signs repeat after a prime, which no image's width divides.


@cache
def signs() -> Tensor:
    # NumPy promises never to change this generator's numbers, which stored reports rely on.
    bits = np.random.RandomState(0).randint(2, size=(PERIOD, SUMS), dtype=np.int32)
    return torch.from_numpy(2.0 * bits - 1)


def sketch(x: Tensor) -> list[float]:
    folded = torch.zeros(PERIOD, dtype=torch.double)
    for part in x.flatten().split(100 * PERIOD):
        part = part.double().nan_to_num(0, 0, 0)
        padded = torch.nn.functional.pad(part, [0, -len(part) % PERIOD])
        folded += padded.view(-1, PERIOD).sum(0)
    return [float(f"{value:.6g}") for value in (folded @ signs()).tolist()]
