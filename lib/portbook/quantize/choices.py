"""Plain min-max: from the ranges that calibration saw to a plan. improve/ starts from it."""

from typing import Any

from ..core.targets import Target
from ..graph import Graph
from ..graph.plan import Grid, Plan, Weights, per_row, scale_for, shifted_grid, symmetric_grid
from .observe import Ranges, RangesAt


def min_max_plan(graph: Graph, target: Target, ranges: RangesAt) -> Plan:
    """A grid for each layer's input, and its rounded weights."""
    points = [point for point, owner in graph.points.items() if owner in graph.layers]
    grids = {point: min_max_grid(ranges[point], target) for point in points}
    weights = {name: min_max_weights(graph.modules[name], target) for name in graph.layers}
    return Plan(grids, weights)


def min_max_grid(ranges: Ranges, target: Target) -> Grid:
    """The grid that just holds every value that was seen."""
    if target.affine:
        return shifted_grid(ranges.low.min(), ranges.high.max())
    return symmetric_grid(ranges.largest.max(), bits=8)


def min_max_weights(layer: Any, target: Target) -> Weights:
    """Each weight goes to the nearest step, and the largest one to the last step."""
    weight = layer.weight.detach()
    largest = weight.abs().max()
    if target.affine:  # Each filter has a scale. A much finer one could overflow the 32-bit bias.
        largest = weight.abs().flatten(1).amax(1).clamp(min=largest / 2**12)
    scale = scale_for(largest, target.weight_levels)
    steps = (weight * per_row(weight, scale)).round()
    bias = None if layer.bias is None else layer.bias.detach()
    return Weights(8, steps / per_row(weight, scale), bias, scale)
