"""Bias correction: rounding and clipping shift each channel's mean a little, and the bias can shift it back."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ..core.tensors import Tensors
from ..graph import Graph
from ..graph.plan import Plan, per_channel


def corrected_biases(graph: Graph, plan: Plan, batches: Sequence[Tensors]) -> Plan:
    """Each layer is corrected as the batch passes, so that the next one sees what it will see in use."""
    expected: dict[str, list[Tensor]] = defaultdict(list)
    shifts: dict[str, list[Tensor]] = defaultdict(list)

    def means(name: str, y: Tensor) -> Tensor:
        is_conv = graph.modules[name].weight.dim() == 4
        return y.mean((0, 2, 3)) if is_conv else y.reshape(-1, y.shape[-1]).mean(0)

    def in_float(name: str, x: Tensor) -> Tensor:
        y = graph.modules[name](x)
        expected[name].append(means(name, y))
        return y

    def quantized(name: str, x: Tensor) -> Tensor:
        y = plan.compute(graph, name, x)
        shifts[name].append(expected[name].pop(0) - means(name, y))
        return y.add_(per_channel(graph.modules[name], shifts[name][-1]))

    with torch.no_grad():
        for batch in batches:
            graph.run(batch, None, in_float)
            graph.run(batch, plan.round, quantized)
    weights = {
        name: replace(own, bias=torch.stack(shifts[name]).mean(0) + (0 if own.bias is None else own.bias))
        for name, own in plan.weights.items()
    }
    return Plan(plan.grids, weights)
