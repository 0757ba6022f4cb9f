"""About a quarter of the ids change, beside a float output that is fine.

The verdict must name the ids.
"""

import torch
from torch import nn

KEYS = {"optimize": False}


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.ids, self.values = nn.Linear(8, 10, bias=False), nn.Linear(8, 4)

    def forward(self, x):
        return self.ids(torch.exp((4 * x).clamp(max=9))).argmax(1), self.values(x)


def build():
    torch.manual_seed(0)
    return Net().eval()


def calibration():
    torch.manual_seed(1)
    return [(x[None],) for x in torch.randn(150, 8)]


def evaluation():
    torch.manual_seed(2)
    return [(x[None],) for x in torch.randn(100, 8)]
