"""Rank the layers by their harm to the output, from a few backward passes.

A small error e in a layer moves the output by J e. For a vector r of random signs, the mean of
(r . J e)^2 is |J e|^2; and r J, for every layer at once, is what one backward pass computes.
"""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass

import torch
from torch import Tensor

from ..core.tensors import Tensors
from ..graph import Graph
from ..graph.eager import EagerGraph
from ..graph.graph import Hook
from ..graph.plan import Plan, apply_layer
from ..tasks import Task

PROBES = 2


@dataclass(frozen=True)
class Harm:
    """The output's noise power, as a share of its signal, if this layer alone is quantized."""

    total: float
    weights: float
    inputs: float


def on_gradient(x: Tensor, hook: Callable[[Tensor], None]) -> Tensor:
    x = x.view_as(x) if x.requires_grad else x.detach().requires_grad_()
    x.register_hook(hook)
    return x


def random_signs(like: Tensor, generator: torch.Generator) -> Tensor:
    bits = torch.randint(2, like.shape, generator=generator, dtype=like.dtype)
    return bits.mul_(2).sub_(1).to(like.device)


def backward_probes(
    graph: Graph, batch: Tensors, task: Task, at_point: Hook, at_layer: Hook | None, probes: int
) -> Iterator[float]:
    """Run the graph once, then send random signs back through it.

    Yields the output's power after each probe.
    """
    generator = torch.Generator().manual_seed(
        zlib.crc32(batch[0].flatten()[:4096].cpu().numpy().tobytes())
    )
    with torch.enable_grad():
        outputs = graph.run(batch, at_point, at_layer)
        counted = [x for x in task.what_counts(outputs, outputs) if x.requires_grad]
    # Several outputs count equally, whatever their sizes.
    sizes = [x.detach().norm().clamp(min=1e-12) if len(counted) > 1 else 1 for x in counted]
    power = sum(
        float(x.detach().norm() / size) ** 2 for x, size in zip(counted, sizes, strict=True)
    )
    for probe in range(probes if counted else 0):
        signs = [random_signs(x, generator).div_(n) for x, n in zip(counted, sizes, strict=True)]
        torch.autograd.backward(counted, signs, retain_graph=probe < probes - 1)
        yield power


def harm_by_layer(
    graph: Graph, plan: Plan, batches: Iterable[Tensors], task: Task, probes: int = PROBES
) -> dict[str, Harm]:
    sums: dict[str, Tensor] = defaultdict(lambda: torch.zeros(3, dtype=torch.double))
    weight_errors = {
        name: plan.weights[name].values - graph.modules[name].weight for name in graph.layers
    }
    # By layer: how far its weights and its input move the probe, per item.
    moves: dict[str, Tensor] = {}
    signal = 0.0

    def watch(x: Tensor, error: Tensor, layer: str, row: int) -> Tensor:
        def project(gradient: Tensor) -> None:
            parts = items if len(error) % items == 0 else 1
            pairs = zip(gradient.reshape(parts, -1), error.reshape(parts, -1), strict=True)
            moves.setdefault(layer, torch.zeros(2, items))[row, :parts] += torch.stack(
                [g @ e for g, e in pairs]
            ).cpu()

        return on_gradient(x, project)

    def at_point(name: str, x: Tensor) -> Tensor:
        if name not in plan.grids or not x.is_floating_point():
            return x
        return watch(x, plan.grids[name](x.detach()).sub_(x.detach()), graph.points[name], 1)

    def at_layer(name: str, x: Tensor) -> Tensor:
        layer = graph.modules[name]
        return watch(layer(x), apply_layer(layer, x.detach(), weight_errors[name], None), name, 0)

    for batch in batches:
        items = len(batch[0]) if graph.separable else 1
        # It may allow no gradients.
        with suppress(RuntimeError) if isinstance(graph, EagerGraph) else nullcontext():
            for power in backward_probes(graph, batch, task, at_point, at_layer, probes):
                signal += power
                for name, move in moves.items():
                    sums[name] += (
                        torch.cat([move.sum(0, keepdim=True), move]).double().square().sum(1)
                    )
                moves.clear()
    return {
        name: Harm(*(sums[name] / max(signal, 1e-30)).nan_to_num(1e15, 1e15).tolist())
        for name in graph.layers
    }
