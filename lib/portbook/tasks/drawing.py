"""What the tasks' pictures share."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import chain, count, repeat
from typing import TYPE_CHECKING
from unicodedata import east_asian_width

from torch import Tensor

if TYPE_CHECKING:
    from matplotlib.axes import Axes


BLUE, PALE, ORANGE, GREY, RED = "#2b6cb0", "#90cdf4", "#dd6b20", "#a0aec0", "#c53030"


def colours() -> Iterator[str]:
    """The reference model's, and then the others'."""
    return chain([BLUE], repeat(ORANGE))


def shortened(names: Sequence[str], length: int) -> list[str]:
    """These names, short enough for a figure.

    Without their middles. As much is kept as tells them apart, on several lines if need be.
    """
    for kept in count(length, step=4):
        half = kept // 2
        cut = [name if len(name) <= kept else f"{name[:half]}…{name[1 - half :]}" for name in names]
        if len(set(cut)) == len(set(names)):
            break
    return [textwrap.fill(name, length) if kept > length else name for name in cut]


def wrapped(text: str, columns: int) -> list[str]:
    """A Chinese character is as wide as two letters."""
    is_wide = any(east_asian_width(character) in "WF" for character in text)
    return textwrap.wrap(text, columns // 2 if is_wide else columns, subsequent_indent="  ")


def draw_input(axes: "Axes", x: Tensor) -> None:
    """An image, stretched to its own range; anything else as a line."""
    if x.dim() == 4 and x.shape[1] <= 4:
        pixels = x[0, :3].float()
        if len(pixels) < 3:  # The first channel, in grey.
            pixels = pixels[:1].expand(3, -1, -1)
        pixels = pixels - pixels.min()
        pixels = pixels / pixels.max().clamp(min=1e-9)
        axes.imshow(pixels.permute(1, 2, 0).numpy())
        axes.set_axis_off()
    else:
        axes.plot(x.flatten()[:2000].float().numpy(), color=BLUE, linewidth=0.8)
        axes.set(xlabel="position", ylabel="value")


def write(panels: Sequence["Axes"], texts: Sequence[str]) -> None:
    """Each model's answer in words, and in red where it is not the first one's."""
    for axes, text in zip(panels, texts, strict=True):
        colour = BLUE if text == texts[0] else RED
        lines = textwrap.fill(text, 20, max_lines=6) or "(nothing)"
        axes.text(0.5, 0.5, lines, size=13, color=colour, ha="center", va="center")
        axes.set_axis_off()
