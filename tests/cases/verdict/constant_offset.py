"""The output is a temperature near 293 K, so that even a constant answer scores over 30 dB.

The port is poor, and the offset must not hide it.
"""

import torch
from torch import nn

KEYS = {"optimize": False}


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(8, 1, bias=False)

    def forward(self, x):
        return 293 + 5 * self.head(torch.exp((4 * x).clamp(max=9))).tanh()


def build():
    torch.manual_seed(0)
    return Net().eval()


def calibration():
    torch.manual_seed(1)
    return [(x[None],) for x in torch.randn(150, 8)]


def evaluation():
    torch.manual_seed(2)
    return [(x[None],) for x in torch.randn(100, 8)]
