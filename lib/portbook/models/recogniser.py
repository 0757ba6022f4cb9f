"""A small text recogniser, trained with CTC: it scores each character in each column of a line."""

import string

from torch import Tensor, nn

from .dbnet import conv_bn

CHARACTERS = string.ascii_letters + string.digits  # Class 0 is the blank, and these follow it.


class Recogniser(nn.Module):
    """Takes lines that are 32 pixels high, and returns (batch, width / 4, classes)."""

    def __init__(self) -> None:
        super().__init__()
        layers = []
        for inputs, outputs, pool in ((3, 16, 2), (16, 32, 2), (32, 48, (2, 1)), (48, 64, (2, 1))):
            layers += [*conv_bn(inputs, outputs, 3), nn.ReLU(), nn.MaxPool2d(pool)]
        self.features = nn.Sequential(*layers)
        self.context = nn.Sequential(
            nn.Conv2d(64, 96, (2, 5), padding=(0, 2), bias=False), nn.BatchNorm2d(96), nn.ReLU()
        )
        self.head = nn.Conv2d(96, 1 + len(CHARACTERS), 1)

    def forward(self, image: Tensor) -> Tensor:
        scores = self.head(self.context(self.features(image)))
        return scores.permute(0, 2, 3, 1).flatten(1, 2)


def build() -> Recogniser:
    return Recogniser().eval()
