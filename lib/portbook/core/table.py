"""A table that shows the same cells as text and as HTML."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape


@dataclass(repr=False)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]

    def __repr__(self) -> str:
        lines = [[str(cell) for cell in row] for row in (self.columns, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

    def _repr_html_(self) -> str:
        def line(cells: Sequence[object], tag: str) -> str:
            return "".join(
                f'<{tag} style="text-align:left">{escape(str(cell))}</{tag}>' for cell in cells
            )

        body = "".join(f"<tr>{line(row, 'td')}</tr>" for row in self.rows)
        head = line(self.columns, "th")
        return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
