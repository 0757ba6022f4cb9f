"""A streaming model takes its state and returns the next one, and every sample has the zero state
of the export example.

No scale then knows how large the state gets, and the port is wrong from the second frame on. A
good tool should warn that an input is the same (zero) in every sample. streamed() has the states
that occur in use.
"""

import torch
from torch import nn


class Step(nn.Module):
    def __init__(self):
        super().__init__()
        self.read, self.recall, self.answer = nn.Linear(8, 16), nn.Linear(16, 16), nn.Linear(16, 4)
        nn.init.orthogonal_(self.recall.weight, 1.2)

    def forward(self, frame, state):
        state = torch.relu(self.read(frame) + self.recall(state))
        return self.answer(state), state


def build() -> nn.Module:
    torch.manual_seed(0)
    return Step().eval()


def samples() -> list[tuple[torch.Tensor, ...]]:
    random = torch.Generator().manual_seed(0)
    return [(torch.randn(1, 8, generator=random), torch.zeros(1, 16)) for _ in range(64)]  # FAULT


@torch.no_grad()
def streamed() -> list[tuple[torch.Tensor, ...]]:
    model, state, result = build(), torch.zeros(1, 16), []
    for frame, _ in samples():
        result.append((frame, state))
        state = model(frame, state)[1]
    return result
