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
    seed = zlib.crc32(batch[0].flatten()[:4096].cpu().numpy().tobytes())
    generator = torch.Generator().manual_seed(seed)
    with torch.enable_grad():
        outputs = graph.run(batch, at_point, at_layer)
        counted = [x for x in task.what_counts(outputs, outputs) if x.requires_grad]
    if not counted:
        return
    sizes = [float(x.detach().norm()) for x in counted]
    weights = [1.0]
    if len(counted) > 1:  # Several outputs count equally, whatever their sizes.
        weights = [1 / max(size, 1e-12) for size in sizes]
    power = sum((size * weight) ** 2 for size, weight in zip(sizes, weights, strict=True))
    for probe in range(probes):
        signs = [random_signs(x, generator).mul_(w) for x, w in zip(counted, weights, strict=True)]
        with suppress(NotImplementedError):  # An operator with no gradient; as after an argmax.
            torch.autograd.backward(counted, signs, retain_graph=probe < probes - 1)
        yield power


def harm_by_layer(
    graph: Graph, plan: Plan, batches: Iterable[Tensors], task: Task, probes: int = PROBES
) -> dict[str, Harm]:
    """What a sweep would find, which quantizes one layer at a time."""
    # By layer: how far its weights (row 0) and its input (row 1) move the probe, for each item.
    moves: dict[str, Tensor] = {}
    squares: dict[str, Tensor] = defaultdict(lambda: torch.zeros(3, dtype=torch.double))
    signal = 0.0

    def watch(x: Tensor, error: Tensor, layer: str, row: int) -> Tensor:
        def project(gradient: Tensor) -> None:
            parts = items if len(error) % items == 0 else 1
            move = torch.linalg.vecdot(gradient.reshape(parts, -1), error.reshape(parts, -1))
            moves.setdefault(layer, torch.zeros(2, items))[row, :parts] += move.cpu()

        return on_gradient(x, project)

    def at_point(name: str, x: Tensor) -> Tensor:
        if name not in plan.grids or not x.is_floating_point():
            return x
        error = plan.grids[name](x.detach()).sub_(x.detach())
        return watch(x, error, graph.points[name], row=1)

    def at_layer(name: str, x: Tensor) -> Tensor:
        layer = graph.modules[name]
        error = apply_layer(layer, x.detach(), plan.weights[name].values - layer.weight, None)
        return watch(layer(x), error.detach(), name, row=0)

    for batch in batches:
        items = len(batch[0]) if graph.separable else 1
        # The user's own code may write in place where gradients forbid it.
        with suppress(RuntimeError) if isinstance(graph, EagerGraph) else nullcontext():
            for power in backward_probes(graph, batch, task, at_point, at_layer, probes):
                signal += power
                for name, (by_weights, by_input) in moves.items():
                    each = torch.stack([by_weights + by_input, by_weights, by_input])
                    squares[name] += each.double().square().sum(1)
                moves.clear()
    shares = {name: squares[name] / max(signal, 1e-30) for name in graph.layers}
    return {name: Harm(*share.nan_to_num(1e15, 1e15).tolist()) for name, share in shares.items()}
