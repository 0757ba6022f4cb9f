"""The model takes another path at the batch size that the board will use.

The bundle must follow it, or the run must say so.
"""

import torch
from torch import nn

KEYS = {"batch_size": 4}


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(8, 4)

    def forward(self, x):
        return self.head(x) if x.size(0) < 4 else self.head(x) * 0.5


def build():
    torch.manual_seed(0)
    return Net().eval()


def calibration():
    torch.manual_seed(1)
    return [(x[None],) for x in torch.randn(150, 8)]


def evaluation():
    torch.manual_seed(2)
    return [(x[None],) for x in torch.randn(100, 8)]
