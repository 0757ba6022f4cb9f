"""Each layer's own error, the error accumulated so far, and its rank."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..core.tensors import Tensors, decibels
from ..graph import Graph
from ..graph.plan import Plan
from .rank import Harm
from .result import Layer


def describe_layers(
    graph: Graph, plan: Plan, harm: dict[str, Harm], samples: Sequence[Tensors]
) -> list[Layer]:
    # Signal, own noise, accumulated noise.
    sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3))
    expected: dict[str, list[Tensor]] = defaultdict(list)

    def power(x: Tensor) -> float:
        return float(torch.linalg.vector_norm(x)) ** 2

    def in_float(name: str, x: Tensor) -> Tensor:
        y = graph.modules[name](x)
        alone = plan.compute(graph, name, plan.round(graph.point_of[name], x))
        sums[name] += [power(y), power(alone - y), 0]
        expected[name].append(y)
        return y

    def quantized(name: str, x: Tensor) -> Tensor:
        y = plan.compute(graph, name, x)
        if expected[name] and (true := expected[name].pop(0)).shape == y.shape:
            sums[name][2] += power(y - true)
        return y

    with torch.no_grad():
        for sample in samples:
            graph.run(sample, None, in_float)
            graph.run(sample, plan.round, quantized)
    own = {name: decibels(sums[name][0], sums[name][1]) for name in graph.layers}
    # Where no gradient reaches the output, as after an argmax, every harm is 0 and the own error
    # decides.
    order = sorted(graph.layers, key=lambda name: (-harm[name].total, own[name]))
    layers = []
    for name in graph.layers:
        at_output = (
            decibels(1, harm[name].total),
            decibels(1, harm[name].weights),
            decibels(1, harm[name].inputs),
        )
        layers.append(
            Layer(name, order.index(name) + 1, *at_output, own[name], decibels(*sums[name][::2]))
        )
    return layers
