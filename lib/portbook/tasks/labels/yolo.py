"""YOLO's text files: a class, then a box's centre and size, or an outline, as shares of the image.

A longer row may be an outline, or a box with more after it. One row cannot always say which, so
that is decided for the whole set.
"""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ...core.findings import InputError
from ...core.text import read_text

FORM = (
    "Write `class x y width height`, with the centre and the size as shares of the image, 0 to 1."
)


class Row(NamedTuple):
    where: str
    number: int  # Of the class.
    values: list[float]


def read_rows(path: Path) -> list[Row]:
    rows = []
    for line_number, line in enumerate(read_text(path).split("\n"), start=1):
        text = line.partition("#")[0]
        if len(re.split(r"[\s;]+", text.strip())) >= 5:  # Any commas are decimal commas.
            text = re.sub(r"(?<=\d),(?=\d)", ".", text)
        if not (cells := re.findall(r"[^\s,;]+", text)):
            continue
        where = f"{path}, line {line_number}: {line[:60]!r}"
        try:
            number, *values = map(float, cells)
        except ValueError:
            fix = f"{FORM} For ICDAR, write x1,y1,...,x4,y4,text, with commas and no header."
            raise InputError(f"{where} is not a YOLO label.", fix) from None
        if len(values) < 4 or number < 0 or not number.is_integer():
            raise InputError(f"{where} is not a YOLO label.", FORM)
        rows.append(Row(where, int(number), values))
    return rows


def has_visibility_flags(row: Row) -> bool:
    """Keypoints as x, y and a flag of 0, 1 or 2."""
    extras = row.values[4:]
    return len(extras) % 3 == 0 and all(flag in (0, 1, 2) for flag in extras[2::3])


def fits_a_box(row: Row) -> bool:
    """Whether the first four values make a box that holds the rest, as it would keypoints."""
    x, y, width, height = row.values[:4]
    points = zip(row.values[4::2], row.values[5::2], strict=False)
    seen = [point for point in points if any(point)]  # A missing keypoint is written as 0 0.
    return all(abs(u - x) <= 0.6 * width and abs(v - y) <= 0.6 * height for u, v in seen)


def are_outlines(rows: Iterable[Row]) -> bool:
    """Whether the long rows of a set are outlines. If not, they begin with a box."""
    long = [row for row in rows if len(row.values) > 5]
    lengths = {len(row.values) for row in long}
    if not long:
        return False
    if len(lengths) == 1 and all(map(has_visibility_flags, long)):
        is_flagged = any(2 in row.values[6::3] for row in long)
        if is_flagged or len(long[0].values) % 2:
            return False
    if odd := [row for row in long if len(row.values) % 2]:
        raise two_readings(odd[0], "an outline and a confidence, or a box and more")
    if lengths == {6}:
        raise two_readings(long[0], "a triangle, or a box with a confidence and a track")
    fitting = [row for row in long if fits_a_box(row)]
    if len(lengths) == 1 and len(fitting) >= 0.8 * len(long):
        raise two_readings(fitting[0], "an outline, or a box and its keypoints")
    return True


def two_readings(row: Row, readings: str) -> InputError:
    return InputError(f"{row.where} may be {readings}.", f"Keep only the box. {FORM}")


def corners_of(row: Row, is_outline: bool) -> list[float]:
    if is_outline and len(row.values) > 5:
        xs, ys = row.values[::2], row.values[1::2]
        corners = [min(xs), min(ys), max(xs), max(ys)]
    else:
        x, y, width, height = row.values[:4]
        corners = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    if not all(-0.5 < corner < 1.5 for corner in corners):
        raise InputError(f"{row.where} is not a YOLO label.", FORM)
    return corners
