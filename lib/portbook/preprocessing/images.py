"""Find images as people keep them, and turn each into the model's input."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import ExifTags, Image
from torch import Tensor

from ..core.findings import InputError, first_line
from ..core.keys import Recipe
from .bilinear import resized

SUFFIXES = tuple(".jpg .jpeg .jpe .jfif .png .bmp .webp .tif .tiff .gif .ppm .pgm".split())
MODES = {1: "L", 3: "RGB", 4: "RGBA"}
MOST_PIXELS = 8192 * 8192
LONGEST_SIDE = 1000  # In lengths of the other side.
FULL_16_BITS = 65535
UPRIGHT = "FLIP_LEFT_RIGHT ROTATE_180 FLIP_TOP_BOTTOM TRANSPOSE ROTATE_270 TRANSVERSE ROTATE_90"
TURNS = dict(zip("2345678", UPRIGHT.split(), strict=True))  # By EXIF orientation.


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
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        message = f"Cannot read the image {path} ({first_line(error)})."
        raise InputError(message, "Remove or replace that file.") from None


def open_image(path: Path) -> Image.Image:
    """The image as a viewer shows it: turned as its EXIF data says."""
    with opened(path) as image:
        image.load()
        # ImageOps.exif_transpose writes all the tags again, and fails on a mistyped one.
        turn = TURNS.get(str(image.getexif().get(ExifTags.Base.Orientation)))
        return image.transpose(Image.Transpose[turn]) if turn else image.copy()


def depth_of(image: Image.Image) -> str:
    """How the file stores a value. Ask before it is loaded."""
    if image.mode == "F":
        return "floats"
    if image.mode == "I" and image.format not in ("PNG", "PPM"):
        return "32 bits"
    if image.mode.startswith("I"):
        return "16 bits"
    if ";16" in str(getattr(image, "tile", "")):
        return "16-bit colour"  # Of these, Pillow keeps only the upper 8 bits.
    return "8 bits"


def check_depth(files: Iterable[Path], recipe: Recipe) -> None:
    """Refuse a set of images whose files do not say which value is white."""
    deep = {}
    for path in files:
        with opened(path) as image:
            depth = depth_of(image)
        if depth == "16-bit colour" and recipe.pixel_max not in (None, 255):
            message = f"{path} has 16 bits per colour, of which Pillow reads only the upper 8."
            raise InputError(message, "Leave pixel_max out, or give the samples as an .npz.")
        if depth in ("floats", "32 bits") and not recipe.pixel_max:
            values = np.asarray(open_image(path))
            message = f"{path} holds {depth}, from {values.min():g} to {values.max():g}."
            raise InputError(message, "Set pixel_max to the value that should scale to 1.")
        if depth != "8 bits" and not recipe.pixel_max:
            deep[path] = depth
    if not deep or any(fills_16_bits(path) for path in deep):
        return
    path, depth = next(iter(deep.items()))
    message = f"Images such as {path} have {depth}, and use under a quarter of that range."
    fix = "Set pixel_max to the value that should scale to 1: 4095 for 12 bits, 65535 for 16."
    if depth == "16-bit colour":
        fix = "Pillow reads only the upper 8 of their bits. Give the samples as an .npz."
    raise InputError(message, fix)


def fills_16_bits(path: Path) -> bool:
    """Whether this image shows that its set is no data of 14 bits or fewer."""
    image = open_image(path)
    if not image.mode.startswith("I"):
        return bool(np.asarray(image.convert("RGB")).max() > 255 / 4)
    values = np.asarray(image)
    is_widened = values.any() and not (values % 257).any()  # From 8 bits.
    return bool(is_widened or values.max() > FULL_16_BITS / 4)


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
    image_width, image_height = size
    if recipe.resize == "pad":  # A line that is too long is squeezed, so that no letter is lost.
        new_width = max(1, round(image_width * height / image_height))
        return Placement(0, 0, min(width, new_width), height)
    scales = width / image_width, height / image_height
    scale = max(scales) if recipe.resize == "crop" else min(scales)
    new_width = max(1, round(image_width * scale))
    new_height = max(1, round(image_height * scale))
    return Placement((width - new_width) // 2, (height - new_height) // 2, new_width, new_height)


def fit(image: Image.Image, recipe: Recipe, fill: float, method: Image.Resampling) -> Image.Image:
    height, width = input_shape(recipe)[2:]
    spot = place(image.size, recipe)
    if spot.width * spot.height > 4 * MOST_PIXELS:
        message = (
            f"An image of {image.width}x{image.height} is too long to crop to {width}x{height}."
        )
        raise InputError(message, "Cut it into pieces, or set resize: letterbox.")
    bands = len(image.getbands())
    colour = (fill,) * bands if bands > 1 else fill
    canvas = Image.new(image.mode, (width, height), colour)
    if method == Image.Resampling.BILINEAR and not recipe.antialias:
        image = resized(image, spot.width, spot.height)
    else:
        image = image.resize((spot.width, spot.height), method)
    canvas.paste(image, (spot.left, spot.top))
    return canvas


def input_shape(recipe: Recipe) -> list[int]:
    shape = recipe.input_shape or []
    if len(shape) == 3:
        shape = [1, *shape]
    if len(shape) != 4 or shape[1] not in MODES or shape[2] * shape[3] > MOST_PIXELS:
        raise InputError(
            "Images need an input_shape of batch, channels, height, width; the recipe has "
            f"{recipe.input_shape}.",
            "Write it as [1, 3, 224, 224], with 1, 3 or 4 channels and at most 8192x8192 pixels.",
        )
    for key in ("mean", "std"):
        if (count := len(getattr(recipe, key))) not in (1, shape[1]):
            message = f"{key} has {count} values, for {shape[1]} channels."
            raise InputError(message, "Give one, or one for each.")
    return shape


def preprocess(image: Image.Image, recipe: Recipe) -> Tensor:
    channels = input_shape(recipe)[1]
    if image.mode == "F" or image.mode.startswith("I"):  # Deep greys, which 8 bits would ruin.
        white = recipe.pixel_max or FULL_16_BITS
        image = Image.fromarray(np.asarray(image).astype(np.float32))
        grey: float = recipe.pad_value / 255 * white
    else:
        white = recipe.pixel_max or 255
        grey = recipe.pad_value
        if image.mode == "P":  # A palette may hold transparency.
            image = image.convert("RGBA")
        image = image.convert(MODES[channels])
    image = fit(image, recipe, grey, Image.Resampling.BILINEAR)
    pixels = torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1) / white
    if len(pixels) < channels:  # Grey as colour, and opaque.
        pixels = torch.cat([pixels, pixels, pixels, torch.ones_like(pixels)])[:channels]
    if recipe.channel_order == "bgr" and channels > 1:
        bgra = [2, 1, 0, 3]
        pixels = pixels[bgra[:channels]]
    mean = torch.tensor(recipe.mean).view(-1, 1, 1)
    std = torch.tensor(recipe.std).view(-1, 1, 1)
    pixels = (pixels - mean) / std
    return pixels[None].contiguous()
