"""Recognise a YOLO head by what it computes, whatever its classes are called.

A head is stock if the published formulas turn some of the model's maps into the model's own boxes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor


@dataclass(frozen=True)
class Level:
    """One grid of the head. `boxes` and `scores` are indices among the maps that were searched."""

    stride: float
    boxes: int
    scores: int
    rows: int
    only_classes: bool  # No mask coefficients or landmarks follow, that the formulas would miss.
    anchors: list[list[float]] = field(default_factory=list)  # Width and height, in pixels.


@dataclass(frozen=True)
class Head:
    kind: Literal["yolov5", "yolov8"]
    levels: list[Level]

    @property
    def maps(self) -> set[int]:
        return {level.boxes for level in self.levels} | {level.scores for level in self.levels}


Grids = dict[int, Tensor]
LevelFinder = Callable[[Grids, Tensor, int], Level | None]


def find_head(maps: Sequence[Tensor], outputs: Sequence[Tensor], image: Tensor) -> Head | None:
    """The head that makes the model's first table of boxes from some of these maps, if any."""
    table = next((x for x in outputs if x.dim() == 3 and x.is_floating_point()), None)
    if table is None or image.dim() != 4 or min(table.shape[1:]) < 5:
        return None
    grids = {index: x for index, x in enumerate(maps) if x.dim() == 4 and len(x) == len(table)}
    if levels := find_levels(anchored_level, grids, table, image.shape[2]):
        return Head("yolov5", levels)
    if levels := find_levels(dfl_level, grids, table.transpose(1, 2), image.shape[2]):
        return Head("yolov8", levels)
    return None


def find_levels(find: LevelFinder, grids: Grids, rows: Tensor, height: int) -> list[Level]:
    """Each level explains the next rows. Empty unless all rows are explained."""
    levels = []
    while rows.shape[1]:
        if not (level := find(grids, rows, height)):
            return []
        levels.append(level)
        rows = rows[:, level.rows :]
    return levels


def is_close(ours: Tensor, theirs: Tensor, unit: float = 1.0) -> bool:
    return ours.shape == theirs.shape and torch.allclose(ours, theirs, rtol=1e-4, atol=1e-5 * unit)


def cell_corners(grid: Tensor) -> Tensor:
    """The x and y of each cell, row by row."""
    lines, columns = (torch.arange(count).float() for count in grid.shape[2:])
    return torch.cartesian_prod(lines, columns).flip(1)


def anchored_level(grids: Grids, rows: Tensor, height: int) -> Level | None:
    """YOLOv5: for each anchor and cell, a box, its objectness and its class scores."""
    width = rows.shape[2]
    for index, grid in grids.items():
        count = grid[0].numel() // width
        if grid.shape[1] % width or count > rows.shape[1]:
            continue
        cells = grid.flatten(2).unflatten(1, (-1, width)).transpose(2, 3).sigmoid()
        theirs = rows[:, :count].reshape(cells.shape)
        stride = height / grid.shape[2]
        centres = (cell_corners(grid) + 2 * cells[..., :2] - 0.5) * stride
        growth = (2 * cells[..., 2:4]) ** 2
        # The anchors that the model really uses, wherever it keeps them.
        anchors = theirs[..., 2:4].double().sum((0, 2)) / growth.double().sum((0, 2))
        boxes = torch.cat([centres, growth * anchors[:, None].float()], dim=3)
        if is_close(boxes, theirs[..., :4], height) and is_close(cells[..., 4], theirs[..., 4]):
            pixels = [[round(across, 3), round(down, 3)] for across, down in anchors.tolist()]
            only_classes = width > 5 and is_close(cells[..., 5:], theirs[..., 5:])
            # One map holds both the boxes and the scores.
            return Level(stride, index, index, count, only_classes, anchors=pixels)
    return None


def dfl_level(grids: Grids, rows: Tensor, height: int) -> Level | None:
    """YOLOv8 and YOLO11: for each cell, a box from one map, and class scores from another."""
    for scores, grid in grids.items():
        classes = grid.shape[1]
        count = grid[0, 0].numel()
        theirs = rows[:, :count]
        stride = height / grid.shape[2]
        if not is_close(grid.flatten(2).transpose(1, 2).sigmoid(), theirs[..., 4 : 4 + classes]):
            continue
        for boxes, bins in grids.items():
            fits = bins.shape[2:] == grid.shape[2:] and bins.shape[1] % 4 == 0
            if fits and is_close(dfl_boxes(bins) * stride, theirs[..., :4], height):
                only_classes = 4 + classes == rows.shape[2]
                return Level(stride, boxes, scores, rows=count, only_classes=only_classes)
    return None


def dfl_boxes(bins: Tensor) -> Tensor:
    """Centre and size, in cells. Each side's distance is the mean of a distribution over bins."""
    shares = bins.flatten(2).unflatten(1, (4, -1)).softmax(2).permute(0, 3, 1, 2)
    distances = shares @ torch.arange(shares.shape[3]).float()
    before, after = distances.chunk(2, dim=2)  # Left and top; right and bottom.
    centres = cell_corners(bins) + 0.5 + (after - before) / 2
    return torch.cat([centres, before + after], dim=2)
