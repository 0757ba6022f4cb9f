"""Input smoothing: raise a quiet channel before it is rounded, and lower its weights to match.

The channel then gets more of the input's grid, and its weights less of theirs.
"""

from typing import Any

import torch
from torch import Tensor, fx, nn

from ..core.targets import Target
from ..graph import Graph
from ..graph.graph import operator_name, point
from ..graph.plan import per_column
from ..graph.points import norm_after, only_user
from .observe import Ranges

MOST_GAIN = 32
MOST_SURPRISE = 1.3


def readers(graph: Graph, name: str) -> list[str]:
    return [layer for layer in graph.layers if graph.point_of[layer] == name]


def can_smooth(graph: Graph, target: Target, name: str) -> bool:
    """Between integer kernels there is no place for a multiply, so the conv before must take the gain."""
    if not target.integer_between_layers:
        return True
    first, *_ = markers = [n for n in graph.nodes.nodes if n.target is point and n.args[1] == name]
    source: Any = first.args[0]
    source = source.args[0] if operator_name(source) == "relu" else source

    def is_conv(node: fx.Node) -> bool:
        called_once = node.op == "call_module" and len(graph.calls(str(node.target))) == 1
        return called_once and isinstance(graph.modules[str(node.target)], nn.Conv2d)

    def passes_on(node: fx.Node) -> bool:
        return operator_name(node) == "sym_size" or (operator_name(node) == "max_pool2d" and only_user(node) in markers)

    return is_conv(source) and all(is_conv(user) or passes_on(user) for marker in markers for user in marker.users)


def expected_noise(graph: Graph, name: str, inputs: Ranges, gain: Tensor, per_channel: bool, levels: int) -> float:
    """At the output of one layer, from rounding its input and its weights, up to a constant factor."""
    layer: Any = graph.modules[name]
    norm: Any = norm_after(graph, name)
    weight = (layer.weight / per_column(layer, gain)).flatten(1)
    from_input = weight.square().sum(1) * ((inputs.largest * gain).max() / 255) ** 2
    largest = weight.abs().amax(1) if per_channel else weight.abs().max()
    power = per_column(layer, inputs.squares / inputs.count * gain**2).flatten(1).sum(1) * layer.weight[0, 0].numel()
    matters = norm.weight.square() / (norm.running_var + norm.eps) if norm else 1
    return float((matters * (from_input + (largest / levels) ** 2 * power)).sum())


def smoothing_gain(graph: Graph, target: Target, name: str, inputs: Ranges, early: Ranges, stretch: bool) -> Tensor | None:
    """Per channel of a point, the gain with the least expected noise; None if that is no gain at all.

    `early` holds the ranges of the first few samples. Deep in a model, a channel can be quiet on many
    samples and loud on the next; if gains from those few would have clipped the others, we leave it be.
    """

    def gain_for(ranges: Ranges, strength: float) -> Tensor:
        floor = ranges.largest.median().clamp(min=ranges.largest.max() / MOST_GAIN)
        return (ranges.largest.max() / ranges.largest.clamp(min=floor)) ** strength

    def surprise(gain: Tensor) -> Tensor:
        return (inputs.largest * gain).max() / (early.largest * gain).max()

    def noise(strength: float) -> float:
        gain, per_channel = gain_for(inputs, strength), stretch or target.affine
        return sum(expected_noise(graph, r, inputs, gain, per_channel, target.weight_levels) for r in readers(graph, name))

    if early.largest.max() <= 0 or not can_smooth(graph, target, name):
        return None
    usual = surprise(torch.ones_like(inputs.largest))
    best = min((s for s in (0, 0.25, 0.5, 0.75, 1) if surprise(gain_for(early, s)) < MOST_SURPRISE * usual), key=noise)
    return gain_for(inputs, best) if noise(best) < 0.8 * noise(0) else None
