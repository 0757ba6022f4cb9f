"""Each layer's own error, the error accumulated so far, and its rank."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..core.arithmetic import Arithmetic
from ..core.samples import Samples
from ..core.tensors import Tensors, decibels
from ..graph import Graph
from ..graph.eager import eager_graph
from ..graph.plan import Plan
from ..tasks import Task, as_task
from .choices import plain_plan
from .observe import observe
from .rank import Harm, harm_by_layer
from .result import Layer


@dataclass
class Powers:
    """Sums of squares at one layer's output."""

    signal: float = 0.0
    own_noise: float = 0.0
    accumulated_noise: float = 0.0


def power(x: Tensor) -> float:
    return float(torch.linalg.vector_norm(x)) ** 2


def powers_by_layer(graph: Graph, plan: Plan, samples: Sequence[Tensors]) -> dict[str, Powers]:
    powers: dict[str, Powers] = defaultdict(Powers)
    expected: dict[str, list[Tensor]] = defaultdict(list)

    def in_float(name: str, x: Tensor) -> Tensor:
        y = graph.modules[name](x)
        alone = plan.compute(graph, name, plan.round(graph.point_of[name], x))
        powers[name].signal += power(y)
        powers[name].own_noise += power(alone - y)
        expected[name].append(y)
        return y

    def quantized(name: str, x: Tensor) -> Tensor:
        y = plan.compute(graph, name, x)
        if expected[name] and (true := expected[name].pop(0)).shape == y.shape:
            powers[name].accumulated_noise += power(y - true)
        return y

    with torch.no_grad():
        for sample in samples:
            graph.run(sample, None, in_float)
            graph.run(sample, plan.round, quantized)
    return powers


def ranked(graph: Graph, plan: Plan, batches: Sequence[Tensors], task: Task) -> list[Layer]:
    return describe_layers(graph, plan, harm_by_layer(graph, plan, batches, task), batches[:1])


def describe_layers(
    graph: Graph, plan: Plan, harm: dict[str, Harm], samples: Sequence[Tensors]
) -> list[Layer]:
    powers = powers_by_layer(graph, plan, samples)
    own_db = {name: decibels(powers[name].signal, powers[name].own_noise) for name in graph.layers}
    # No gradient comes back through an argmax. Every harm is then 0, and the own error decides.
    worst_first = sorted(graph.layers, key=lambda name: (-harm[name].total, own_db[name]))
    return [
        Layer(
            name=name,
            rank=worst_first.index(name) + 1,
            alone_db=decibels(1, harm[name].total),
            weights_db=decibels(1, harm[name].weights),
            inputs_db=decibels(1, harm[name].inputs),
            own_db=own_db[name],
            accumulated_db=decibels(powers[name].signal, powers[name].accumulated_noise),
            narrow_rank=worst_first.index(name) + 1,
        )
        for name in graph.layers
    ]


def rank_layers(model: nn.Module, samples: Samples) -> dict[str, float]:
    """Estimate what a sweep finds, with plain min-max int8, from a few backward passes.

    Args:
        model: Your own modules; it is not captured, and not changed.
        samples: A few, to calibrate on and to judge by.

    Returns:
        By layer, worst first: the output's SQNR in dB, if that layer alone is quantized.
    """
    graph = eager_graph(model, samples)
    plan = plain_plan(graph, Arithmetic(), observe(graph, samples).points)
    harm = harm_by_layer(graph, plan, samples, as_task("tensor"), probes=4)
    worst_first = sorted(harm, key=lambda name: -harm[name].total)
    return {name: decibels(1, harm[name].total) for name in worst_first}
