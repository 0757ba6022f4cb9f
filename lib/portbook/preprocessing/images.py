"""Find images as people keep them, and turn each into the model's input."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..core.findings import InputError, first_line
from ..core.keys import Recipe
from ..standalone import Refusal, photos
from ..standalone.photos import MODES, MOST_PIXELS

SUFFIXES = tuple(".jpg .jpeg .jpe .jfif .png .bmp .webp .tif .tiff .gif .ppm .pgm".split())
LONGEST_SIDE = 1000  # In lengths of the other side.


def is_ignored(name: str) -> bool:
    """What archivers, editors and file servers leave behind."""
    return name.startswith((".", "__MACOSX", "@eaDir"))


def find_files(folder: Path, suffixes: tuple[str, ...] = SUFFIXES) -> dict[str, Path]:
    """The files in a folder and below, by relative name."""
    found = {}
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:  # A link back up.
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not is_ignored(name))
        for name in files:
            if name.lower().endswith(suffixes) and not is_ignored(name):
                path = Path(parent, name)
                found[path.relative_to(folder).as_posix()] = path
    return dict(sorted(found.items()))


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """An image of which only the header has been read."""
    try:
        with Image.open(path) as image:
            if max(image.size) > LONGEST_SIDE * min(image.size):
                message = (
                    f"The image {path} is {image.width}x{image.height}: one side is over "
                    f"{LONGEST_SIDE} times the other."
                )
                raise InputError(message, "Remove that file, or cut it into pieces.")
            yield image
    except photos.UNREADABLE as error:
        message = f"Cannot read the image {path} ({first_line(error)})."
        raise InputError(message, "Remove or replace that file.") from None


def open_image(path: Path) -> Image.Image:
    """The image as a viewer shows it."""
    with opened(path) as image:
        return photos.upright(image)


def check_depth(files: Iterable[Path], recipe: Recipe) -> set[str]:
    """How these images store a value. Refuses a set that does not say which value is white."""
    deep, depths = {}, set()
    for path in files:
        with opened(path) as image:
            depths.add(depth := photos.depth_of(image))
        if depth == "16-bit colour" and recipe.pixel_max not in (None, 255):
            message = f"{path} has 16 bits per colour, of which Pillow reads only the upper 8."
            raise InputError(message, "Leave pixel_max out, or give the samples as an .npz.")
        if depth in ("floats", "32 bits") and not recipe.pixel_max:
            values = np.asarray(open_image(path))
            message = f"{path} holds {depth}, from {values.min():g} to {values.max():g}."
            raise InputError(message, "Set pixel_max to the value that should scale to 1.")
        if depth != "8 bits" and not recipe.pixel_max:
            deep[path] = depth
    if not deep or any(photos.fills_16_bits(open_image(path)) for path in deep):
        return depths
    path, depth = next(iter(deep.items()))
    message = f"Images such as {path} have {depth}, and use under a quarter of that range."
    fix = "Set pixel_max to the value that should scale to 1: 4095 for 12 bits, 65535 for 16."
    if depth == "16-bit colour":
        fix = "Pillow reads only the upper 8 of their bits. Give the samples as an .npz."
    raise InputError(message, fix)


def steps_of(recipe: Recipe) -> dict[str, Any]:
    """The keys of the manifest's `preprocessing` that come from the recipe."""
    keys = {"resize", "antialias", "channel_order", "mean", "std", "pixel_max"}
    return recipe.model_dump(include=keys) | {"padding_value": recipe.pad_value}


def place(size: tuple[int, int], recipe: Recipe) -> photos.Placement:
    return photos.place(size, input_shape(recipe), recipe.resize)


def input_shape(recipe: Recipe) -> list[int]:
    shape = recipe.input_shape or []
    if len(shape) == 3:
        shape = [1, *shape]
    if len(shape) != 4 or shape[1] not in MODES or shape[2] * shape[3] > MOST_PIXELS:
        raise InputError(
            "Images need an input_shape of batch, channels, height, width; the recipe has "
            f"{recipe.input_shape}.",
            "Write it in that order, as in [1, 3, 224, 224], with 1, 3 or 4 channels and at most"
            " 8192x8192 pixels.",
        )
    for key in ("mean", "std"):
        if (count := len(getattr(recipe, key))) not in (1, shape[1]):
            message = f"{key} has {count} values, for {shape[1]} channels."
            raise InputError(message, "Give one, or one for each.")
    return shape


def preprocess(image: Image.Image, recipe: Recipe) -> Tensor:
    try:
        return torch.from_numpy(photos.prepare(image, input_shape(recipe), steps_of(recipe)))
    except Refusal as refusal:
        raise InputError(refusal.args[0], "Cut it into pieces, or set resize: letterbox.") from None
