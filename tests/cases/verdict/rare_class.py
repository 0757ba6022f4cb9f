"""Calibration holds no sample of class 2, whose inputs are then clipped: the port finds 0 of its 20
samples.

That is 5% of all answers. The verdict must name the class.
"""

import torch
from torch import nn

KEYS = {"task": "classification"}


def build():
    layer = nn.Linear(3, 3)
    layer.weight.data = torch.tensor([[1.0, 0, 0], [-1, 0, 0], [0, 0, 50]])
    layer.bias.data = torch.tensor([0, 0, -60.0])
    return layer.eval()


def calibration():
    torch.manual_seed(1)
    return [(x[None],) for x in 2 * torch.rand(64, 3) - 1]


def evaluation():
    torch.manual_seed(2)
    rows = 2 * torch.rand(400, 3) - 1
    rows[:20, 2] = 3
    return [(x[None],) for x in rows]
