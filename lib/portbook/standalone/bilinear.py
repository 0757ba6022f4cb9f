"""Plain bilinear resizing, as OpenCV does it: each new pixel comes from four old ones."""

import numpy as np
from PIL import Image

ONE = 2048  # OpenCV's weights for 8-bit pixels are in fixed point.


def neighbours(old_size: int, new_size: int) -> tuple:
    """For each new pixel: the old one before it, and how far it lies past that one."""
    scale = 1 / (new_size / old_size)
    centres = ((np.arange(new_size) + 0.5) * scale - 0.5).astype(np.float32)
    before = np.floor(centres)
    return before.astype(int), centres - before


def resized(image: Image.Image, width: int, height: int) -> Image.Image:
    pixels = np.atleast_3d(np.asarray(image))
    left, across = neighbours(image.width, width)
    top, down = neighbours(image.height, height)
    across[(left < 0) | (left >= image.width - 1)] = 0
    across, down = across[:, None], down[:, None, None]
    weights = [1 - across, across, 1 - down, down]
    if pixels.dtype == np.uint8:
        weights = [np.rint(weight * ONE).astype(np.int32) for weight in weights]

    def row_at(y: np.ndarray) -> np.ndarray:
        rows = pixels.take(y, 0, mode="clip")
        first, second = rows.take(left, 1, mode="clip"), rows.take(left + 1, 1, mode="clip")
        return first * weights[0] + second * weights[1]

    upper, lower = row_at(top), row_at(top + 1)
    if pixels.dtype == np.uint8:  # OpenCV drops bits at these very steps.
        quarters = ((upper >> 4) * weights[2] >> 16) + ((lower >> 4) * weights[3] >> 16)
        values = (quarters + 2) >> 2
    else:
        values = upper * weights[2] + lower * weights[3]
    return Image.frombytes(image.mode, (width, height), values.astype(pixels.dtype).tobytes())
