"""Draw boxes on a picture. Each has its class's number, inside the picture and clear of others."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from ..standalone.pictures import colour_of, free_spot
from .boxes import MASK_CELLS, MASK_SIDE

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_DRAWN = 15
SIDE = 150  # The picture's longer side has at least this many points, the unit of a font's size.


def draw_boxes(axes: "Axes", rows: Tensor, shape: Sequence[int]) -> None:
    """`rows` come best first, and `shape` is the picture's height and width."""
    axes.autoscale(False)
    scale, tags = SIDE / max(shape), list[tuple]()
    whole = scale * (shape[-1] - 1), scale * (shape[0] - 1)
    for x1, y1, x2, y2, _, number, *more in rows[:MOST_DRAWN].nan_to_num(0, 0, 0).tolist():
        text, colour = f"{number:.0f}", np.divide(colour_of(int(number)), 255)
        axes.plot([x1, x2, x2, x1, x1], [y1, y1, y2, y2, y1], color=colour, linewidth=1.2)
        if len(more) < MASK_CELLS and len(more) % 2 == 0:
            axes.plot(more[::2], more[1::2], ".", color="lime", markersize=3)
        elif len(more) == MASK_CELLS:
            draw_mask(axes, more, (x1, x2, y2, y1))
        size = 5.5 * len(text) + 2, 10
        tags.append(free_spot([scale * x1, scale * y1 - size[1]], size, whole, tags))  # Above it.
        left, top = np.add(tags[-1][:2], 1) / scale
        box = {"facecolor": colour, "pad": 0.5, "linewidth": 0}
        axes.text(left, top, text, size=8, va="top", bbox=box, in_layout=False)
    caption = f"{len(rows)} {'box' if len(rows) == 1 else 'boxes'}"
    if len(rows):
        caption += f", the best with {rows[0, 4]:.0%}"
    if len(rows) > MOST_DRAWN:
        caption += f"\nThe best {MOST_DRAWN} are drawn"
    axes.set_axis_on()
    axes.set(xticks=[], yticks=[], xlabel=caption)


def draw_mask(axes: "Axes", cells: list[float], extent: tuple[float, float, float, float]) -> None:
    tint = np.zeros((MASK_SIDE, MASK_SIDE, 4))
    tint[..., 1] = 1  # Green,
    tint[..., 3] = np.reshape(cells, tint.shape[:2]).clip(0, 1) / 2  # and at most half opaque.
    axes.imshow(tint, extent=extent)
