"""From what calibration saw and a set of choices to a plan. Each choice is one rung of the ladder."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from ..core.targets import Target
from ..graph import Graph
from ..graph.points import norm_after
from .observe import BINS, Ranges, Seen
from ..graph.plan import Grid, Plan, Weights, per_channel, per_column, per_row, scale_for, shifted_grid, symmetric_grid
from .rounding import round_with_feedback

MOST_STRETCH = 128  # BatchNorm's weight is divided by the stretch, and must not vanish in half precision.
SAFE_IN_HALF = 16384  # A quarter of the largest half-precision number.
MOST_GAIN = 32


@dataclass(frozen=True)
class Choices:
    stretch: bool = False  # A weight scale per output channel.
    gains: Mapping[str, Tensor] = field(default_factory=dict)  # Smoothing, by point.
    centred: frozenset[str] = frozenset()  # Points whose grid is shifted onto their values.
    clips: Mapping[str, float] = field(default_factory=dict)  # By point: the share of the range to keep.
    feedback: bool = False  # Error-aware rounding.
    bits: Mapping[str, int] = field(default_factory=dict)  # The layers that have another width.


def make_plan(graph: Graph, target: Target, seen: Seen, choices: Choices) -> Plan:
    plan = Plan({name: grid for name in graph.points if (grid := make_grid(graph, target, seen, choices, name))})
    plan.weights = {name: make_weights(graph, target, seen, choices, name) for name in graph.layers}
    return plan


def make_grid(graph: Graph, target: Target, seen: Seen, choices: Choices, name: str) -> Grid | None:
    owner = graph.points[name]
    bits = choices.bits.get(owner, target.widths[0])
    if bits == 32 or owner not in graph.layers:
        return None
    if not target.integer:
        return Grid(None)
    ranges, gain = seen.points[name], choices.gains.get(name)
    if bits == 16:  # So fine a grid needs no help.
        return symmetric_grid(ranges.largest.max(), bits)
    factor = choices.clips.get(name, 1.0) * (1 if gain is None else gain)
    low, high = (ranges.low * factor).min(), (ranges.high * factor).max()
    gain = None if gain is None else per_channel(graph.modules[owner], gain)
    if target.affine or name in choices.centred:
        return shifted_grid(low, high, gain)
    return symmetric_grid(torch.maximum(-low, high), bits, gain)


def make_weights(graph: Graph, target: Target, seen: Seen, choices: Choices, name: str) -> Weights:
    layer, bits = graph.modules[name], choices.bits.get(name, target.widths[0])
    bias = None if layer.bias is None else layer.bias.detach()
    if bits == 32 or not target.integer:
        return Weights(bits, layer.weight.detach().to(torch.half if bits == 16 else torch.float), bias, torch.ones(()))
    levels = target.weight_levels if bits == 8 else 2**15 - 1
    gain = choices.gains.get(graph.point_of[name]) if bits == 8 else None
    columns = torch.ones((), device=layer.weight.device) if gain is None else per_column(layer, gain)
    weight = layer.weight.detach() / columns
    largest = weight.abs().flatten(1).amax(1)
    if target.affine:
        largest = largest.clamp(min=largest.max() / 2**12)  # A smaller one could overflow the 32-bit bias.
    elif choices.stretch and bits == 8:
        largest = stretched(graph, name, largest, seen.points[graph.point_of[name]])
    else:
        largest = largest.max()
    scale = scale_for(largest, levels)
    steps = weight * per_row(weight, scale)
    if choices.feedback and bits == 8:
        steps = round_with_feedback(steps, seen.correlations[name], columns, getattr(layer, "groups", 1), levels)
    return Weights(bits, steps.round() / per_row(weight, scale) * columns, bias, scale)


def stretched(graph: Graph, name: str, largest: Tensor, inputs: Ranges) -> Tensor:
    """Each channel's own range, as far as its stretched output surely fits in half precision."""
    layer = graph.modules[name]
    reach = (layer.weight.abs() * per_column(layer, inputs.largest)).flatten(1).sum(1)
    reach = reach if layer.bias is None else reach + layer.bias.abs()
    own = largest.maximum(largest.max() / (SAFE_IN_HALF / reach).clamp(1, MOST_STRETCH))
    # With no BatchNorm to undo it, a stretch costs a multiply on the chip, so it must be worth 1 dB.
    worth_it = norm_after(graph, name) or own.square().mean() < 0.8 * largest.max() ** 2
    return own if worth_it else largest.max()


def smoothing_gain(graph: Graph, name: str, inputs: Ranges, stretch: bool) -> Tensor | None:
    """Per input channel, the gain with the least expected noise at the layer's output; None if it is 1.

    Raising a small channel gives it more of the input's grid, and its weights less of theirs.
    """
    layer: Any = graph.modules[name]
    norm: Any = norm_after(graph, name)
    matters = norm.weight.square() / (norm.running_var + norm.eps) if norm else torch.ones_like(layer.weight.flatten(1)[:, 0])
    power = inputs.squares / inputs.count
    squares, peaks = (layer.weight.square().unsqueeze(-1).flatten(2).sum(2), layer.weight.abs().unsqueeze(-1).flatten(2).amax(2))
    taps = layer.weight[0, 0].numel()

    def noise(gain: Tensor) -> float:
        columns = per_column(layer, gain).flatten(1)
        from_input = (squares / columns**2).sum(1) * (inputs.largest * gain).max() ** 2
        rows = (peaks / columns).amax(1)
        from_weight = (rows if stretch else rows.max()) ** 2 * taps * per_column(layer, power * gain**2).flatten(1).sum(1)
        return float((matters * (from_input + from_weight)).sum())

    if inputs.largest.max() <= 0:
        return None
    room = (inputs.largest.max() / inputs.largest).clamp(max=MOST_GAIN)
    best = min((room**strength for strength in (0.25, 0.5, 0.75)), key=noise)
    return best if noise(best) < 0.8 * noise(torch.ones_like(room)) else None


def best_clip(counts: Tensor, grid: Grid) -> float:
    """The share of the range to keep, for the least squared error on this histogram."""
    edges = torch.linspace(grid.low, grid.high, BINS + 1, dtype=counts.dtype, device=counts.device)
    values = (edges[1:] + edges[:-1]) / 2
    shares = torch.linspace(1, 0.3, 29, dtype=counts.dtype, device=counts.device)[:, None]
    clipped = values - values.clamp(grid.low * shares, grid.high * shares)
    # Zero is on every grid. Rare large values carry more than their squares say, so their loss counts more.
    rounded = (values.abs() > 0.5) * shares**2 / 12
    return float(shares[((rounded + CLIP * clipped**2) * counts).sum(1).argmin()])


CLIP = 4


def with_bits(graph: Graph, target: Target, seen: Seen, choices: Choices, plan: Plan, bits: Mapping[str, int]) -> Plan:
    """The same plan, with these layers at other widths."""
    choices = replace(choices, bits={**choices.bits, **bits})
    grids = {name: grid for name in graph.points if (grid := make_grid(graph, target, seen, choices, name))}
    return Plan(grids, plan.weights | {name: make_weights(graph, target, seen, choices, name) for name in bits})
