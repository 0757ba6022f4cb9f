"""All that the vendor's checkpoint says about rounding: two scales and a width for each layer."""

from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor

from ....graph import Graph
from ....graph.plan import Grid, Plan, Weights, per_row, scale_for


class Scales(NamedTuple):
    """All that the vendor's checkpoint says about a layer."""

    bits: int
    of_input: Tensor
    of_weight: Tensor


def min_max_scales(inputs: Tensor, weight: Tensor) -> Scales:
    """The scales from each layer's largest values.

    As the vendor's quantizer would choose them, for int8.
    """
    return Scales(8, scale_for(inputs.abs().max(), 127), scale_for(weight.abs().max(), 127))


def vendor_plan(graph: Graph, scales: Mapping[str, Scales]) -> Plan:
    """What the chip does with these scales: it rounds each layer's input and weight to nearest."""
    plan = Plan()
    for name in graph.layers:
        layer, (bits, of_input, of_weight) = graph.modules[name], scales[name]
        low, high = -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
        plan.grids[graph.point_of[name]] = Grid(of_input, low, high)
        values = Grid(per_row(layer.weight, of_weight), low, high)(layer.weight.detach())
        plan.weights[name] = Weights(bits, values, layer.bias, of_weight)
    return plan
