"""From what calibration saw and a set of choices to a plan.

Each choice is one rung of the ladder.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from torch import Tensor, nn

from ...core.arithmetic import Arithmetic
from ...graph import Graph
from ...graph.plan import (
    Grid,
    Plan,
    Weights,
    centred_grid,
    per_channel,
    per_column,
    per_row,
    scale_for,
    shifted_grid,
    symmetric_grid,
)
from ..observe import Ranges, RangesAt
from ..rounding import round_with_feedback
from .headroom import Headroom
from .inlets import inlets

# BatchNorm's weight is divided by the stretch, and must not vanish in half precision.
MOST_STRETCH = 128
SAFE_IN_HALF = 16384  # A quarter of the largest half-precision number.


class Adapter(NamedTuple):
    gain: Tensor  # By channel. It takes the place of any gain that the point's stream carries.
    centred: bool


@dataclass(frozen=True)
class Choices:
    stretched: frozenset[str] = frozenset()  # Layers with a weight scale per output channel.
    feedback: bool = False  # Error-aware rounding.
    carried: Mapping[str, Tensor] = field(default_factory=dict)  # By point: its stream's gain.
    row_gains: Mapping[str, Tensor] = field(default_factory=dict)  # The same, by its writers.
    adapters: Mapping[str, Adapter] = field(default_factory=dict)  # By point.
    # By point, where it has a gain.
    headrooms: Mapping[str, Headroom] = field(default_factory=dict)
    clips: Mapping[str, float] = field(default_factory=dict)  # By point: the share of its range.

    def gain_at(self, point: str) -> Tensor | None:
        return self.adapters[point].gain if point in self.adapters else self.carried.get(point)


def make_grids(
    graph: Graph, arithmetic: Arithmetic, ranges: RangesAt, choices: Choices
) -> dict[str, Grid]:
    return {
        point: make_grid(graph.modules[owner], arithmetic, ranges[point], choices, point)
        for point, owner in graph.points.items()
        if owner in graph.layers
    }


def make_grid(
    layer: nn.Module, arithmetic: Arithmetic, ranges: Ranges, choices: Choices, point: str
) -> Grid:
    gain = choices.gain_at(point)
    if gain is not None:
        ranges = choices.headrooms.get(point, Headroom()).around(ranges).scaled(gain)
        gain = per_channel(layer, gain)
    if gain is not None and point in choices.adapters and choices.adapters[point].centred:
        return centred_grid(ranges.low, ranges.high, gain)
    share = choices.clips.get(point, 1.0)
    if arithmetic.affine:
        return shifted_grid(ranges.low.min() * share, ranges.high.max() * share, gain)
    return symmetric_grid(ranges.largest.max() * share, 8, gain)


def make_weights(
    graph: Graph,
    arithmetic: Arithmetic,
    ranges: RangesAt,
    choices: Choices,
    name: str,
    correlations: Tensor | None = None,
) -> Weights:
    """Round one layer's weights.

    `correlations`, of the layer's inputs, are for error-aware rounding.
    """
    layer, levels, point = graph.modules[name], arithmetic.weight_levels, graph.point_of[name]
    bias = None if layer.bias is None else layer.bias.detach()
    gain = choices.gain_at(point)
    columns = layer.weight.new_ones(()) if gain is None else per_column(layer, gain)
    weight = layer.weight.detach() / columns
    largest = weight.abs().flatten(1).amax(1)
    rows = choices.row_gains.get(name, 1)
    if arithmetic.affine:
        # A smaller one could overflow the 32-bit bias.
        largest = largest.clamp(min=largest.max() / 2**12)
    elif name in choices.stretched:
        largest = stretched(layer, largest * rows, ranges[point], rows) / rows
    else:
        largest = (largest * rows).max() / rows
    scale = scale_for(largest, levels)
    exact = weight * per_row(weight, scale)
    steps = exact.round()
    if choices.feedback and correlations is not None:
        groups = getattr(layer, "groups", 1)
        steps = round_with_feedback(exact, correlations, columns, groups, levels)
        # A checkpoint's scale is 127 / the largest weight, so that one stays.
        top = (weight * per_row(weight, largest.new_ones(()) * rows)).abs().argmax()
        steps.view(-1)[top] = exact.flatten()[top].round()
    return Weights(8, steps / per_row(weight, scale) * columns, bias, scale)


def stretched(layer: Any, largest: Tensor, inputs: Ranges, rows: Tensor | int) -> Tensor:
    """Each channel's own range, as far as its stretched output surely fits in half precision."""
    reach = (layer.weight.abs() * per_column(layer, inputs.largest)).flatten(1).sum(1)
    reach = reach if layer.bias is None else reach + layer.bias.abs()
    most = (SAFE_IN_HALF / (reach * rows)).clamp(1, MOST_STRETCH)
    return largest.maximum(largest.max() / most)


def widen(
    graph: Graph, ranges: RangesAt, narrow: Plan, bits: Mapping[str, int], optimized: bool
) -> Plan:
    """The plan with these layers at the wider width.

    So fine a grid needs no rung, only headroom for larger inputs.
    """
    wide = {name: width for name, width in bits.items() if width > narrow.weights[name].bits}
    plan = replace(narrow, grids=dict(narrow.grids), weights=dict(narrow.weights))
    if not wide:
        return plan
    # An adapter that also serves a narrow layer stays.
    mixed = [inlet for inlet in inlets(graph) if not wide.keys() >= set(inlet.layers)]
    sharing = {name for inlet in mixed for name in inlet.layers}
    # An integer kernel may read what a float layer has written.
    narrow_calls = [call for name in graph.layers if name not in wide for call in graph.calls(name)]
    read = {call.all_input_nodes[0].args[1] for call in narrow_calls}
    for point, owner in graph.points.items():
        if wide.get(owner) == 32:
            if point not in read:
                del plan.grids[point]
        elif owner in wide and owner in sharing and narrow.grids[point].gain is not None:
            plan.grids[point] = finer(narrow.grids[point])
        elif owner in wide:
            headroom = 2 if optimized else 1
            plan.grids[point] = symmetric_grid(ranges[point].largest.max() * headroom, 16)
    for name, width in wide.items():
        layer, grid = graph.modules[name], plan.grids.get(graph.point_of[name])
        columns = 1 if not grid or grid.gain is None else per_column(layer, grid.gain.flatten())
        weight = layer.weight.detach() / columns
        scale = scale_for(weight.abs().max(), 2**15 - 1)
        values = weight if width == 32 else (weight * scale).round() / scale
        plan.weights[name] = Weights(width, values * columns, layer.bias, scale)
    return plan


def finer(grid: Grid) -> Grid:
    """An 8-bit grid as a 16-bit one with twice the range."""
    assert grid.scale is not None
    shift = None if grid.shift is None else grid.shift * 128
    return Grid(grid.scale * 128, -(2**15), 2**15 - 1, grid.gain, shift)
