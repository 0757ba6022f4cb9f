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
        self.stem = Group()
        self.stem[0] = nn.Conv2d(3, 16, 3, padding=1, bias=False)
        self.stem[1] = nn.BatchNorm2d(16)
        self.blocks = Group()
        self.blocks[0] = Group()
        self.blocks[0].conv1 = nn.Conv2d(16, 24, 3, stride=2, padding=1, bias=False)
        self.blocks[0].bn1 = nn.BatchNorm2d(24)
        self.blocks[0].conv2 = nn.Conv2d(24, 24, 3, padding=1, bias=False)
        self.blocks[0].bn2 = nn.BatchNorm2d(24)
        self.blocks[1] = Group()
        self.blocks[1].conv1 = nn.Conv2d(24, 32, 3, stride=2, padding=1, bias=False)
        self.blocks[1].bn1 = nn.BatchNorm2d(32)
        self.blocks[1].conv2 = nn.Conv2d(32, 32, 3, padding=1, bias=False)
        self.blocks[1].bn2 = nn.BatchNorm2d(32)
        self.blocks[2] = Group()
        self.blocks[2].conv1 = nn.Conv2d(32, 48, 3, stride=2, padding=1, bias=False)
        self.blocks[2].bn1 = nn.BatchNorm2d(48)
        self.blocks[2].conv2 = nn.Conv2d(48, 48, 3, padding=1, bias=False)
        self.blocks[2].bn2 = nn.BatchNorm2d(48)
        self.head = nn.Linear(48, 8)

    def forward(self, image):
        # stem
        x = self.stem[1](self.stem[0](image))

        # blocks.0
        x = F.relu(self.blocks[0].bn1(self.blocks[0].conv1(x * x.sigmoid())))

        # blocks.1
        x = self.blocks[1].conv1(F.relu(x + self.blocks[0].bn2(self.blocks[0].conv2(x))))
        x = F.relu(self.blocks[1].bn1(x))

        # blocks.2
        x = self.blocks[2].conv1(F.relu(x + self.blocks[1].bn2(self.blocks[1].conv2(x))))
        x = F.relu(self.blocks[2].bn1(x))
        x = F.relu(x + self.blocks[2].bn2(self.blocks[2].conv2(x)))

        # head
        x = self.head(x.mean([3], False).mean([2], False))
        return x


def build():
    return Model().eval()
