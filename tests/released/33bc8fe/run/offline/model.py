"""The part of the model that the chip runs, for torch 1.3 and later. portbook wrote it; it is yours to keep.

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
        self.stem[0] = nn.Conv2d(3, 16, 3)
        self.stem[1] = nn.BatchNorm2d(16)
        self.blocks = Group()
        self.blocks[0] = Group()
        self.blocks[0].conv1 = nn.Conv2d(16, 24, 3, stride=2)
        self.blocks[0].bn1 = nn.BatchNorm2d(24)
        self.blocks[0].conv2 = nn.Conv2d(24, 24, 3)
        self.blocks[0].bn2 = nn.BatchNorm2d(24)
        self.blocks[1] = Group()
        self.blocks[1].conv1 = nn.Conv2d(24, 32, 3, stride=2, padding=1, bias=False)
        self.blocks[1].bn1 = nn.BatchNorm2d(32)
        self.blocks[1].conv2 = nn.Conv2d(32, 32, 3)
        self.blocks[1].bn2 = nn.BatchNorm2d(32)
        self.blocks[2] = Group()
        self.blocks[2].conv1 = nn.Conv2d(32, 48, 3, stride=2)
        self.blocks[2].bn1 = nn.BatchNorm2d(48)
        self.blocks[2].conv2 = nn.Conv2d(48, 48, 3)
        self.blocks[2].bn2 = nn.BatchNorm2d(48)
        self.head = nn.Linear(48, 8)
        self.register_buffer("blocks_0_conv1_gain", torch.zeros([1, 16, 1, 1]))
        self.register_buffer("blocks_0_conv2_gain", torch.zeros([1, 24, 1, 1]))
        self.register_buffer("blocks_1_conv2_gain", torch.zeros([1, 32, 1, 1]))
        self.register_buffer("blocks_2_conv1_gain", torch.zeros([1, 32, 1, 1]))
        self.register_buffer("head_unstretch", torch.zeros([8]))

    def forward(self, image):
        # stem
        x = self.stem[1](self.stem[0](F.pad(image, [1, 1, 1, 1]) - 0.50196078))

        # blocks.0
        x = self.blocks[0].conv1(F.pad((x * x.sigmoid()) * self.blocks_0_conv1_gain, [1, 1, 1, 1]) - 3.054085)
        x = F.relu(self.blocks[0].bn1(x))
        y = self.blocks[0].conv2(F.pad(x * self.blocks_0_conv2_gain, [1, 1, 1, 1]) - 3.5520566)

        # blocks.1
        x = F.relu(self.blocks[1].bn1(self.blocks[1].conv1(F.relu(x + self.blocks[0].bn2(y)))))
        y = self.blocks[1].conv2(F.pad(x * self.blocks_1_conv2_gain, [1, 1, 1, 1]) - 3.5491055)
        x = F.pad(F.relu(x + self.blocks[1].bn2(y)) * self.blocks_2_conv1_gain, [1, 1, 1, 1])

        # blocks.2
        x = F.relu(self.blocks[2].bn1(self.blocks[2].conv1(x - 5.2446829)))
        x = F.relu(x + self.blocks[2].bn2(self.blocks[2].conv2(F.pad(x, [1, 1, 1, 1]) - 5.0713668)))

        # head
        x = self.head(x.mean([3], False).mean([2], False) - 3.5527671) * self.head_unstretch
        return x


def build():
    return Model().eval()
