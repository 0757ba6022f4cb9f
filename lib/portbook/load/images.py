"""Find images as people keep them, and turn each into the model's input."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from ..core.findings import InputError, first_line
from ..core.keys import LETTERBOX_GREY, Recipe

SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jpe",
    ".jfif",
    ".png",
    ".bmp",
    ".webp",
    ".tif",
    ".tiff",
    ".gif",
    ".ppm",
    ".pgm",
)
MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def is_litter(name: str) -> bool:
    """What archivers, editors and file servers leave behind."""
    return name.startswith((".", "__MACOSX", "@eaDir"))


def find_files(folder: Path, suffixes: tuple[str, ...] = SUFFIXES) -> dict[str, Path]:
    """The files in a folder and below, by relative name."""
    found, seen = {}, set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:  # A link back up.
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not is_litter(name))
        for name in files:
            if name.lower().endswith(suffixes) and not is_litter(name):
                found[Path(parent, name).relative_to(folder).as_posix()] = Path(parent, name)
    return dict(sorted(found.items()))


def open_image(path: Path) -> Image.Image:
    """The image as a viewer shows it: turned as its EXIF data says."""
    try:
        with Image.open(path) as image:
            image.load()
            return ImageOps.exif_transpose(image)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(
            f"Cannot read the image {path} ({first_line(error)}).", "Remove or replace that file."
        ) from None


class Placement(NamedTuple):
    """Where the resized image lies on the model's input. A crop starts left of it or above."""

    left: int
    top: int
    width: int
    height: int


def place(size: tuple[int, int], recipe: Recipe) -> Placement:
    height, width = input_shape(recipe)[2:]
    if recipe.resize == "stretch":
        return Placement(0, 0, width, height)
    scale = (max if recipe.resize == "crop" else min)(width / size[0], height / size[1])
    new_width, new_height = (max(1, round(side * scale)) for side in size)
    return Placement((width - new_width) // 2, (height - new_height) // 2, new_width, new_height)


def fit(image: Image.Image, recipe: Recipe, fill: int, method: Image.Resampling) -> Image.Image:
    height, width = input_shape(recipe)[2:]
    spot = place(image.size, recipe)
    canvas = Image.new(image.mode, (width, height), (fill,) * len(image.getbands()))
    canvas.paste(image.resize((spot.width, spot.height), method), (spot.left, spot.top))
    return canvas


def input_shape(recipe: Recipe) -> list[int]:
    shape = recipe.input_shape or []
    shape = [1, *shape] if len(shape) == 3 else shape
    if len(shape) != 4 or shape[1] not in MODES or shape[2] * shape[3] > 2**26:
        raise InputError(
            "Images need an input_shape of batch, channels, height, width; the recipe has"
            f" {recipe.input_shape}.",
            "Write it as [1, 3, 224, 224], with 1, 3 or 4 channels and at most 8192x8192 pixels.",
        )
    for key in ("mean", "std"):
        if len(getattr(recipe, key)) not in (1, shape[1]):
            raise InputError(
                f"{key} has {len(getattr(recipe, key))} values, for {shape[1]} channels.",
                "Give one, or one for each.",
            )
    return shape


def preprocess(image: Image.Image, recipe: Recipe) -> Tensor:
    channels = input_shape(recipe)[1]
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip at 255.
        image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    elif image.mode == "P":
        image = image.convert("RGBA")
    image = fit(image.convert(MODES[channels]), recipe, LETTERBOX_GREY, Image.Resampling.BILINEAR)
    pixels = torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1) / 255
    if recipe.channel_order == "bgr" and channels > 1:
        pixels = pixels[[2, 1, 0, 3][:channels]]
    mean, std = (torch.tensor(values).view(-1, 1, 1) for values in (recipe.mean, recipe.std))
    return ((pixels - mean) / std)[None].contiguous()
