"""A detector's labels: YOLO or ICDAR text files, VOC's XML files, or one COCO JSON file."""

import contextlib
import io
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from xml.etree import ElementTree

import torch
from torch import Tensor

from ...core.files import read_bytes
from ...core.findings import Finding, InputError, first_line, some
from ...core.keys import Recipe
from ...core.text import read_text
from ...preprocessing.images import find_files, input_shape, open_image, place
from . import yolo
from .classes import CLASS_LIST, index_of, number_of, numbers_of
from .pairing import Labels, pair_up

if TYPE_CHECKING:
    from pycocotools.coco import COCO

MOST_BACKGROUND = 0.25  # The share of images whose missing file can mean "no objects".
NUMBER = r"\s*(-?\d+(?:\.\d*)?)\s*"
# Four corners as in 2015, or two as in 2013; then the text.
ICDAR_ROW = re.compile(
    rf"{','.join([NUMBER] * 8)}(?:,(.*))?|{'[, ]'.join([NUMBER] * 4)}[, ]\s*(\".*\")"
)


class Box(NamedTuple):
    corners: Sequence[float]
    number: int  # Of the class.
    is_ignored: bool = False  # A crowd, or unreadable text: neither found nor missed.


@dataclass(frozen=True, eq=False)
class Annotation:
    boxes: Sequence[Box] = ()
    # Of the image in the corners' units; None for its pixels.
    size: tuple[float, float] | None = None


def read_annotations(
    recipe: Recipe, names: list[str], images: Mapping[str, Path], class_names: Sequence[str]
) -> Labels:
    path = Path(recipe.labels or "")
    findings: list[Finding] = []
    if not images:
        message = f"Boxes in {path} need evaluation samples that are image files."
        raise InputError(message, "Set evaluation to a folder of images.")
    if path.is_dir():
        found = read_folder(path, names, class_names)
    else:
        refuse_other_lists(path)
        found = pair_up(names, read_coco(path, class_names, findings), path)
    missing = [name for name in names if name not in found]
    # A few images with no file are background, as YOLO's tools have it. Many are unlabelled.
    if path.is_dir() and 0 < len(missing) <= MOST_BACKGROUND * len(names):
        message = f"{len(missing)} images have no label file, and so no objects: {some(missing)}."
        findings.append(Finding("labels-read", "note", message))
        found |= dict.fromkeys(missing, Annotation())

    @cache
    def read(name: str) -> Tensor:
        return on_input(found[name], open_image(images[name]).size, recipe)

    return Labels([name for name in names if name in found], read, findings)


def refuse_other_lists(path: Path) -> None:
    if path.suffix.lower() in (".yaml", ".yml"):
        message = f"{path} describes a YOLO dataset, and holds no labels itself."
        fix = (
            "Set labels to the folder of .txt files, such as labels/val. Put the class names in"
            f" {CLASS_LIST}."
        )
        raise InputError(message, fix)
    if re.match(rb"[^\n{]+\t\[[{\]]", read_bytes(path)):
        message = f"{path} is a PaddleOCR detection list, which portbook does not read."
        fix = "Use a folder of ICDAR files: gt_NAME.txt, with rows of x1,y1,x2,y2,x3,y3,x4,y4,text."
        raise InputError(message, fix)


def on_input(annotation: Annotation, size: tuple[int, int], recipe: Recipe) -> Tensor:
    """Rows of x1, y1, x2, y2, 1, class on the model's input; with 0 for the 1 if it is ignored."""
    rows = [[*box.corners, not box.is_ignored, box.number] for box in annotation.boxes]
    boxes = torch.tensor(rows, dtype=torch.float).view(-1, 6)
    spot = place(size, recipe)
    across, down = annotation.size or size
    height, width = input_shape(recipe)[2:]
    boxes[:, 0:4:2] = (boxes[:, 0:4:2] * (spot.width / across) + spot.left).clamp(0, width)
    boxes[:, 1:4:2] = (boxes[:, 1:4:2] * (spot.height / down) + spot.top).clamp(0, height)
    return boxes[(boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])]


def read_folder(
    folder: Path, names: list[str], class_names: Sequence[str]
) -> dict[str, Annotation]:
    texts = find_files(folder, (".txt",))
    xmls = find_files(folder, (".xml",))
    if len(xmls) > sum(name.lower() != CLASS_LIST for name in texts):
        return read_voc(pair_up(names, list(xmls.items()), folder), class_names)
    files = pair_up(names, list(texts.items()), folder)
    if is_icdar(list(files.values())):
        return {name: read_icdar(file) for name, file in files.items()}
    rows = {name: yolo.read_rows(file) for name, file in files.items()}
    is_outline = yolo.are_outlines(chain.from_iterable(rows.values()))
    annotations = {}
    for name, file_rows in rows.items():
        boxes = [Box(yolo.corners_of(row, is_outline), row.number) for row in file_rows]
        annotations[name] = Annotation(boxes, size=(1, 1))
    return annotations


def is_icdar(files: list[Path]) -> bool:
    """By the set's first row. Its corners are in pixels, where YOLO's stay below 2."""
    for file in files:
        for line in read_text(file).split("\n"):
            if line.strip():
                match = ICDAR_ROW.fullmatch(line.strip())
                return match is not None and max(icdar_numbers(match)[1:]) > 2
    return False


def icdar_numbers(match: re.Match[str]) -> list[float]:
    four_corners, two_corners = match.groups()[:8], match.groups()[9:13]
    cells = four_corners if match[1] else two_corners
    return [float(cell) for cell in cells]


def read_icdar(path: Path) -> Annotation:
    boxes = []
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if not line.strip():
            continue
        if not (match := ICDAR_ROW.fullmatch(line.strip())):
            fix = "Write x1,y1,x2,y2,x3,y3,x4,y4,text, with the corners in pixels."
            raise InputError(f"{path}, line {number}: {line[:60]!r} is not in ICDAR's form.", fix)
        values = icdar_numbers(match)
        xs, ys = values[::2], values[1::2]
        is_unreadable = line.rstrip('", \t').endswith("###")
        corners = [min(xs), min(ys), max(xs), max(ys)]
        boxes.append(Box(corners, number=0, is_ignored=is_unreadable))
    return Annotation(boxes)


def finite(value: str | float) -> float:
    if not math.isfinite(number := float(value)):
        raise ValueError(f"{value} is no number of pixels")
    return number


def read_voc(files: Mapping[str, Path], class_names: Sequence[str]) -> dict[str, Annotation]:
    roots = {}
    for name, file in files.items():
        try:
            roots[name] = ElementTree.fromstring(read_text(file).strip())
        except ElementTree.ParseError as error:
            raise InputError(f"{file} is not XML: {error}.", "Correct or remove it.") from None
    used: set[str] = set()
    for root in roots.values():
        used.update(element.findtext("name", "") for element in root.findall("object"))
    if not class_names and len(used) > 1:
        message = f"The labels name the classes {some(sorted(used))}, and the model has numbers."
        fix = f"List the names in the model's order, one on each line, in {CLASS_LIST} beside them."
        raise InputError(message, fix)
    index = index_of(class_names or list(used))
    return {name: voc_annotation(root, index, files[name]) for name, root in roots.items()}


def voc_annotation(
    root: ElementTree.Element, index: dict[str, list[int]], file: Path
) -> Annotation:
    boxes = []
    try:
        for element in root.findall("object"):
            sides = ("xmin", "ymin", "xmax", "ymax")
            corners = [finite(element.findtext(f"bndbox/{side}", "")) for side in sides]
            number = number_of(element.findtext("name", ""), index, str(file))
            is_difficult = element.findtext("difficult", "").strip() == "1"
            boxes.append(Box(corners, number, is_ignored=is_difficult))
        width, height = (finite(root.findtext(f"size/{side}") or 0) for side in ("width", "height"))
    except ValueError:
        fix = "Give each object a bndbox with xmin, ymin, xmax and ymax."
        raise InputError(f"{file} is not in VOC's form.", fix) from None
    return Annotation(boxes, (width, height) if width and height else None)


def read_coco(
    path: Path, class_names: Sequence[str], findings: list[Finding]
) -> list[tuple[str, Annotation]]:
    from pycocotools.coco import COCO

    coco = COCO()
    entries = []
    try:
        coco.dataset = json.loads(read_bytes(path), object_hook=with_numbers)
        with contextlib.redirect_stdout(io.StringIO()):
            coco.createIndex()
        numbers = coco_classes(coco, class_names, path, findings)
        for image in coco.dataset["images"]:
            boxes = []
            for annotation in coco.imgToAnns[image["id"]]:
                x, y, width, height = map(finite, annotation["bbox"])
                corners = [x, y, x + width, y + height]
                number = numbers[annotation["category_id"]]
                boxes.append(
                    Box(corners, number, is_ignored=bool(int(annotation.get("iscrowd") or 0)))
                )
            width, height = (finite(image.get(side) or 0) for side in ("width", "height"))
            size = (width, height) if width and height else None
            entries.append((str(image["file_name"]), Annotation(boxes, size)))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        message = f"{path} is not COCO's JSON ({first_line(error)})."
        fix = "Use a file with images, annotations and categories; or a folder of label files."
        raise InputError(message, fix) from None
    return entries


def with_numbers(entry: dict[str, object]) -> dict[str, object]:
    """Some tools write every value as text. The id "1" is the id 1, and "0" is no crowd."""
    for key in entry.keys() & {"id", "image_id", "category_id", "iscrowd"}:
        with contextlib.suppress(ValueError):  # An id may be a name.
            entry[key] = json.loads(str(entry[key]).lower() or "0")
    return entry


def is_group(category: Mapping[str, object], groups: set[object]) -> bool:
    return category.get("supercategory") == "none" and category.get("name") in groups


def coco_classes(
    coco: "COCO", class_names: Sequence[str], path: Path, findings: list[Finding]
) -> dict[int, int]:
    """By name, where the model's classes have names; and else in the order of the ids."""
    categories = coco.cats
    used = {cat_id: str(categories[cat_id].get("name", cat_id)) for cat_id in coco.catToImgs}
    index = index_of(class_names)
    if any(numbers_of(name, index) for name in used.values()):
        return {cat_id: number_of(name, index, str(path)) for cat_id, name in used.items()}
    # Roboflow lists the group of all classes as a category too.
    groups = {categories[cat_id].get("supercategory") for cat_id in used}
    numbers: dict[int, int] = {}
    for cat_id in sorted(categories):
        if cat_id in used or not is_group(categories[cat_id], groups):
            numbers[cat_id] = len(numbers)
    shown = some([f"{numbers[cat_id]} is {used[cat_id]}" for cat_id in sorted(used)])
    message = f"The categories of {path.name} count in the order of their ids: {shown}."
    fix = f"If the model has another order, list its classes in {CLASS_LIST} beside that file."
    findings.append(Finding("labels-read", "note", message, fix))
    return numbers
