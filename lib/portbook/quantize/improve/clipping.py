"""Clipping: give up the rarest large values for a finer grid, where that helps the output.

Squared error at the layer is a poor guide: some layers' outliers carry the answer, and others'
carry nothing. So both errors are projected onto the output, as in rank.py.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

from ...core.tensors import Tensors
from ...graph import Graph
from ...graph.plan import Grid, Plan
from ...tasks import Task
from ..observe import as_planes
from ..rank import backward_probes, on_gradient

SHARES = (1.0, 0.85, 0.72, 0.6, 0.5, 0.42, 0.35, 0.3)
FEWEST = 16  # Values of a channel in one sample. With fewer, clipping one changes the sample.
CAUTION = 2  # Other samples will have larger outliers than these few.


def rounding_noise(steps: Tensor, gradient: Tensor) -> Tensor:
    """At the whole range. Both tensors are (items, values), in steps of the grid."""
    errors = steps.round().sub_(steps)
    actual = (gradient * errors).sum(1).square().sum()
    expected = gradient[errors != 0].square().sum() / 12  # Of any rounding.
    return (actual + expected) / 2


def clipping_noise(steps: Tensor, gradient: Tensor, grid: Grid) -> Tensor:
    """The noise that clipping adds, for each of the shares."""
    shares = steps.new_tensor(SHARES)[:, None]
    is_large = (steps > grid.high * SHARES[-1]) | (steps < grid.low * SHARES[-1] - 0.5)
    noise = steps.new_zeros(len(SHARES))
    for item in range(len(steps)):
        large = steps[item, is_large[item]]
        errors = large.clamp(grid.low * shares, grid.high * shares) - large
        noise += (errors @ gradient[item, is_large[item]]).square()
    return noise


def best_clips(
    graph: Graph, plan: Plan, batches: Iterable[Tensors], task: Task
) -> dict[str, float]:
    """For each point, the share of its range to keep."""
    noise: dict[str, Tensor] = defaultdict(lambda: torch.zeros(len(SHARES)))

    def at_point(name: str, x: Tensor) -> Tensor:
        grid = plan.grids.get(name)
        if not grid or grid.scale is None or grid.shift is not None:
            return x
        if as_planes(x, graph.modules[graph.points[name]], len(batch[0])).shape[2] < FEWEST:
            return x
        items = len(x) if graph.separable and x.dim() == 4 else 1
        steps = grid.steps(x.detach()).reshape(items, -1)

        def project(gradient: Tensor) -> None:
            gradient = (gradient / grid.steps_per_unit).reshape(items, -1)
            noise[name] += rounding_noise(steps, gradient).cpu() * torch.tensor(SHARES).square()
            noise[name] += CAUTION * clipping_noise(steps, gradient, grid).cpu()

        return on_gradient(x, project)

    for batch in batches:
        for _ in backward_probes(graph, batch, task, at_point, None, probes=1):
            pass
    return {name: SHARES[int(harm.argmin())] for name, harm in noise.items()}
