"""A narrow DBNet (Liao et al., 2020), which finds text: ResNet-vd, an FPN, a probability head."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def conv_bn(inputs: int, outputs: int, kernel: int, stride: int = 1) -> list[nn.Module]:
    return [
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
    ]


class Block(nn.Module):
    """The 'vd' residual block: its shortcut shrinks by averaging, where ResNet's skips pixels."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.main = nn.Sequential(
            *conv_bn(inputs, outputs, 3, stride), nn.ReLU(), *conv_bn(outputs, outputs, 3)
        )
        pool = [nn.AvgPool2d(2, ceil_mode=True)] if stride > 1 else []
        self.shortcut = nn.Sequential(*pool, *conv_bn(inputs, outputs, 1))

    def forward(self, x: Tensor) -> Tensor:
        return (self.main(x) + self.shortcut(x)).relu()


class DBNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (16, 24, 32, 48), neck: int = 32) -> None:
        super().__init__()
        deep_stem = [
            *conv_bn(3, 8, 3, 2),
            nn.ReLU(),
            *conv_bn(8, 8, 3),
            nn.ReLU(),
            *conv_bn(8, 16, 3),
            nn.ReLU(),
        ]
        self.stem = nn.Sequential(*deep_stem, nn.MaxPool2d(3, 2, 1))
        self.stages = nn.ModuleList(map(Block, (16, *widths), widths, (1, 2, 2, 2)))
        self.lateral = nn.ModuleList(nn.Conv2d(width, neck, 1, bias=False) for width in widths)
        self.smooth = nn.ModuleList(
            nn.Conv2d(neck, neck // 4, 3, padding=1, bias=False) for _ in widths
        )
        self.head = nn.Sequential(
            *conv_bn(neck, neck // 2, 3),
            nn.ReLU(),
            nn.ConvTranspose2d(neck // 2, neck // 4, 2, stride=2),
            nn.BatchNorm2d(neck // 4),
            nn.ReLU(),
            nn.ConvTranspose2d(neck // 4, 1, 2, stride=2),
            nn.Sigmoid(),
        )

    def forward(self, image: Tensor) -> Tensor:
        x, levels = self.stem(image), []
        for stage, lateral in zip(self.stages, self.lateral, strict=True):
            x = stage(x)
            levels.append(lateral(x))
        for level in (2, 1, 0):
            levels[level] = levels[level] + functional.interpolate(
                levels[level + 1], scale_factor=2
            )
        maps = [smooth(level) for smooth, level in zip(self.smooth, levels, strict=True)]
        maps[1:] = [
            functional.interpolate(maps[level], scale_factor=2**level) for level in (1, 2, 3)
        ]
        return self.head(torch.cat(maps, dim=1))


def build() -> DBNet:
    return DBNet().eval()
