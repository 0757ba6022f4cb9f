"""No fault: two healthy outputs, one with an offset.

The run must pass with no warning.
"""

import torch
from torch import nn

KEYS = {"task": "classification", "half_input": True}


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.classes, self.offsets = nn.Linear(8, 3), nn.Linear(8, 2)

    def forward(self, x):
        return self.classes(x), self.offsets(x) + 2


def build():
    torch.manual_seed(0)
    return Net().eval()


def calibration():
    torch.manual_seed(1)
    return [(x[None],) for x in torch.randn(150, 8)]


def evaluation():
    torch.manual_seed(2)
    return [(x[None],) for x in torch.randn(100, 8)]
