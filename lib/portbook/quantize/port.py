"""From a plan to the model that is saved."""

from collections.abc import Mapping
from dataclasses import replace

from ..graph import Graph
from ..graph.plan import Port
from .improve.choices import widen
from .improve.equalization import carry_gains
from .result import Quantization


def make_port(graph: Graph, result: Quantization, bits: Mapping[str, int] | None = None) -> Port:
    """The quantized model, exactly as it is saved. Call it with a tuple of inputs to simulate it.

    Args:
        graph: The one that was quantized. It is not changed.
        result: From `quantize`.
        bits: Other widths to try, by layer.
    """
    ranges, copy = dict(result.ranges), graph.copy()
    plan = carry_gains(copy, result.narrow, ranges)
    plan = widen(copy, ranges, plan, {**result.bits, **(bits or {})}, result.optimized)
    port = Port(copy, replace(plan, half=result.half), original=graph)
    return graph.target.build(port, replace(result, ranges=ranges))
