"""Rules for every target: operators with weights become modules, to be quantized by name."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from .graph import make_layer
from .recorder import Recorder, Rule, Value, is_constant

Sizes = int | Sequence[int]  # One for all axes, or one for each.
LAYER_RULES: dict[str, Rule] = {}


def rule(table: dict[str, Rule], names: str) -> Callable[[Rule], Rule]:
    """Register a rule. The user is told its docstring, if it has one."""

    def register(function: Rule) -> Rule:
        table.update(dict.fromkeys(names.split(), function))
        return function

    return register


def pair(value: Sizes) -> list[int]:
    values = [value] if isinstance(value, int) else list(value)
    return values * 2 if len(values) == 1 else values


@rule(LAYER_RULES, "alias clone contiguous detach lift_fresh_copy")
def same(g: Recorder, x: Value, **options: Any) -> Any:
    return x


@rule(LAYER_RULES, "copy")
def copy(g: Recorder, x: Value, source: Any, non_blocking: bool = False) -> Any:
    # What writing into a slice leaves. It has no gradient, which ranking needs.
    return g.expand_as(g.type_as(source, x), x)


@rule(LAYER_RULES, "dropout feature_dropout alpha_dropout")
def no_dropout(g: Recorder, x: Value, p: float, train: bool) -> Any:
    return None if train else x


@rule(LAYER_RULES, "conv2d")
def conv2d(
    g: Recorder,
    x: Value,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Any:
    if not is_constant(weight, bias):
        return None
    if x.dim() == 3:
        return conv2d(g, x.unsqueeze(0), weight, bias, stride, padding, dilation, groups).squeeze(0)
    if isinstance(padding, str):
        axes = zip(pair(dilation), weight.shape[2:], strict=True)
        reach = [gap * (size - 1) * (padding == "same") for gap, size in axes]
        padding = [total // 2 for total in reach]
        if any(total % 2 for total in reach):
            x = x.constant_pad_nd([0, reach[1] % 2, 0, reach[0] % 2], 0.0)
    sizes = [tuple(pair(value)) for value in (weight.shape[2:], stride, padding, dilation)]
    tensors = {"weight": weight, "bias": bias}
    inputs = weight.shape[1] * groups
    return g.module(make_layer(nn.Conv2d, inputs, len(weight), *sizes, groups, tensors=tensors), x)


@rule(LAYER_RULES, "conv1d")
def conv1d(
    g: Recorder,
    x: Value,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Any:
    """a Conv2d of height 1"""
    padding = padding if isinstance(padding, str) else [0, pair(padding)[0]]
    stride, dilation = [1, pair(stride)[0]], [1, pair(dilation)[0]]
    x, weight = x.unsqueeze(-2), weight.unsqueeze(2)
    return g.conv2d(x, weight, bias, stride, padding, dilation, groups).squeeze(-2)


@rule(LAYER_RULES, "linear")
def linear(g: Recorder, x: Value, weight: Any, bias: Any = None) -> Any:
    if is_constant(weight, bias):
        tensors = {"weight": weight, "bias": bias}
        return g.module(make_layer(nn.Linear, *weight.shape[::-1], tensors=tensors), x)
    product = g.matmul(x, weight.transpose(0, 1))
    return product if bias is None else product + bias


@rule(LAYER_RULES, "addmm")
def addmm(g: Recorder, bias: Any, x: Value, weight: Any, beta: float = 1, alpha: float = 1) -> Any:
    """a linear layer"""
    if is_constant(weight, bias) and bias.dim() == 1:
        return g.linear(x, weight.t() * alpha, bias * beta)
    return g.matmul(x, weight) * alpha + bias * beta


@rule(LAYER_RULES, "matmul mm")
def learned_product(g: Recorder, x: Value, weight: Any) -> Any:
    """a linear layer"""
    if is_constant(weight) and weight.dim() == 2 and g.weight_name:
        return g.linear(x, weight.t())
    return None


@rule(LAYER_RULES, "_native_batch_norm_legit_no_training")
def batch_norm(
    g: Recorder, x: Value, weight: Any, bias: Any, mean: Any, var: Any, momentum: float, eps: float
) -> Any:
    if not is_constant(weight, bias, mean, var):
        return None
    tensors = {
        "weight": torch.ones_like(mean) if weight is None else weight,
        "bias": torch.zeros_like(mean) if bias is None else bias,
        "running_mean": mean,
        "running_var": var,
        "num_batches_tracked": torch.tensor(0),
    }
    kind = {4: nn.BatchNorm2d, 5: nn.BatchNorm3d}.get(x.dim(), nn.BatchNorm1d)
    return g.module(make_layer(kind, len(mean), eps, tensors=tensors), x), None, None
