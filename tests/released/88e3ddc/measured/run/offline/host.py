"""The end of the model, which the host runs on the chip's outputs. For torch 1.3 and later.

Call it with the chip's outputs, in PyTorch's layout, and then the model's inputs.
"""

import os

import torch
import torch.nn.functional as F
from torch import nn

from model import Group
from reading import read


class Host(Group):
    def __init__(self):
        super().__init__()
        self[4] = nn.LayerNorm([4])

    def forward(self, chip_0, *inputs):
        # 4
        x = self[4](chip_0)
        return x


def build():
    host = Host().eval()
    host.load_state_dict(read(os.path.join(os.path.dirname(os.path.abspath(__file__)), "host.pth")))
    return host
