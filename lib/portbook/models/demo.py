"""The built-in demo: a small ResNet that names the shape in a noisy 32x32 picture."""

from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor, nn

from .drawings import SHAPES, paint_shape

WEIGHTS = Path(__file__).with_name("demo.safetensors")  # Written by scripts/train_demo.py.
SEEDS = {"calibration": range(128), "evaluation": range(1000, 1600)}  # Training starts at 10,000.


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        x = self.bn1(self.conv1(x)).relu()
        return (x + self.bn2(self.conv2(x))).relu()


class ShapeNet(nn.Module):
    names = SHAPES

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.SiLU()
        )
        self.blocks = nn.Sequential(Block(16, 24), Block(24, 32), Block(32, 48))
        self.head = nn.Linear(48, len(SHAPES))

    def forward(self, image: Tensor) -> Tensor:
        return self.head(self.blocks(self.stem(image)).mean(dim=(2, 3)))


def shapes() -> ShapeNet:
    model = ShapeNet()
    model.load_state_dict(load_file(WEIGHTS))
    return model.eval()


def write_picture(name: str, folder: Path) -> Path:
    picture(int(name)).save(folder / f"{name}.png")
    return folder / f"{name}.png"


def label(seed: int) -> int:
    # In runs of four, so that every fourth picture covers all shapes.
    return seed // 4 % len(SHAPES)


def picture(seed: int) -> Image.Image:
    return drawn(seed).copy()


@lru_cache(maxsize=1024)  # A port reads each picture several times.
def drawn(seed: int) -> Image.Image:
    random = np.random.default_rng(seed)
    pixels = np.full((32, 32, 3), random.uniform(0.25, 0.75, 3))
    colour = pixels[0, 0] + random.choice([-1, 1], 3) * random.uniform(0.08, 0.3, 3)
    paint_shape(pixels, label(seed), random.uniform(12, 20, 2), random.uniform(7, 11), colour)
    pixels += random.normal(0, 0.1, pixels.shape)
    return Image.fromarray((pixels.clip(0, 1) * 255).astype(np.uint8))
