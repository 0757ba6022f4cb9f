"""Follow a tensor's channels through a graph, and scale or shift them without a stored operand."""

import math
from typing import Any

import torch
from torch import Tensor, fx, nn

from .graph import Graph, make_layer, operator_name

NORMS = (nn.BatchNorm1d, nn.BatchNorm2d)
EPS = 1e-5


def shape_of(node: fx.Node) -> list[int]:
    return node.meta.get("example_shape", [])


def module_of(graph: Graph, node: fx.Node) -> Any:
    """None for a node that calls no module."""
    return graph.modules[str(node.target)] if node.op == "call_module" else None


def users_of(node: fx.Node) -> list[fx.Node]:
    """Those that read its values, and not only its size."""
    return [user for user in node.users if operator_name(user) != "sym_size"]


def channel_axis(module: nn.Module, node: fx.Node) -> int:
    """Where this module has its channels, in its input or its output."""
    return len(shape_of(node)) - 1 if isinstance(module, nn.Linear | nn.LayerNorm) else 1


def axis_after_reshape(old: list[int], axis: int, new: list[int]) -> int | None:
    """Where an axis is after a reshape. None if it was split or merged."""
    inner = math.prod(old[axis + 1 :])
    for candidate in reversed(range(len(new))):
        if new[candidate] == old[axis] and math.prod(new[candidate + 1 :]) == inner:
            return candidate
    return None


def scalar_step(node: fx.Node) -> tuple[float, float] | None:
    """The factor and the offset of `x * 0.5`, `x / 6` or `x + 3`. None for any other node."""
    name = operator_name(node)
    if name not in ("mul", "div", "add", "sub") or len(node.args) != 2 or node.kwargs:
        return None
    number = node.args[1]
    if not isinstance(number, int | float) or not number or not math.isfinite(number):
        return None
    if node.all_input_nodes[0].meta.get("dtype") != torch.float32:
        return None
    steps = {"mul": (number, 0), "div": (1 / number, 0), "add": (1, number), "sub": (1, -number)}
    return steps[name]


def affine_norm(factor: Tensor, offset: Tensor) -> nn.Module:
    """`x * factor + offset` by channel, in the one form that real offline models have for it."""
    tensors = {
        "weight": factor,
        "bias": offset,
        "running_mean": torch.zeros_like(factor),
        "running_var": torch.full_like(factor, 1 - EPS),
        "num_batches_tracked": torch.tensor(0),
    }
    return make_layer(nn.BatchNorm2d, len(factor), EPS, tensors=tensors)


def scale_output(module: Any, factor: Tensor) -> None:
    """Let a conv, a linear layer or a norm give `factor` times its output, by channel."""
    module.weight.data *= factor.view(-1, *[1] * (module.weight.dim() - 1))
    if module.bias is not None:
        module.bias.data *= factor


def expect_scaled_input(norm: Any, factor: Tensor) -> None:
    """Let a BatchNorm give its old output for `factor` times its input."""
    norm.running_mean *= factor
    norm.weight.data /= factor
