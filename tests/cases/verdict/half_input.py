"""Air pressure near 1013 has steps of 0.5 in half precision, so the chip gets about 60% of the
answers right.

The run must not report full agreement.
"""

import torch
from torch import nn

KEYS = {"task": "classification", "half_input": True}


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(8, 4, bias=False)

    def forward(self, x):
        return self.head((x - 1013) / 0.2)


def build():
    torch.manual_seed(0)
    return Net().eval()


def calibration():
    torch.manual_seed(1)
    return [(x[None],) for x in 1013 + 0.2 * torch.randn(150, 8)]


def evaluation():
    torch.manual_seed(2)
    return [(x[None],) for x in 1013 + 0.2 * torch.randn(100, 8)]
