"""Inlets: the tensors that layers read. Whatever scales one must serve all of its layers."""

from dataclasses import dataclass
from typing import Any

from torch import fx

from ...graph import Graph


@dataclass(frozen=True)
class Inlet:
    """Layers that read the same tensor with the same padding. One adapter serves them all."""

    layers: tuple[str, ...]
    sources: tuple[fx.Node, ...]  # One for each call of a layer.
    padding: tuple[int, int]


def markers_of(graph: Graph, name: str) -> list[fx.Node]:
    """The points in front of a layer's calls."""
    return [call.all_input_nodes[0] for call in graph.calls(name)]


def inlets(graph: Graph) -> list[Inlet]:
    layers: dict[Any, list[str]] = {}
    for name in graph.layers:
        if any(call.meta["host"] for call in graph.calls(name)):
            continue  # The host shares these weights, and has no adapter.
        sources = tuple(marker.all_input_nodes[0] for marker in markers_of(graph, name))
        padding = getattr(graph.modules[name], "padding", (0, 0))
        layers.setdefault((sources, padding), []).append(name)
    return [Inlet(tuple(names), *key) for key, names in layers.items()]
