"""A classifier's labels: a table, a vector, or one subfolder per class."""

import csv
import re
import unicodedata
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import numpy as np

from ..core.files import read_text
from ..core.findings import InputError, nearest
from .images import SUFFIXES, find_files, is_litter

CLASS_LIST = "classes.txt"
NUMBER = re.compile(r"\+?\d+([.,]\d*)?([eE]\+?\d\d?)?")
FILE_COLUMN = re.compile(r"file|image|img|path|photo|文件|图", re.IGNORECASE)
LABEL_COLUMN = re.compile(r"label|class|target|category|标签|类", re.IGNORECASE)
FIX = (
    "Write file,label rows, where a label is the index of the model's output, from 0. To use"
    f" names, list them in the model's order, one on each line, in {CLASS_LIST} beside the table."
)


def is_number(cell: str) -> bool:
    """A whole number, also as spreadsheets and NumPy write one: 3, 3.0, 3,0 or 3.000e+00."""
    return bool(NUMBER.fullmatch(cell)) and float(cell.replace(",", ".")).is_integer()


def plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).replace("_", " ").split()).strip("'\"")


def read_names(folder: Path) -> dict[str, list[int]]:
    """Each name in the folder's class list, with its numbers.

    ImageNet has two classes called crane.
    """
    lines = read_text(folder / CLASS_LIST).split("\n") if (folder / CLASS_LIST).is_file() else []
    exact: dict[str, list[int]] = {}
    folded: dict[str, list[int]] = {}
    for number, name in enumerate(filter(None, map(plain, lines))):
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
        raise InputError(
            f"{where}: {CLASS_LIST} lists {name!r} as the classes {numbers}.",
            "Give each its own name.",
        )
    return numbers[0]


def read_rows(path: Path, is_label: Callable[[str], bool]) -> list[list[str]]:
    """The separator is the one that gives the most rows with a label."""
    lines = read_text(path).replace("，", ",").replace("\u00a0", " ").split("\n")
    try:
        tables = [
            list(csv.reader(lines, delimiter=mark, skipinitialspace=True)) for mark in ",;\t|"
        ]
    except csv.Error as error:
        raise InputError(f"{path} is not a table: {error}.", "Save it as CSV.") from None
    tables.append([line.rsplit(None, 1) for line in lines])
    tables = [[[cell.strip().strip("'") for cell in row] for row in table] for table in tables]
    return max(
        tables, key=lambda table: sum(len(row) > 1 and any(map(is_label, row)) for row in table)
    )


def column(rows: list[list[str]], index: int) -> list[str]:
    return [row[index] if index < len(row) else "" for row in rows]


def counts_rows(cells: list[str]) -> bool:
    numbers = [int(cell) for cell in cells if cell.isdecimal()]
    return len(numbers) > 1 and all(b == a + 1 for a, b in pairwise(numbers))


def stand_for(numbers: list[str], names: list[str]) -> bool:
    """One number to each name, unlike an image's width."""
    pairs = {pair for pair in zip(numbers, names, strict=True) if all(pair)}
    return len(pairs) == len(dict(pairs)) == len({name for _, name in pairs})


def columns_of(
    header: list[str], rows: list[list[str]], is_label: Callable[[str], bool]
) -> tuple[int, int]:
    """The column of the files and that of the labels."""
    filled = [i for i, cell in enumerate(rows[0]) if cell]
    files = [i for i in filled if i < len(header) and FILE_COLUMN.search(header[i])]
    titled = [i for i in filled if i < len(header) and LABEL_COLUMN.search(header[i])]
    possible = [i for i in filled if is_label(rows[0][i])]
    if len(filled) > 2 and possible == [0] and 0 not in titled and counts_rows(column(rows, 0)):
        possible = filled[-1:]  # An index, as pandas writes one.
    titled = [i for i in titled if i in possible or i not in files]
    label = min(
        titled, key=lambda i: (not is_number(rows[0][i]), i not in possible), default=possible[-1]
    )
    if label not in possible and is_label(rows[0][possible[-1]]):
        label = (
            possible[-1] if stand_for(column(rows, possible[-1]), column(rows, label)) else label
        )
    others = [i for i in filled if i != label]
    texts = [i for i in others if not is_number(rows[0][i])]
    return ([i for i in others if i in files] or texts or others)[0], label


def read_table(path: Path) -> list[tuple[str, int]]:
    """(file, class) rows."""
    names = read_names(path.parent)

    def is_label(cell: str) -> bool:
        return is_number(cell) or bool(numbers_of(cell, names))

    rows = read_rows(path, is_label)
    start = next(
        (i for i, row in enumerate(rows) if sum(map(bool, row)) > 1 and any(map(is_label, row))),
        None,
    )
    if start is None:
        raise InputError(f"{path} has no row with a file and a class.", FIX)
    above = (row for row in rows[:start][::-1] if sum(map(bool, row)) > 1)
    header = next(
        (row for row in above if not any(cell.lower().endswith(SUFFIXES) for cell in row)), []
    )
    files, labels = (column(rows, index) for index in columns_of(header, rows[start:], is_label))
    # Among names, 7 is a name too.
    by_name = any(is_label(label) and not is_number(label) for label in labels[start:])
    entries = []
    for line, (file, label) in enumerate(zip(files, labels, strict=True)):
        if not file or not label or file.startswith("#"):
            continue
        meant, where = file.lower().endswith(SUFFIXES), f"{path}, line {line + 1}"
        if by_name and (meant or is_label(label)):
            entries.append((file, number_of(label, names, where)))
        elif is_number(label):
            entries.append((file, int(float(label.replace(",", ".")))))
        elif meant or line == start:
            raise InputError(f"{where}: the label {label!r} is not a class number.", FIX)
    return entries


def read_subfolders(path: Path) -> list[tuple[str, int]]:
    """Numbered by the class list if it names them all, else as torchvision's ImageFolder does."""
    classes = sorted(
        folder.name for folder in path.iterdir() if folder.is_dir() and not is_litter(folder.name)
    )
    names = read_names(path)
    if classes and all(numbers_of(name, names) for name in classes):
        numbers = {name: number_of(name, names, str(path)) for name in classes}
    elif len(classes) > 1:
        numbers = {name: number for number, name in enumerate(classes)}
    else:
        fix = (
            "Name a file,label table, or a folder with one subfolder for each of the model's"
            " classes."
        )
        raise InputError(f"For classification, the folder {path} holds no labels.", fix)
    return [(name, numbers[name.partition("/")[0]]) for name in find_files(path) if "/" in name]


def read_classes(path: Path) -> list[tuple[str, int]]:
    """(sample, class) rows."""
    if path.is_dir():
        return read_subfolders(path)
    if path.suffix.lower() != ".npy":
        return read_table(path)
    try:
        labels = np.load(path, allow_pickle=False).squeeze()
        if labels.ndim > 1 or (labels != labels.astype(int)).any():
            raise ValueError
    except (ValueError, EOFError):
        raise InputError(
            f"{path} is not a vector of class numbers.", "Save one number for each sample."
        ) from None
    return [(str(index), int(label)) for index, label in enumerate(labels.flat)]
