"""A slice of an activation is written in place, between two layers.

There is no fault. It should port to every target, `cpu` included, with no traceback.
"""

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(8, 8), nn.Linear(8, 4)

    def forward(self, x):
        y = self.first(x)
        y[:, :4] = y[:, :4].sigmoid()
        return self.last(y)


def build() -> nn.Module:
    torch.manual_seed(0)
    return Net().eval()


def samples() -> list[tuple[torch.Tensor, ...]]:
    random = torch.Generator().manual_seed(0)
    return [(torch.randn(1, 8, generator=random),) for _ in range(32)]
