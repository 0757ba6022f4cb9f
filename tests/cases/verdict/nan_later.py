"""The model returns NaN for 95 of 100 evaluation samples, though not for the first.

NaN is no answer, and two NaNs do not agree.
"""

import torch
from torch import nn

KEYS = {"task": "classification"}


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(8, 4)

    def forward(self, x):
        return self.head(x) * x[:, :1].sqrt()


def build():
    torch.manual_seed(0)
    return Net().eval()


def calibration():
    torch.manual_seed(1)
    return [(x[None],) for x in 0.1 + torch.rand(40, 8)]


def evaluation():
    torch.manual_seed(2)
    rows = 0.1 + torch.rand(100, 8)
    rows[5:, 0] *= -1
    return [(x[None],) for x in rows]
