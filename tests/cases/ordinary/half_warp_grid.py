"""A frame 3840 pixels wide is warped by a small flow, through a grid in -1..1.

In half precision the grid's step near the edges is about a pixel, so the flow is lost there.
Nothing overflows. A good tool should show the loss of model.half(), name this line, and say to
keep the grid in float32.
"""

import torch
import torch.nn.functional as F
from torch import nn


class Warp(nn.Module):
    def __init__(self):
        super().__init__()
        self.flow = nn.Conv2d(1, 2, 3, padding=1)
        self.register_buffer(
            "grid", F.affine_grid(torch.eye(2, 3)[None], [1, 1, 4, 3840], align_corners=True)
        )

    def forward(self, frame):
        grid = self.grid + self.flow(frame).permute(0, 2, 3, 1) / 1920  # FAULT
        return F.grid_sample(frame, grid, padding_mode="border", align_corners=True)


def build() -> nn.Module:
    torch.manual_seed(0)
    return Warp().eval()


def samples() -> list[tuple[torch.Tensor, ...]]:
    random = torch.Generator().manual_seed(0)
    return [(torch.rand(1, 1, 4, 3840, generator=random),) for _ in range(12)]
