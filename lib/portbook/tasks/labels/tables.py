"""Split a label table into cells, and find its column of files and its column of labels.

The labels are in the column that `label_column` names; or in the one with a title such as label;
or in the only one that is left beside the files, a row index and a train/test split.
"""

import csv
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from ...core.findings import InputError
from ...core.text import read_text
from ...preprocessing.images import SUFFIXES

NUMBER = re.compile(r"\+?\d+([.,]\d*)?([eE]\+?\d\d?)?")
FILE_TITLE = re.compile(r"file|image|img|path|photo|文件|图", re.I)
LABEL_TITLE = re.compile(
    r"((true|gt)[ _-]?)?(label|class|target|category|y|gt|text|transcription|标签|类别|类|文本)"
    r"(e?s)?([ _-]?(id|idx|index|name|no|number))?",
    re.I,
)
INDEX_TITLE = re.compile(r"|#|id|idx|index|no\.?|row|unnamed: 0|序号", re.I)
SPLITS = {"train", "training", "val", "valid", "validation", "test", "eval", "evaluation"}


def is_number(cell: str) -> bool:
    """A whole number, also as spreadsheets and NumPy write one: 3, 3.0, 3,0 or 3.000e+00."""
    return bool(NUMBER.fullmatch(cell)) and float(cell.replace(",", ".")).is_integer()


def is_image(cell: str) -> bool:
    return cell.lower().endswith(SUFFIXES)


def cell_at(row: list[str], number: int) -> str:
    """A short row ends in empty cells."""
    return row[number] if number < len(row) else ""


def tidy_row(row: list[str]) -> list[str]:
    return [cell.strip().strip("'") for cell in row]


@dataclass
class Column:
    number: int  # From 0.
    title: str | None  # None in a table with no header.
    cells: list[str]

    def __str__(self) -> str:
        title = f" {self.title!r}" if self.title else ""
        return f"{self.number}{title} ({', '.join(cell[:20] for cell in self.cells[:2])})"

    @property
    def is_numeric(self) -> bool:
        return is_number(next(filter(None, self.cells), ""))

    @property
    def counts_rows(self) -> bool:
        numbers = [int(cell) for cell in self.cells if cell.isdecimal()]
        return bool(numbers) and all(b == a + 1 for a, b in pairwise(numbers))


@dataclass
class Sheet:
    path: Path
    header: list[str]
    rows: dict[int, list[str]]  # By line number.

    def columns(self) -> list[Column]:
        found = []
        for number in range(max(map(len, self.rows.values()))):
            cells = [cell_at(row, number) for row in self.rows.values()]
            title = cell_at(self.header, number) if self.header else None
            if any(cells):
                found.append(Column(number, title, cells))
        return found


def split(path: Path, text: str, mark: str) -> list[list[str]]:
    if mark == " ":
        return [line.strip().rsplit(None, 1) for line in text.split("\n")]
    try:
        return list(csv.reader(text.split("\n"), delimiter=mark, skipinitialspace=True))
    except csv.Error as error:
        raise InputError(f"{path} is not a table: {error}.", "Save it as CSV.") from None


def sheet_of(path: Path, table: list[list[str]], is_data: Callable[[list[str]], bool]) -> Sheet:
    """Titles, empty rows and comments are passed over. The header is the row above the first."""
    numbered = enumerate(table, start=1)
    rows = {line: row for line, row in numbered if any(row) and not row[0].startswith("#")}
    start = next((line for line, row in rows.items() if is_data(row)), None)
    if start is None:
        fix = "Write file,label rows, where a label is the index of the model's output, from 0."
        raise InputError(f"{path} has no row with a file and a label.", fix)
    above = [row for row in table[: start - 1] if sum(map(bool, row)) > 1]
    header = [cell.lstrip("# ") for cell in above[-1]] if above else []
    return Sheet(path, header, {line: row for line, row in rows.items() if line >= start})


def read_sheet(path: Path, is_label: Callable[[str], bool]) -> Sheet:
    """Read a table of labels.

    The separator is the one that gives the most rows with a file or a label.
    """
    text = read_text(path).replace("，", ",").replace("\u00a0", " ")

    def is_data(row: list[str]) -> bool:
        return sum(map(bool, row)) > 1 and any(is_image(cell) or is_label(cell) for cell in row)

    tables = []
    for mark in ",;\t| ":
        tables.append([tidy_row(row) for row in split(path, text, mark)])
    best = max(tables, key=lambda table: sum(map(is_data, table)))
    return sheet_of(path, best, is_data)


def files_and_labels(sheet: Sheet, label_column: str | None) -> tuple[Column, Column]:
    columns = sheet.columns()
    named = named_column(sheet, columns, label_column) if label_column else None
    files = file_column([column for column in columns if column is not named])
    if named and any(map(is_image, named.cells)):
        raise ask(sheet, columns, f"label_column is {label_column}, which holds the files")
    others = [column for column in columns if column is not files]
    return files, named or label_column_among(sheet, columns, others)


def named_column(sheet: Sheet, columns: list[Column], name: str) -> Column:
    name = name.strip().casefold()
    found = [column for column in columns if (column.title or "").casefold() == name]
    found = found or [column for column in columns if str(column.number) == name]
    if len(found) != 1:
        raise ask(sheet, columns, f"label_column is {name}, which names no one column")
    return found[0]


def file_column(columns: list[Column]) -> Column:
    def likeness(column: Column) -> tuple[bool, ...]:
        title = column.title or ""
        is_other = bool(LABEL_TITLE.fullmatch(title)) or column.title == ""
        is_titled = bool(FILE_TITLE.search(title))
        has_images = any(map(is_image, column.cells))
        return has_images, not is_other, is_titled, not column.is_numeric

    return max(columns, key=likeness)


def label_column_among(sheet: Sheet, columns: list[Column], others: list[Column]) -> Column:
    titled = [column for column in others if LABEL_TITLE.fullmatch(column.title or "")]
    left = titled or [column for column in others if not is_bookkeeping(column, others)] or others
    if len(left) > 2 or (len(left) == 2 and not stand_for(*left)):
        raise ask(sheet, columns, "Several columns could hold the labels")
    # Beside names, a column of numbers that says the same needs no class list.
    ids = [column for column in others if titled and is_id_of(column, left[0])]
    candidates = [column for column in others if column in left or column in ids]
    return max(candidates, key=lambda column: (column.is_numeric, column in left))


def is_id_of(column: Column, names: Column) -> bool:
    """Whether this column of ids numbers the classes that the other names."""
    is_id = bool(re.fullmatch("id|idx|index", column.title or "", re.I))
    return is_id and column.number > 0 and stand_for(column, names)


def is_bookkeeping(column: Column, others: list[Column]) -> bool:
    if {cell.casefold() for cell in column.cells if cell} <= SPLITS:
        return True
    if column.number > 0 or not column.counts_rows:
        return False
    if column.title is None:  # Beside another column of numbers, 0, 1, 2 may be the labels.
        rest = [column for column in others[1:] if not is_bookkeeping(column, others)]
        return bool(rest) and not any(column.is_numeric for column in rest)
    return bool(INDEX_TITLE.fullmatch(column.title))


def stand_for(first: Column, second: Column) -> bool:
    """Whether these are titled as numbers and names of the same classes."""
    pairs = {pair for pair in zip(first.cells, second.cells, strict=True) if all(pair)}
    one_to_one = len(pairs) == len(dict(pairs)) == len({name for _, name in pairs})
    is_titled = any(LABEL_TITLE.fullmatch(column.title or "") for column in (first, second))
    return one_to_one and is_titled and first.is_numeric != second.is_numeric


def ask(sheet: Sheet, columns: list[Column], trouble: str) -> InputError:
    listed = "; ".join(map(str, columns[:12]))
    fix = (
        "Set label_column to the title of the one that holds the label, or to its number, from 0. "
        "One-hot columns must be turned into one."
    )
    return InputError(f"{trouble} in {sheet.path}. Its columns: {listed}.", fix)


def cells_of(line: str, mark: str, all_quoted: bool) -> list[str]:
    """Line by line, so that no quote can swallow the lines after it."""
    if all_quoted:  # ICDAR has a space before the quotes, and a backslash before one inside them.
        line = re.sub(rf'{re.escape(mark)} +"', f'{mark}"', line.rstrip(), count=1)
        line = re.sub(r'\\"(?=.)', '""', line)
    # PaddleOCR quotes nothing, so there a word in quotes has them in the picture.
    is_plain = mark in "\t " and not (all_quoted or line.startswith('"') or '""' in line)
    with suppress(csv.Error):
        if not is_plain:
            return next(csv.reader([line], delimiter=mark, strict=True), [])
    return line.split(mark)


def read_texts(path: Path, label_column: str | None) -> list[tuple[str, str]]:
    """(file, text) rows. The separator is the first mark after a file's name."""
    if not path.is_file():
        message = f"For text, labels must be a table; {path} is not."
        raise InputError(message, "Write file,text rows.")
    text = read_text(path)
    suffix = "|".join(map(re.escape, SUFFIXES))
    lines = text.split("\n")
    named = [line.strip() for line in lines if re.search(rf"(?i){suffix}|^\d", line)]
    found = re.search(rf"(?im)(?:{suffix}|^\d+)\"? *([,;\t|])|(?:{suffix})( )", text)
    mark = found[found.lastindex or 0] if found else ","
    if named and all("\t" in line for line in named):  # No text has a tab of its own.
        mark = "\t"
    all_quoted = all(re.search(rf'{re.escape(mark)} *".*"$', line) for line in named)
    table = [cells_of(line, mark, all_quoted) for line in lines]

    def is_data(row: list[str]) -> bool:
        return len(row) > 1 and (row[0].isdecimal() or any(is_image(cell.strip()) for cell in row))

    sheet = sheet_of(path, table, is_data)
    for number, row in sheet.rows.items():
        if len(row) == 1 and row[0].endswith('"') and not is_image(row[0].strip('"')):
            message = f"{path}, line {number}: a text goes on from the line before."
            raise InputError(message, "Give each file one line.")
    columns = sheet.columns()
    widths = {len(row) for row in sheet.rows.values()}
    is_two_wide = len(sheet.header) == 2 or (not sheet.header and (min(widths) <= 2 or mark == " "))
    if is_two_wide and not label_column and file_column(columns).number == 0:
        # The text is the rest of the line, whatever marks it holds.
        rows = (row for row in sheet.rows.values() if row[1:] or is_image(row[0]))
        return [(row[0], mark.join(row[1:]).strip()) for row in rows]
    files, texts = files_and_labels(sheet, label_column)
    return [(file, text.strip()) for file, text in zip(files.cells, texts.cells, strict=True)]
