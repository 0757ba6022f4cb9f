"""Input smoothing: raise a quiet channel before rounding, and lower the weights that read it.

The channel then gets more of the input's grid, and its weights less of theirs.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn

from ..core.targets import Target
from ..graph import Graph
from ..graph.graph import operator_name, point
from ..graph.plan import per_column
from ..graph.points import norm_after
from .choices import Choices
from .observe import Ranges, RangesAt

MOST_GAIN = 32
MOST_SURPRISE = 1.3
FEWEST_VALUES = 5000  # Per channel. A channel's range cannot be told from fewer.


@dataclass
class Stream:
    """Points that must share one gain, any convs that apply it, and the layers that undo it."""

    points: list[str]
    writers: list[str]
    readers: list[str]


def streams(graph: Graph, target: Target) -> list[Stream]:
    """Integer kernels leave no place for a multiply, so the convs before a point take its gain.

    A positive gain passes through ReLU and max pooling, and through a sum if both sides have it.
    """
    if not target.integer_between_layers:
        return [Stream([graph.point_of[name]], [], [name]) for name in graph.layers]

    def passes(node: fx.Node) -> bool:
        same_shapes = [used.meta.get("shape") for used in node.all_input_nodes] == [
            node.meta.get("shape")
        ] * 2
        return operator_name(node) in ("point", "relu", "max_pool2d") or (
            operator_name(node) == "add" and same_shapes
        )

    def is_conv(node: fx.Node) -> bool:
        called_once = node.op == "call_module" and len(graph.calls(str(node.target))) == 1
        return called_once and isinstance(graph.modules[str(node.target)], nn.Conv2d)

    found, done = [], set()
    for start in (node for node in graph.nodes.nodes if node.target is point and node not in done):
        inside, writers, readers = [start], list[fx.Node](), list[fx.Node]()
        waiting = [start]
        while waiting:
            node = waiting.pop()
            before = node.all_input_nodes if node in inside else []
            after = [user for user in node.users if operator_name(user) != "sym_size"]
            for other, ends in [(n, writers) for n in before] + [(n, readers) for n in after]:
                side = inside if passes(other) else ends
                if other not in side:
                    side.append(other)
                    waiting += [other] if side is not readers else []
        done.update(inside)
        if all(map(is_conv, writers + readers)):
            names = dict.fromkeys(str(node.args[1]) for node in inside if node.target is point)
            found.append(
                Stream(list(names), *([str(n.target) for n in side] for side in (writers, readers)))
            )
    return found


def expected_noise(
    graph: Graph, name: str, inputs: Ranges, gain: Tensor, per_channel: bool, levels: int
) -> float:
    """At one layer's output, from rounding its input and its weights, up to a constant factor."""
    layer: Any = graph.modules[name]
    norm: Any = norm_after(graph, name)
    weight = (layer.weight / per_column(layer, gain)).flatten(1)
    from_input = weight.square().sum(1) * ((inputs.largest * gain).max() / 255) ** 2
    largest = weight.abs().amax(1) if per_channel else weight.abs().max()
    power = (
        per_column(layer, inputs.squares / inputs.count * gain**2).flatten(1).sum(1)
        * layer.weight[0, 0].numel()
    )
    matters = norm.weight.square() / (norm.running_var + norm.eps) if norm else 1
    return float((matters * (from_input + (largest / levels) ** 2 * power)).sum())


def smoothing_gains(
    graph: Graph,
    target: Target,
    points: list[str],
    seen: RangesAt,
    early: RangesAt,
    choices: Choices,
) -> tuple[dict[str, Tensor], list[str]]:
    """The gains that help at these points and those sharing them, and who undoes them."""
    gains: dict[str, Tensor] = {}
    readers = []
    for stream in (stream for stream in streams(graph, target) if set(stream.points) & set(points)):
        if (gain := best_gain(graph, target, stream, seen, early, choices)) is not None:
            gains |= dict.fromkeys(stream.points, gain)
            readers += stream.readers
    return gains, readers


def best_gain(
    graph: Graph, target: Target, stream: Stream, seen: RangesAt, early: RangesAt, choices: Choices
) -> Tensor | None:
    """Per channel, the gain with the least expected noise; None if that is no gain at all.

    `early` holds the ranges of the first few samples. Deep in a model, a channel can be quiet on
    many samples and loud on the next; if gains from those few would have clipped the others, we
    leave it be.
    """

    def gain_for(ranges: RangesAt, strength: float) -> Tensor:
        loudness = torch.stack(
            [ranges[p].largest / ranges[p].largest.max() for p in stream.points]
        ).amax(0)
        return loudness.clamp(min=max(float(loudness.median()), 1 / MOST_GAIN)) ** -strength

    def surprise(strength: float) -> float:
        gain = gain_for(early, strength)
        return max(
            float((seen[p].largest * gain).max() / (early[p].largest * gain).max())
            for p in stream.points
        )

    def noise(strength: float) -> float:
        # Error-aware rounding is worth about that.
        levels = target.weight_levels * (3 if choices.feedback else 1)
        settings = (gain_for(seen, strength), choices.stretch or target.affine, levels)
        return sum(
            expected_noise(graph, name, seen[graph.point_of[name]], *settings)
            for name in stream.readers
        )

    if any(seen[p].count < FEWEST_VALUES or early[p].largest.max() <= 0 for p in stream.points):
        return None
    best = min(
        (s for s in (0, 0.25, 0.5, 0.75, 1) if surprise(s) < MOST_SURPRISE * surprise(0)), key=noise
    )
    return gain_for(seen, best) if noise(best) < 0.8 * noise(0) else None
