"""A low-rank adapter is added into the weight by .eval(), and a plain flag records that.

build() returns the model in eval mode, so the flag is set before the checkpoint is loaded. The
checkpoint was saved in training mode: its adapter is never added, and the port is that of the base
model. A good tool should give reference(), or warn that loaded parameters (lora_A, lora_B) take no
part in the output. With plain(), which has no adapter, dropping them must be an error. fresh() has
no fault: loading it and then calling .eval() gives reference().
"""

import torch
import torch.nn.functional as F
from torch import nn


class Adapted(nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.lora_A, self.lora_B = (
            nn.Parameter(torch.randn(2, inputs)),
            nn.Parameter(torch.zeros(outputs, 2)),
        )
        self.folded = False

    def train(self, mode=True):
        if self.folded == mode:
            self.weight.data += (-1 if mode else 1) * (self.lora_B @ self.lora_A).data
            self.folded = not mode
        return super().train(mode)

    def forward(self, x):
        y = F.linear(x, self.weight, self.bias)
        return y if self.folded else y + x @ self.lora_A.T @ self.lora_B.T


def fresh(seed: int = 0, layer=Adapted) -> nn.Module:
    torch.manual_seed(seed)
    return nn.Sequential(
        layer(16, 16),
        nn.ReLU(),
        nn.Linear(16, 16),
        nn.ReLU(),
        nn.Linear(16, 16),
        nn.ReLU(),
        nn.Linear(16, 4),
    )


def build() -> nn.Module:
    return fresh().eval()  # FAULT


def plain() -> nn.Module:
    return fresh(layer=nn.Linear).eval()


def tuned() -> nn.Module:
    model = fresh(1)
    nn.init.normal_(model[0].lora_B, std=0.2)
    return model


def reference() -> nn.Module:
    return tuned().eval()


def checkpoint() -> dict:
    return tuned().state_dict()


def samples() -> list[tuple[torch.Tensor, ...]]:
    random = torch.Generator().manual_seed(0)
    return [(torch.randn(1, 16, generator=random),) for _ in range(32)]
