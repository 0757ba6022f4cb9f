"""A generator with spectral_norm, whose hook computes the weight with mv and dot in every call.

There is no fault: in eval mode the weight is a constant. It should load, and port to every target
with the normalised weight. plain() is the same net without the hook, for which a good tool should
name spectral_norm.
"""

import torch
from torch import nn
from torch.nn.utils import spectral_norm


def plain(seed: int = 0) -> nn.Module:
    torch.manual_seed(seed)
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, 2, 1),
        nn.ReLU(),
        nn.ConvTranspose2d(8, 8, 4, 2, 1),
        nn.ReLU(),
        nn.Conv2d(8, 3, 1),
    ).eval()


def build(seed: int = 0) -> nn.Module:
    model = plain(seed)
    for index in (0, 2):
        spectral_norm(model[index])
    return model.eval()


def reference() -> nn.Module:
    model = build(1).train()
    for _ in range(10):
        model(torch.zeros(1, 3, 8, 8))
    return model.eval()


def checkpoint() -> dict:
    return reference().state_dict()


def samples() -> list[tuple[torch.Tensor, ...]]:
    random = torch.Generator().manual_seed(0)
    return [(torch.randn(1, 3, 8, 8, generator=random),) for _ in range(16)]
