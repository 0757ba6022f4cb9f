"""Plain min-max: from the ranges that calibration saw to a plan. improve/ starts from it."""

from typing import Any

from ..core.arithmetic import Arithmetic
from ..graph import Graph
from ..graph.capture import ForTarget
from ..graph.plan import Grid, Plan, Weights, per_row, scale_for, shifted_grid, symmetric_grid
from .observe import Ranges, RangesAt


def min_max_plan(graph: Graph, target: ForTarget, ranges: RangesAt) -> Plan:
    """A grid for each layer's input, and its rounded weights."""
    return plain_plan(graph, target.arithmetic, ranges)


def plain_plan(graph: Graph, arithmetic: Arithmetic, ranges: RangesAt) -> Plan:
    points = [point for point, owner in graph.points.items() if owner in graph.layers]
    grids = {point: min_max_grid(ranges[point], arithmetic) for point in points}
    weights = {name: min_max_weights(graph.modules[name], arithmetic) for name in graph.layers}
    return Plan(grids, weights)


def min_max_grid(ranges: Ranges, arithmetic: Arithmetic) -> Grid:
    """The grid that just holds every value that was seen."""
    if arithmetic.affine:
        return shifted_grid(ranges.low.min(), ranges.high.max())
    return symmetric_grid(ranges.largest.max(), bits=8)


def min_max_weights(layer: Any, arithmetic: Arithmetic) -> Weights:
    """Each weight goes to the nearest step, and the largest one to the last step."""
    weight = layer.weight.detach()
    largest = weight.abs().max()
    if arithmetic.affine:
        # Each filter has a scale. A much finer one could overflow the 32-bit bias.
        largest = weight.abs().flatten(1).amax(1).clamp(min=largest / 2**12)
    scale = scale_for(largest, arithmetic.weight_levels)
    steps = (weight * per_row(weight, scale)).round()
    bias = None if layer.bias is None else layer.bias.detach()
    return Weights(8, steps / per_row(weight, scale), bias, scale)
