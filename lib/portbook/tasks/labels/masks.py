"""A folder of masks.

Whether they are black and white or hold class numbers is decided for the set.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ...core.findings import InputError
from ...core.keys import Recipe
from ...preprocessing.images import find_files, input_shape, open_image, steps_of
from ...standalone.photos import NEAREST, fit
from .pairing import LABEL_WORD, Labels, key_of, pair_up

IGNORED = -1  # In a mask of labels.
AS_PNG = "Save masks as grey or palette PNGs with a class number per pixel, or in black and white."
MASK_FOLDER = re.compile(r"(?<![^/])(masks?|labels?|annotations?|gt)/", re.I)


def masks_among(files: Mapping[str, Path], task: str) -> list[str]:
    """The files that are the masks of others, as a_mask.png, masks/a.png or a.png beside a.jpg.

    Without a task, a_mask.png may be a photo of a face mask, so it must be grey as well.
    """
    if task not in ("segmentation", "tensor"):
        return []
    by_name = defaultdict(list)
    for name in files:
        by_name[key_of(LABEL_WORD.sub("", name))[-1:]].append(name)
    masks = []
    for names in by_name.values():
        marked = [name for name in names if LABEL_WORD.search(name) or MASK_FOLDER.search(name)]
        if not marked and len(set(map(key_of, names))) == 1:
            marked = [name for name in names if not is_jpeg(files[name])]
        masks += marked if len(marked) < len(names) else []
    is_sure = task == "segmentation"
    return [name for name in masks if is_sure or open_image(files[name]).mode in ("1", "L", "P")]


def read_masks(recipe: Recipe, names: list[str]) -> Labels:
    folder = Path(recipe.labels or "")
    if not folder.is_dir():
        message = f"For segmentation, labels must be a folder of masks; {folder} is not."
        raise InputError(message, "Change labels or task.")
    found = find_files(folder)
    masks = masks_among(found, recipe.task) or found
    paired = pair_up(names, [(name, found[name]) for name in masks], folder)
    files = paired.values()
    has_two_classes = all(is_black_and_white(values_in(file), is_jpeg(file)) for file in files)
    if not has_two_classes and (lossy := next(filter(is_jpeg, files), None)):
        message = f"The masks hold class numbers, which a JPEG such as {lossy} cannot keep."
        raise InputError(message, AS_PNG)
    return Labels(list(paired), lambda name: read_mask(paired[name], has_two_classes, recipe))


def is_jpeg(path: Path) -> bool:
    return path.suffix.lower() in (".jpg", ".jpeg", ".jpe", ".jfif")


def values_in(path: Path) -> np.ndarray:
    image = open_image(path)
    if image.mode in ("RGB", "RGBA") and not is_jpeg(path):
        pixels = np.asarray(image.convert("RGB"))
        if (pixels != pixels[..., :1]).any():  # Nothing says which class a colour is.
            raise InputError(f"The mask {path} is in colours, not in class numbers.", AS_PNG)
    is_indexed = image.mode in ("P", "L", "F") or image.mode.startswith("I")
    return np.asarray(image if is_indexed else image.convert("L")).astype(np.int32)


def is_black_and_white(mask: np.ndarray, is_lossy: bool = False) -> bool:
    """Resizing and JPEG leave greys along the edges, where a class's number fills whole areas."""
    grey = (mask != 0) & (mask != 255)
    if not grey.any():
        return True
    if is_lossy:
        rows, columns = (size // 8 for size in mask.shape)
        blocks = mask[: 8 * rows, : 8 * columns].reshape(rows, 8, columns, 8)
        low, high = blocks.min(axis=(1, 3)), blocks.max(axis=(1, 3))
        levels = np.unique(low[low == high])
        has_one_black = (levels < 240).sum() <= 1 and not ((levels > 8) & (levels < 240)).any()
        return bool(mask.max() > 191 and has_one_black)
    flat = grey[1:, 1:] & (mask[1:, 1:] == mask[:-1, 1:]) & (mask[1:, 1:] == mask[1:, :-1])
    return bool(mask.max() == 255 and mask[grey].max() >= 64 and flat.sum() < grey.sum() / 10)


def as_classes(mask: Tensor, has_two_classes: bool) -> Tensor:
    """Class numbers per pixel. Among many classes, 255 means 'ignore'."""
    if has_two_classes:
        return (mask > 127).long()
    return mask.masked_fill((mask == 255) | (mask < 0), IGNORED)


def read_mask(path: Path, has_two_classes: bool, recipe: Recipe) -> Tensor:
    mask = as_classes(torch.from_numpy(values_in(path)), has_two_classes).int().numpy()
    if recipe.input_shape:
        shape, steps = input_shape(recipe), steps_of(recipe)
        mask = np.array(fit(Image.fromarray(mask), shape, steps, IGNORED, NEAREST))
    return torch.from_numpy(mask).long()
