"""Give each sample its label: a class, boxes from a YOLO text file, or a mask."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..core.answers import IGNORED
from ..core.files import read_text
from ..core.findings import InputError
from ..core.keys import Recipe
from .classes import read_classes
from .images import SUFFIXES, find_files, fit, input_shape, open_image, place

# 7_mask.png
MASK_WORD = re.compile(
    r"[_-](mask|seg\w*|label|gt)(?=\.\w+$)|(?<![^/])(mask|gt)[_-]", re.IGNORECASE
)


def key_of(name: str) -> tuple[str, ...]:
    """A file's path in parts, without its suffix, letter case or the accents' encoding."""
    name = unicodedata.normalize("NFC", name).strip().casefold().replace("\\", "/")
    if name.endswith((*SUFFIXES, ".txt")):
        name = name.rpartition(".")[0]
    return tuple(part for part in name.split("/") if part not in ("", "."))


def pair_up(samples: list[str], entries: list[tuple[str, Any]]) -> dict[str, Any]:
    """Give each sample the entry whose path ends most like its own."""
    by_stem = defaultdict(list)
    for name, value in entries:
        by_stem[key_of(name)[-1:]].append((key_of(name), value))
    paired: dict[str, Any] = {}
    for sample in samples:
        key = key_of(sample)
        fits = [
            (min(len(k), len(key)), v)
            for k, v in by_stem[key[-1:]]
            if k[-len(key) :] == key[-len(k) :]
        ]
        fits = fits or [
            (0, value)
            for _, value in by_stem[key[-1:]]
            if len(by_stem[key[-1:]]) == 1 and len(key) == 1
        ]
        best = {value for length, value in fits if length == max(length for length, _ in fits)}
        if len(best) > 1:
            raise InputError(
                f"The labels give {sample} several values: {sorted(map(str, best))}.", "Keep one."
            )
        paired |= {sample: best.pop()} if best else {}
    return paired


def read_boxes(path: Path | None, size: tuple[int, int], recipe: Recipe) -> Tensor:
    """YOLO rows as x1, y1, x2, y2, 1, class on the model's input. No file means no objects."""
    rows = []
    for number, line in enumerate(read_text(path).split("\n") if path else [], start=1):
        spaced = (
            re.sub(r"(?<=\d),(?=\d)", ".", line)
            if len(re.split(r"[\s;]+", line.strip())) >= 5
            else line
        )
        if not (cells := re.findall(r"[^\s,;]+", spaced.partition("#")[0])):
            continue
        try:
            label, *values = map(float, cells)
            if len(values) > 5:  # An outline, from a segmentation label.
                xs, ys = values[::2], values[1::2]
                corners = [min(xs), min(ys), max(xs), max(ys)]
            else:
                x, y, width, height = values[:4]
                corners = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
            if not all(-0.5 < corner < 1.5 for corner in corners):
                raise ValueError
        except ValueError:
            fix = (
                "Write `class x y width height`, with the centre and the size as shares of the"
                " image, 0 to 1."
            )
            raise InputError(
                f"{path}, line {number}: {line[:60]!r} is not a YOLO label.", fix
            ) from None
        rows.append([*corners, 1, label])
    boxes, spot = torch.tensor(rows).view(-1, 6), place(size, recipe)
    height, width = input_shape(recipe)[2:]
    boxes[:, 0:4:2] = (boxes[:, 0:4:2] * spot.width + spot.left).clamp(0, width)
    boxes[:, 1:4:2] = (boxes[:, 1:4:2] * spot.height + spot.top).clamp(0, height)
    return boxes[(boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])]


def without_colours(mask: Image.Image, path: Path) -> Image.Image:
    """Greys are class numbers in three channels. Nothing says which class a colour is."""
    pixels = np.asarray(mask)
    if (pixels != pixels[..., :1]).any():
        fix = (
            "Save masks with one class number per pixel, as grey or palette PNGs; or in black and"
            " white."
        )
        raise InputError(f"The mask {path} is in colours, not in class numbers.", fix)
    return mask.getchannel(0)


def is_black_and_white(mask: np.ndarray) -> bool:
    """Also after a resize, whose greys lie along the edges.

    A class's number would fill whole areas.
    """
    grey = (mask != 0) & (mask != 255)
    if not grey.any() or mask.max() != 255:
        return not grey.any()
    flat = grey[1:, 1:] & (mask[1:, 1:] == mask[:-1, 1:]) & (mask[1:, 1:] == mask[1:, :-1])
    return bool(mask[grey].max() >= 64 and flat.sum() < grey.sum() / 10)


def read_mask(path: Path, recipe: Recipe) -> Tensor:
    """Class numbers per pixel.

    Black and white means 0 and 1; beside other classes, 255 means 'ignore'.
    """
    image, lossy = open_image(path), path.suffix.lower() in (".jpg", ".jpeg")
    if image.mode in ("RGB", "RGBA") and not lossy:
        image = without_colours(image.convert("RGB"), path)
    indexed = image.mode in ("P", "L") or image.mode.startswith("I")
    mask = np.asarray(image if indexed else image.convert("L")).astype(np.int32)
    if lossy or is_black_and_white(mask):
        mask = (mask > 127).astype(np.int32)
    mask[mask == 255] = IGNORED
    if recipe.input_shape:
        mask = np.array(fit(Image.fromarray(mask), recipe, IGNORED, Image.Resampling.NEAREST))
    return torch.from_numpy(mask).long()


def load_labels(
    recipe: Recipe, names: list[str], images: Mapping[str, Path]
) -> tuple[list[str], Callable[[str], Any]]:
    """The samples that have a label, and a function from a sample's name to its label."""
    path = Path(recipe.labels or "")
    if recipe.task == "classification":
        entries: list[tuple[str, Any]] = list(read_classes(path))
    elif not path.is_dir():
        message = (
            f"For {recipe.task}, labels must be a folder with one file per image; {path} is not."
        )
        raise InputError(message, "Change labels or task.")
    else:
        entries = list(
            find_files(path, (".txt",) if recipe.task == "detection" else SUFFIXES).items()
        )
    paired = pair_up(names, entries) or pair_up(
        names, [(MASK_WORD.sub("", name), label) for name, label in entries]
    )
    if not paired or (recipe.task == "detection" and not images):
        fix = (
            "Name labels after the evaluation images; samples from an .npz or a callable are named"
            " 0, 1, 2..."
        )
        raise InputError(f"{path} has no label for any evaluation sample, such as {names[0]}.", fix)
    if recipe.task == "detection":
        return names, lambda name: read_boxes(
            paired.get(name), open_image(images[name]).size, recipe
        )
    if recipe.task == "segmentation":
        return list(paired), lambda name: read_mask(paired[name], recipe)
    return list(paired), paired.__getitem__
