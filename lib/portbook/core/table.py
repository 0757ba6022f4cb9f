"""A table that shows the same cells as text and as HTML."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape


@dataclass(repr=False)
class Table:
    """Displays as aligned text, or in a notebook as HTML.

    Args:
        columns: The headings.
        rows: Each has a cell for every column.
    """

    columns: Sequence[str]
    rows: Sequence[Sequence[object]]

    def __repr__(self) -> str:
        rows = [list(map(str, row)) for row in (self.columns, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)) for row in rows]
        return "\n".join(line.rstrip() for line in lines)

    def _repr_html_(self) -> str:
        def line(cells: Sequence[object], tag: str) -> str:
            texts = [escape(str(cell)) for cell in cells]
            return "".join(f'<{tag} style="text-align:left">{text}</{tag}>' for text in texts)

        body = "".join(f"<tr>{line(row, 'td')}</tr>" for row in self.rows)
        head = line(self.columns, "th")
        return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
