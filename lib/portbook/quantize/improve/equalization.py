"""Equalization: choose a gain for each stream, and put those gains into a graph."""

from dataclasses import replace

from torch import Tensor

from ...graph import Graph
from ...graph.plan import Plan, Weights, per_channel, per_column, per_row
from ..observe import Ranges
from .choices import Choices
from .smoothing import Noise, NoiseModel, best_gain
from .streams import Stream, carry, streams


def stream_gains(model: NoiseModel, streams: list[Stream], choices: Choices) -> Choices:
    """The best gain for each stream. Points with an adapter do not depend on it."""
    graph, carried, rows = model.graph, dict[str, Tensor](), dict[str, Tensor]()
    for stream in streams:
        noises: list[Noise] = []
        for point in (point for point in stream.points if point not in choices.adapters):
            noises += model.of_point(point, centred=model.arithmetic.affine)
        for name in (name for name in stream.readers if name in graph.layers):
            if graph.point_of[name] not in choices.adapters:
                noises += model.of_columns(name, name in choices.stretched)
        for name in (name for name in stream.writers if name not in choices.stretched):
            noises += model.of_rows(name)
        if not noises:
            continue
        gain = best_gain(noises).gain.to(model.device)
        if gain.max() > 1:
            carried |= dict.fromkeys(stream.points, gain)
            rows |= dict.fromkeys(stream.writers, gain)
    return replace(choices, carried=carried, row_gains=rows)


def carry_gains(graph: Graph, narrow: Plan, ranges: dict[str, Ranges]) -> Plan:
    """Put the free gains into `graph` and `ranges`, and return the plan for that graph."""
    plan = Plan(dict(narrow.grids), dict(narrow.weights))
    for stream in streams(graph):
        if (gain := narrow.carried.get(stream.points[0])) is not None:
            carry(graph, stream, gain)
            follow_gain(graph, plan, ranges, stream, gain)
    return plan


def follow_gain(
    graph: Graph, plan: Plan, ranges: dict[str, Ranges], stream: Stream, gain: Tensor
) -> None:
    """Restate the plan for a graph that now carries this gain. No integer changes."""
    for name in plan.weights.keys() & stream.writers:
        old = plan.weights[name]
        values = old.values * per_row(old.values, gain)
        plan.weights[name] = Weights(old.bits, values, graph.modules[name].bias, old.scale / gain)
    for name in plan.weights.keys() & stream.readers:
        old = plan.weights[name]
        plan.weights[name] = replace(old, values=old.values / per_column(graph.modules[name], gain))
    for point in stream.points:
        ranges[point] = ranges[point].scaled(gain)
        if (grid := plan.grids.get(point)) and grid.gain is not None:
            rest = grid.gain / per_channel(graph.modules[graph.points[point]], gain)
            is_done = grid.shift is None and bool((rest == 1).all())
            plan.grids[point] = replace(grid, gain=None if is_done else rest)
