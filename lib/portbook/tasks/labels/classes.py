"""A classifier's labels: a table, a vector, or one subfolder per class."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...core.files import refuse_large
from ...core.findings import InputError, nearest
from ...core.text import read_text
from ...preprocessing.images import find_files, is_ignored
from .tables import files_and_labels, is_image, is_number, read_sheet

CLASS_LIST = "classes.txt"
FIX = (
    "Write file,label rows, where a label is the index of the model's output, from 0. To use"
    f" names, list them in the model's order, one on each line, in {CLASS_LIST} beside the table."
)


def plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).replace("_", " ").split()).strip("'\"")


def listed_classes(folder: Path) -> list[str]:
    """The lines of the folder's class list, as they are: a recogniser's may be a space."""
    for file in sorted(folder.glob("*.[tT][xX][tT]"), reverse=True):  # Lower case first.
        if file.name.lower() == CLASS_LIST:
            return list(filter(None, read_text(file).split("\n")))
    return []


def index_of(names: Sequence[str]) -> dict[str, list[int]]:
    """Each name with its numbers. ImageNet has two classes called crane."""
    exact: dict[str, list[int]] = {}
    folded: dict[str, list[int]] = {}
    for number, name in enumerate(filter(None, map(plain, names))):
        exact.setdefault(name, []).append(number)
        folded.setdefault(name.casefold(), []).append(number)
    return folded | exact  # Letter case counts only where it must, as between the classes A and a.


def numbers_of(name: str, names: dict[str, list[int]]) -> list[int]:
    name = plain(name)
    return names.get(name) or names.get(name.casefold(), [])


def number_of(name: str, names: dict[str, list[int]], where: str) -> int:
    numbers = numbers_of(name, names)
    if not numbers:
        raise InputError(f"{where}: {name!r} is not in {CLASS_LIST}.", nearest(name, names))
    if len(numbers) > 1:
        message = f"{where}: {CLASS_LIST} lists {name!r} as the classes {numbers}."
        raise InputError(message, "Give each its own name.")
    return numbers[0]


def read_table(path: Path, label_column: str | None = None) -> list[tuple[str, int]]:
    """(file, class) rows."""
    names = index_of(listed_classes(path.parent))

    def is_label(cell: str) -> bool:
        return is_number(cell) or bool(numbers_of(cell, names))

    sheet = read_sheet(path, is_label)
    files, labels = files_and_labels(sheet, label_column)
    # If any label is a class's name, a label such as 7 is read as a name too.
    by_name = any(is_label(label) and not is_number(label) for label in labels.cells)
    entries: list[tuple[str, int]] = []
    for line, file, label in zip(sheet.rows, files.cells, labels.cells, strict=True):
        where = f"{path}, line {line}"
        if not file or not label:
            continue
        if by_name and (is_image(file) or is_label(label)):
            entries.append((file, number_of(label, names, where)))
        elif is_number(label):
            entries.append((file, int(float(label.replace(",", ".")))))
        elif is_image(file) or not entries:  # Anything else is a note below the table.
            raise InputError(f"{where}: the label {label!r} is not a class number.", FIX)
    return entries


def subfolders(path: Path) -> list[str]:
    entries = path.iterdir() if path.is_dir() else []
    return sorted(entry.name for entry in entries if entry.is_dir() and not is_ignored(entry.name))


def read_subfolders(path: Path) -> list[tuple[str, int]]:
    """Numbered by the class list if it names them all, else as torchvision's ImageFolder does."""
    classes = subfolders(path)
    names = index_of(listed_classes(path))
    if classes and all(numbers_of(name, names) for name in classes):
        numbers = {name: number_of(name, names, str(path)) for name in classes}
    elif len(classes) > 1:
        numbers = {name: number for number, name in enumerate(classes)}
    else:
        fix = "Use a file,label table, or a folder with a subfolder for each class of the model."
        raise InputError(f"For classification, the folder {path} holds no labels.", fix)
    return [(name, numbers[name.partition("/")[0]]) for name in find_files(path) if "/" in name]


def read_classes(path: Path, label_column: str | None = None) -> list[tuple[str, int]]:
    """(sample, class) rows."""
    if path.is_dir():
        return read_subfolders(path)
    if path.suffix.lower() != ".npy":
        return read_table(path, label_column)
    refuse_large(path)
    try:
        labels = np.load(path, allow_pickle=False).squeeze()
        if labels.ndim > 1 or (labels != labels.astype(int)).any():
            raise ValueError
    except (ValueError, EOFError):
        fix = "Save one number for each sample."
        raise InputError(f"{path} is not a vector of class numbers.", fix) from None
    return [(str(index), int(label)) for index, label in enumerate(labels.flat)]
