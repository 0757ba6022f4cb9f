"""The part of the model that the chip runs, for torch 1.3 and later. portbook wrote it.

It is yours to keep, and saving again replaces it: edit a copy.
weights.pth holds its weights and scales, and compile.py shows how to load them.
"""

import torch
import torch.nn.functional as F
from torch import nn


class Group(nn.Module):
    """Holds layers under the names that they have in the original model."""

    def __getitem__(self, name):
        return self._modules[str(name)]

    def __setitem__(self, name, module):
        self.add_module(str(name), module)


class Model(Group):
    def __init__(self):
        super().__init__()
        self[0] = nn.Conv2d(3, 4, 3)
        self[3] = nn.Linear(16, 4)

    def forward(self, input):
        # 0
        x = self[0](input)

        # 1
        x = F.relu(x)

        # 3
        x = self[3](x.reshape(-1, 16))
        return x


def build():
    return Model().eval()
