"""A plan says how every tensor is rounded. Running a graph under a plan simulates the target."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..core.tensors import Tensors
from ..core.torch_private import conv2d_with
from .bill import Bill
from .eager import EagerGraph
from .graph import Graph, Hook, NodeHook
from .half import Overflows, rounded_on_chip


@dataclass(frozen=True)
class Grid:
    """The values that a tensor can take: round(x * scale), from `low` to `high`, over scale."""

    scale: Tensor | None  # None stands for half precision.
    low: int = -128
    high: int = 127
    gain: Tensor | None = None  # Per channel: multiplies the tensor first, and divides the weights.
    shift: Tensor | None = None  # Per channel: whole steps to subtract, to centre its values.

    def __call__(self, x: Tensor) -> Tensor:
        if self.scale is None:
            return x.half().to(x.dtype)
        steps = self.steps(x).round_().clamp_(self.low, self.high)
        if self.shift is not None:
            steps.add_(self.shift)
        return steps.div_(self.steps_per_unit)

    @property
    def steps_per_unit(self) -> Tensor:
        assert self.scale is not None
        return self.scale if self.gain is None else self.scale * self.gain

    def steps(self, x: Tensor) -> Tensor:
        """Where the values lie on the grid, before rounding."""
        steps = x * self.steps_per_unit
        return steps if self.shift is None else steps.sub_(self.shift)

    def ends(self, largest: Tensor) -> tuple[float, float]:
        """The lowest and the highest value.

        Half precision has no such range, and spans the `largest` seen.
        """
        if self.scale is None:
            return -float(largest.nan_to_num(1, 1)) or -1.0, float(largest.nan_to_num(1, 1)) or 1.0
        return self.low / float(self.scale), self.high / float(self.scale)


def symmetric_grid(largest: Tensor, bits: int, gain: Tensor | None = None) -> Grid:
    """A grid on which the largest magnitude lands on the largest integer."""
    high = 2 ** (bits - 1) - 1
    return Grid(scale_for(largest, high), -high - 1, high, gain)


def shifted_grid(low: Tensor, high: Tensor, gain: Tensor | None = None) -> Grid:
    """256 values from `low` to `high`, with zero among them. After a ReLU, that is one more bit."""
    low, high = low.clamp(max=0), high.clamp(min=0)
    scale = scale_for(high - low, 255)
    first = int((low * scale).round())
    return Grid(scale, first, first + 255, gain)


def centred_grid(low: Tensor, high: Tensor, gain: Tensor) -> Grid:
    """The same for each channel by itself, on a symmetric grid. `low` and `high` hold the gain."""
    low, high = low.clamp(max=0), high.clamp(min=0)
    below_zero = -low / (high - low).clamp(min=1e-30)
    shift = 128 - (255 * below_zero).round()
    return Grid(scale_for((high - low).max(), 255), -128, 127, gain, shift.view_as(gain))


def scale_for(largest: Tensor, levels: int) -> Tensor:
    return torch.where(largest > 1e-30, levels / largest.double(), 1).float()


@dataclass(frozen=True)
class Weights:
    """A layer's weights after rounding, still in float and in the layer's own units."""

    bits: int
    values: Tensor
    bias: Tensor | None
    scale: Tensor  # One value, or one per output channel.


@dataclass(frozen=True)
class Pixels:
    """How the chip turns raw 8-bit pixels into the model's input: (pixels - mean) / std."""

    mean: Tensor  # Shaped (1, channels, 1, 1), as `std` is.
    std: Tensor

    def of(self, x: Tensor) -> Tensor:
        """The pixels that come nearest to this input."""
        return (x * self.std + self.mean).round_().clamp_(0, 255)

    def normalised(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean) / self.std


@dataclass
class Plan:
    # By point. A point with no grid stays float.
    grids: dict[str, Grid] = field(default_factory=dict)
    weights: dict[str, Weights] = field(default_factory=dict)  # By layer.
    half: bool = False  # Whether all that passes between the layers is in half precision.
    # By point: the part of its grid's gain that the layers before it apply, at no cost.
    carried: dict[str, Tensor] = field(default_factory=dict)
    pixels: Pixels | None = None  # With firstconv.

    def as_fed(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """The inputs as the chip gets them.

        With firstconv, an input can only be what 8-bit pixels make of it.
        """
        return [self.pixels.normalised(self.pixels.of(inputs[0]))] if self.pixels else inputs

    def round(self, point: str, x: Tensor) -> Tensor:
        return self.grids[point](x) if point in self.grids else x

    def compute(self, graph: Graph, name: str, x: Tensor) -> Tensor:
        weights = self.weights[name]
        y = apply_layer(graph.modules[name], x, weights.values, weights.bias)
        return y.half().float() if weights.values.dtype == torch.half else y


def half_plan(graph: Graph) -> Plan:
    """Every layer's input and weights in half precision."""
    weights = {}
    for name in graph.layers:
        layer = graph.modules[name]
        bias = None if layer.bias is None else layer.bias.detach()
        weights[name] = Weights(16, layer.weight.detach().half(), bias, torch.ones(()))
    return Plan({graph.point_of[name]: Grid(None) for name in graph.layers}, weights)


def apply_layer(layer: nn.Module, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    weight = weight.float() if weight.dtype == torch.half else weight
    if isinstance(layer, nn.Linear):
        return functional.linear(x, weight, bias)
    if isinstance(layer, nn.Conv2d):
        return conv2d_with(layer, x, weight, bias)
    return torch.func.functional_call(layer, {"weight": weight, "bias": bias}, x)  # type: ignore[dict-item]


def simulate(
    graph: Graph, plan: Plan, inputs: Sequence[Tensor], overflows: Overflows | None = None
) -> Tensors:
    """Sums of rounded products, in float.

    The chip sums integers, which is the same up to float error.

    `overflows` collects the lines that overflow in half precision.
    """
    with torch.no_grad():
        if plan.half and isinstance(graph, EagerGraph):
            in_float = tuple(name for name, weights in plan.weights.items() if weights.bits == 32)
            return graph.run_in_half(inputs, in_float, overflows)
        return graph.run(plan.as_fed(inputs), *hooks_for(graph, plan, overflows))


def hooks_for(
    graph: Graph, plan: Plan, overflows: Overflows | None = None
) -> tuple[Hook, Hook, NodeHook | None]:
    at_node = partial(rounded_on_chip, overflows) if plan.half else None
    return plan.round, partial(plan.compute, graph), at_node


def per_channel(layer: nn.Module, values: Tensor) -> Tensor:
    """One value per channel, shaped to multiply the layer's input or output."""
    return values.view(1, -1, 1, 1) if isinstance(layer, nn.Conv2d) else values.flatten()


def per_column(layer: Any, values: Tensor) -> Tensor:
    """One value per input channel, shaped to multiply the layer's weight."""
    groups = getattr(layer, "groups", 1)
    rows_per_group = len(layer.weight) // groups if groups > 1 else 1
    columns = values.view(groups, -1).repeat_interleave(rows_per_group, dim=0)
    return columns.view(*columns.shape, *[1] * (layer.weight.dim() - 2))


def per_row(weight: Tensor, values: Tensor) -> Tensor:
    """One value, or one per output channel, shaped to multiply a weight."""
    return values.view(-1, *[1] * (weight.dim() - 1))


def moved(item: Any, device: str) -> Any:
    """A copy of a dataclass, with its tensors on that device."""
    tensors = {key: x.to(device) for key, x in vars(item).items() if isinstance(x, Tensor)}
    return replace(item, **tensors)


def on_device(plan: Plan, device: str) -> Plan:
    grids = {name: moved(grid, device) for name, grid in plan.grids.items()}
    weights = {name: moved(weights, device) for name, weights in plan.weights.items()}
    carried = {name: gain.to(device) for name, gain in plan.carried.items()}
    pixels = moved(plan.pixels, device) if plan.pixels else None
    return Plan(grids, weights, plan.half, carried, pixels)


@dataclass(repr=False)
class Port:
    """The quantized model, exactly as it will be saved. Calling it simulates the target."""

    graph: Graph
    plan: Plan
    original: Graph | None = None  # What it was made from, with nothing added.
    bill: Bill | None = None  # If its target counts the work that was added.
    # By layer, if its files hold more than `plan`.
    scales: dict[str, Any] = field(default_factory=dict)

    def __call__(self, inputs: Sequence[Tensor]) -> Tensors:
        return simulate(self.graph, self.plan, inputs)
