"""A figure as PNG bytes, which a notebook, a widget and the report can all show."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from ..tasks.drawing import RED

STYLE = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # A $ in a layer's name is just a $.
    "axes.formatter.use_mathtext": False,
}
CHINESE = re.compile("[\u3040-\u9fff]")  # With Japanese kana, which the same fonts have.
# The first picture that needs this says it.
unsaid = ["For Chinese names, install a font and restart Python: apt install fonts-noto-cjk"]


@dataclass(repr=False)
class Picture:
    name: str
    png: bytes = b""
    reading: str = ""  # What it shows of this model, in one line.
    says_more: bool = True  # Than its reading. If not, the report has only that.

    def __repr__(self) -> str:
        return f"Figure: {self.name.replace('_', ' ')}"

    def _repr_png_(self) -> bytes:
        return self.png


@cache
def chinese_font() -> list[str]:
    """The name of an installed one, if any. matplotlib's own list misses those installed later."""
    from matplotlib import font_manager

    installed = font_manager.findSystemFonts()
    for path in sorted(installed, key=lambda path: ("Regular" not in path, path)):
        with suppress(RuntimeError, OSError):  # A damaged font, or one of bitmaps.
            font = font_manager.get_font(path)
            if all(font.get_char_index(ord(character)) for character in "中图"):
                font_manager.fontManager.addfont(path)
                return [font.family_name]
    return []


@contextmanager
def drawing(
    picture: Picture, width: float, height: float, rows: int = 1, columns: int = 1
) -> Iterator[Any]:
    """Yields a grid of axes, and fills `picture` afterwards.

    Without pyplot, so nothing shows twice.
    """
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.text import Text

    style = STYLE | {"font.family": ["DejaVu Sans", *chinese_font()]}
    with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure((width, height), layout="constrained")
        yield figure.subplots(rows, columns, squeeze=False)
        has_chinese = any(CHINESE.search(text.get_text()) for text in figure.findobj(Text))
        if has_chinese and not chinese_font() and unsaid:
            figure.supxlabel(unsaid.pop(), size=8, color=RED)
        figure.savefig(buffer := io.BytesIO(), format="png", dpi=96, metadata={"Software": None})
    picture.png = buffer.getvalue()


def log_axis(axis: Any) -> None:
    """Plain labels: the usual ones are written in the math notation that STYLE turns off."""
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")
