"""Read a file as the saved model's inputs: a photo, or an .npz of arrays."""

import zipfile
from contextlib import ExitStack
from typing import Any, Mapping

import numpy as np
from PIL import Image

from . import Refusal, photos


def read_photo(source: Any, steps: dict) -> Image.Image:
    """A file or an image, upright. It is refused if nothing says which of its values is white."""
    try:
        with ExitStack() as files:
            is_open = isinstance(source, Image.Image)
            image = source if is_open else files.enter_context(Image.open(str(source)))
            depth, photo = photos.depth_of(image), photos.upright(image)
        if depth == "8 bits":
            photo.crop((0, 0, 1, 1)).convert("RGBA")  # Pillow cannot convert every mode.
    except photos.UNREADABLE as error:
        fix = "Give a photo, such as a JPEG or a PNG, or an .npz of inputs."
        fix = "Check the path." if isinstance(error, FileNotFoundError) else fix
        raise Refusal("It cannot be read ({}).".format(error), fix) from None
    is_plain = depth == "8 bits" or ("16" in depth and photos.fills_16_bits(photo))
    if depth not in steps["depths"] and (steps["pixel_max"] or not is_plain):
        depths = " or ".join(steps["depths"])
        message = "It holds {}, and the model's samples held {}.".format(depth, depths)
        raise Refusal(message, "Convert it, so that its white is theirs.")
    return photo


def read_arrays(path: str) -> dict:
    try:
        if path.lower().endswith(".npy"):
            return {"arr_0": np.load(path, allow_pickle=False)}
        with np.load(path, allow_pickle=False) as file:
            return dict(file)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        fix = "Write numeric arrays with numpy.savez."
        raise Refusal("It cannot be read ({}).".format(error), fix) from None


def in_order(arrays: Mapping[str, Any], specs: list) -> list:
    """By the inputs' names; or by position, for a single array or those that numpy.savez named."""
    names = [spec["name"] for spec in specs]
    if len(arrays) == len(names) == 1:
        names = list(arrays)
    elif "arr_0" in arrays:
        names = ["arr_{}".format(index) for index in range(len(names))]
    if set(arrays) != set(names):
        message = "It holds {}, and the model takes {}."
        message = message.format(sorted(arrays), [spec["name"] for spec in specs])
        raise Refusal(message, "Save one array under each of those names.")
    return [as_input(np.asarray(arrays[name]), spec) for name, spec in zip(names, specs)]


def as_input(x: np.ndarray, spec: dict) -> np.ndarray:
    """Integers are not taken for floats: they may be raw pixels, which the model never saw."""
    kinds = "f" if "float" in spec["dtype"] else "biuc"
    if x.ndim != len(spec["shape"]) or x.dtype.kind not in kinds:
        message = "{name} is {0} of shape {1}, and the model takes {dtype} such as {shape}."
        fix = "Prepare it as the model's samples were, with the batch axis."
        raise Refusal(message.format(x.dtype, list(x.shape), **spec), fix)
    cast = x.astype(spec["dtype"], order="C")
    if not (np.isfinite(cast) if kinds == "f" else cast == x).all():
        message = "{name} holds NaN, or a value that does not fit {dtype}."
        raise Refusal(message.format(**spec), "Correct how it is made.")
    return cast


def samples_in(inputs: list, manifest: dict) -> list:
    """A model that was saved for single items gets one item at a time."""

    def is_single(spec: dict) -> bool:
        is_usual = spec["shape"][:1] == [1] and 0 not in spec.get("varying_axes", [])
        return is_usual or spec.get("size_ranges", {}).get("0") == [1, 1]

    if not all(map(is_single, manifest.get("chip_inputs", manifest["inputs"]))):
        return [inputs]
    if len({len(x) for x in inputs}) > 1 or not len(inputs[0]):
        message = "Its arrays hold {} items.".format([len(x) for x in inputs])
        raise Refusal(message, "Give each input the same number of items, on its first axis.")
    return [[x[row : row + 1] for x in inputs] for row in range(len(inputs[0]))]
