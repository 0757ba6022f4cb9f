"""From what calibration saw and a set of choices to a plan.

Each choice is one rung of the ladder.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..core.targets import Target
from ..graph import Graph
from ..graph.plan import (
    Grid,
    Plan,
    Weights,
    per_channel,
    per_column,
    per_row,
    scale_for,
    shifted_grid,
    symmetric_grid,
)
from ..graph.points import norm_after
from .observe import Ranges, RangesAt, Seen
from .rounding import round_with_feedback

# BatchNorm's weight is divided by the stretch, and must not vanish in half precision.
MOST_STRETCH = 128
SAFE_IN_HALF = 16384  # A quarter of the largest half-precision number.


@dataclass(frozen=True)
class Choices:
    stretch: bool = False  # A weight scale per output channel.
    gains: Mapping[str, Tensor] = field(default_factory=dict)  # Smoothing, by point.
    centred: frozenset[str] = frozenset()  # Points whose grid is shifted onto their values.
    # By point: the share of the range to keep.
    clips: Mapping[str, float] = field(default_factory=dict)
    feedback: bool = False  # Error-aware rounding.


def min_max_plan(graph: Graph, target: Target, seen: Seen) -> Plan:
    weights = {name: make_weights(graph, target, seen, Choices(), name) for name in graph.layers}
    return Plan(make_grids(graph, target, seen, Choices()), weights)


def make_grids(graph: Graph, target: Target, seen: Seen, choices: Choices) -> dict[str, Grid]:
    grids = {}
    for name, owner in graph.points.items():
        if owner not in graph.layers:
            continue
        ranges, gain = seen.points[name], choices.gains.get(name)
        factor = choices.clips.get(name, 1.0) * (1 if gain is None else gain)
        low, high = (ranges.low * factor).min(), (ranges.high * factor).max()
        gain = None if gain is None else per_channel(graph.modules[owner], gain)
        if not target.integer:
            grids[name] = Grid(None)
        elif target.affine or name in choices.centred:
            grids[name] = shifted_grid(low, high, gain)
        else:
            grids[name] = symmetric_grid(torch.maximum(-low, high), 8, gain)
    return grids


def make_weights(graph: Graph, target: Target, seen: Seen, choices: Choices, name: str) -> Weights:
    layer, levels = graph.modules[name], target.weight_levels
    bias = None if layer.bias is None else layer.bias.detach()
    if not target.integer:
        return Weights(16, layer.weight.detach().half(), bias, torch.ones(()))
    gain = choices.gains.get(graph.point_of[name])
    columns = (
        torch.ones((), device=layer.weight.device) if gain is None else per_column(layer, gain)
    )
    weight = layer.weight.detach() / columns
    largest = weight.abs().flatten(1).amax(1)
    if target.affine:
        # A smaller one could overflow the 32-bit bias.
        largest = largest.clamp(min=largest.max() / 2**12)
    elif choices.stretch:
        largest = stretched(graph, name, largest, seen.points[graph.point_of[name]])
    else:
        largest = largest.max()
    scale = scale_for(largest, levels)
    exact = weight * per_row(weight, scale)
    steps = exact.round()
    if choices.feedback:
        steps = round_with_feedback(
            exact, seen.correlations[name], columns, getattr(layer, "groups", 1), levels
        )
        # The vendor's scale is 127 / the largest weight, so that one stays.
        top = weight.abs().argmax()
        steps.view(-1)[top] = exact.flatten()[top].round()
    return Weights(8, steps / per_row(weight, scale) * columns, bias, scale)


def stretched(graph: Graph, name: str, largest: Tensor, inputs: Ranges) -> Tensor:
    """Each channel's own range, as far as its stretched output surely fits in half precision."""
    layer = graph.modules[name]
    reach = (layer.weight.abs() * per_column(layer, inputs.largest)).flatten(1).sum(1)
    reach = reach if layer.bias is None else reach + layer.bias.abs()
    own = largest.maximum(largest.max() / (SAFE_IN_HALF / reach).clamp(1, MOST_STRETCH))
    # With no BatchNorm to undo it, a stretch costs a multiply on the chip, so it must be worth 1
    # dB.
    worth_it = norm_after(graph, name) or own.square().mean() < 0.8 * largest.max() ** 2
    return own if worth_it else largest.max()


def widen(
    graph: Graph, ranges: RangesAt, narrow: Plan, bits: Mapping[str, int], optimized: bool
) -> Plan:
    """The plan with these layers at the wider width.

    So fine a grid needs no help but room for larger inputs.
    """
    wide = {name: width for name, width in bits.items() if width > narrow.weights[name].bits}
    plan = Plan(dict(narrow.grids), dict(narrow.weights))
    for point, owner in graph.points.items():
        if wide.get(owner) == 32:
            del plan.grids[point]
        elif owner in wide:
            plan.grids[point] = symmetric_grid(
                ranges[point].largest.max() * (2 if optimized else 1), 16
            )
    for name, width in wide.items():
        layer = graph.modules[name]
        scale = scale_for(layer.weight.abs().max(), 2**15 - 1)
        values = layer.weight.detach() if width == 32 else (layer.weight * scale).round() / scale
        plan.weights[name] = Weights(width, values, layer.bias, scale)
    return plan
