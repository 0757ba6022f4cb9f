"""From a plan to the model that is saved."""

from collections.abc import Mapping
from dataclasses import replace

from ..core.targets import TARGETS
from ..graph import Graph
from ..graph.plan import (
    Port,
    min_max_scales,
    vendor_plan,
)
from ..graph.torch13.stored import keep_in_half
from .improve.built_in import build_in, carry_gains
from .improve.choices import widen
from .result import Quantization


def make_port(graph: Graph, result: Quantization, bits: Mapping[str, int] | None = None) -> Port:
    """The quantized model, exactly as it is saved. Call it with a tuple of inputs to simulate it.

    Args:
        graph: The one that was quantized. It is not changed.
        result: From `quantize`.
        bits: Other widths to try, by layer.
    """
    target, ranges = TARGETS[result.target], dict(result.ranges)
    original, graph = graph, graph.copy()
    if result.half and target.is_mlu:
        keep_in_half(graph)
    plan = carry_gains(graph, result.narrow, ranges)
    plan = widen(graph, ranges, plan, {**result.bits, **(bits or {})}, result.optimized)
    if not target.is_mlu:  # Their files hold the plan as it is.
        return Port(graph, replace(plan, half=result.half), original=original)
    scales = {}
    for name, point in graph.point_of.items():
        if name not in plan.weights:  # It runs in float, but the vendor's loader expects scales.
            scales[name] = min_max_scales(ranges[point].largest, graph.modules[name].weight)
    scales |= build_in(graph, plan, result.optimized)
    final = replace(vendor_plan(graph, scales), half=result.half, pixels=result.narrow.pixels)
    return Port(graph, final, scales, original)
