"""The classes survive int8, and the second output does not.

The verdict must name that output.
"""

import torch
from torch import nn

KEYS = {"task": "classification", "optimize": False}


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.classes, self.offsets = nn.Linear(8, 4), nn.Linear(8, 2, bias=False)

    def forward(self, x):
        return self.classes(x), self.offsets(torch.exp((4 * x).clamp(max=9))).tanh()


def build():
    torch.manual_seed(0)
    return Net().eval()


def calibration():
    torch.manual_seed(1)
    return [(x[None],) for x in torch.randn(150, 8)]


def evaluation():
    torch.manual_seed(2)
    return [(x[None],) for x in torch.randn(100, 8)]
