"""Checkpoints from PyTorch's quantization-aware training, for the plain float model.

checkpoint() is saved before convert(): BatchNorm has moved into the conv, beside observers.
converted() is saved after it, and holds int8 tensors. A good tool should load them, or say that
they come from such training, and how to get float weights. prepared() is the model with its fake
quantizers, for which the same holds.
"""

import torch
from torch import nn
from torch.ao import quantization


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.enter, self.leave = quantization.QuantStub(), quantization.DeQuantStub()
        self.conv, self.norm, self.act = (
            nn.Conv2d(3, 8, 3, bias=False),
            nn.BatchNorm2d(8),
            nn.ReLU(),
        )
        self.head = nn.Conv2d(8, 2, 1)

    def forward(self, image):
        return self.leave(self.head(self.act(self.norm(self.conv(self.enter(image))))))


def build(seed: int = 0) -> nn.Module:
    torch.manual_seed(seed)
    return Net().eval()


def prepared() -> nn.Module:
    model = quantization.fuse_modules_qat(build(1).train(), [["conv", "norm", "act"]])
    model.qconfig = quantization.get_default_qat_qconfig("x86")
    quantization.prepare_qat(model, inplace=True)  # FAULT
    for _ in range(30):
        model(torch.randn(8, 3, 8, 8))
    return model.eval()


def checkpoint() -> dict:
    return prepared().state_dict()


def converted() -> dict:
    return quantization.convert(prepared()).state_dict()


def samples() -> list[tuple[torch.Tensor, ...]]:
    random = torch.Generator().manual_seed(0)
    return [(torch.randn(1, 3, 8, 8, generator=random),) for _ in range(16)]
