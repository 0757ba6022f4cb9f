"""From a photo to the model's input. `steps` is the manifest's `preprocessing`."""

from collections import namedtuple
from typing import Any, Sequence

import numpy as np
from PIL import Image

from . import Refusal
from .bilinear import resized

MODES = {1: "L", 3: "RGB", 4: "RGBA"}
MOST_PIXELS = 8192 * 8192
FULL_16_BITS = 65535
NEAREST, BILINEAR = 0, 2  # Pillow's numbers, whose names differ by version.
ORIENTATION = 0x112  # An EXIF tag. TURNS has Pillow's number for each of its values.
TURNS = {"2": 0, "3": 3, "4": 1, "5": 5, "6": 4, "7": 6, "8": 2}
UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)

# Where the resized photo lies on the model's input. A crop starts left of it or above.
Placement = namedtuple("Placement", "left top width height")


def upright(photo: Any) -> Image.Image:
    """The photo as a viewer shows it: turned as its EXIF data says."""
    photo.load()  # This turns a TIFF.
    # ImageOps.exif_transpose writes all the tags again, and fails on a mistyped one.
    turn = TURNS.get(str(photo.getexif().get(ORIENTATION)))
    turned = photo.copy() if turn is None else photo.transpose(turn)
    turned.info = {key: x for key, x in photo.info.items() if key == "transparency"}  # No EXIF.
    return turned


def depth_of(photo: Image.Image) -> str:
    """How the file stores a value. Ask before it is loaded."""
    if photo.mode == "F":
        return "floats"
    if photo.mode == "I" and photo.format not in ("PNG", "PPM"):
        return "32 bits"
    if photo.mode.startswith("I"):
        return "16 bits"
    if ";16" in str(getattr(photo, "tile", "")):
        return "16-bit colour"  # Of these, Pillow keeps only the upper 8 bits.
    return "8 bits"


def fills_16_bits(photo: Image.Image) -> bool:
    """Whether this photo shows that its set is no data of 14 bits or fewer."""
    if not photo.mode.startswith("I"):
        return bool(np.asarray(photo.convert("RGB")).max() > 255 / 4)
    values = np.asarray(photo)
    is_widened = values.any() and not (values % 257).any()  # From 8 bits.
    return bool(is_widened or values.max() > FULL_16_BITS / 4)


def place(size: Sequence[int], shape: Sequence[int], resize: str) -> Placement:
    """For a photo of this width and height, on an input of this shape."""
    height, width = shape[-2:]
    if resize == "stretch":
        return Placement(0, 0, width, height)
    photo_width, photo_height = size
    if resize == "pad":  # A line that is too long is squeezed, so that no letter is lost.
        new_width = max(1, round(photo_width * height / photo_height))
        return Placement(0, 0, min(width, new_width), height)
    scales = width / photo_width, height / photo_height
    scale = max(scales) if resize == "crop" else min(scales)
    new_width = max(1, round(photo_width * scale))
    new_height = max(1, round(photo_height * scale))
    return Placement((width - new_width) // 2, (height - new_height) // 2, new_width, new_height)


def fit(
    photo: Image.Image, shape: Sequence[int], steps: dict, fill: float, method: int
) -> Image.Image:
    """The photo at the input's size. `fill` is the value around it."""
    height, width = shape[-2:]
    spot = place(photo.size, shape, steps["resize"])
    if spot.width * spot.height > 4 * MOST_PIXELS:
        message = "An image of {}x{} is too long to crop to {}x{}."
        raise Refusal(message.format(photo.width, photo.height, width, height), "Cut it in pieces.")
    bands = len(photo.getbands())
    colour = (fill,) * bands if bands > 1 else fill
    canvas = Image.new(photo.mode, (width, height), colour)
    if method == BILINEAR and not steps["antialias"]:
        photo = resized(photo, spot.width, spot.height)
    else:
        photo = photo.resize((spot.width, spot.height), method)
    canvas.paste(photo, (spot.left, spot.top))
    return canvas


def prepare(photo: Image.Image, shape: Sequence[int], steps: dict) -> np.ndarray:
    """An upright photo as a batch of one, in float32 and NCHW."""
    channels, grey = shape[1], steps["padding_value"]
    if photo.mode == "F" or photo.mode.startswith("I"):  # Deep greys, which 8 bits would ruin.
        white = steps["pixel_max"] or FULL_16_BITS
        grey = grey / 255 * white
        photo = Image.fromarray(np.asarray(photo).astype(np.float32))
    else:
        white = steps["pixel_max"] or 255
        if photo.mode == "P":  # A palette may hold transparency.
            photo = photo.convert("RGBA")
        photo = photo.convert(MODES[channels])
    photo = fit(photo, shape, steps, grey, BILINEAR)
    pixels = np.atleast_3d(np.asarray(photo)).transpose(2, 0, 1).astype(np.float32, order="C")
    pixels /= white
    if len(pixels) < channels:  # Grey as colour, and opaque.
        pixels = np.concatenate([pixels, pixels, pixels, np.ones_like(pixels)])[:channels]
    if steps["channel_order"] == "bgr" and channels > 1:
        bgra = [2, 1, 0, 3]
        pixels = pixels[bgra[:channels]]
    pixels -= np.array(steps["mean"], np.float32).reshape(-1, 1, 1)
    pixels /= np.array(steps["std"], np.float32).reshape(-1, 1, 1)
    return pixels[None]
