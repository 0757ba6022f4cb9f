"""Rules for the MLU that sum over axes: means, variances and the norm layers built from them."""

import math
from operator import getitem
from typing import Any

import torch
from torch import nn

from ....graph.graph import make_layer
from ....graph.layer_rules import rule
from ....graph.recorder import Recorder, Rule, Value, aten, is_constant

NORM_RULES: dict[str, Rule] = {}


def axes(x: Value, dims: Any) -> list[int]:
    dims = [dims] if isinstance(dims, int) else dims or range(x.dim())
    return sorted((dim % x.dim() for dim in dims), reverse=True)


def reduction(name: str) -> Rule:
    def one_axis_at_a_time(
        g: Recorder, x: Value, dim: Any = None, keepdim: bool = False, dtype: Any = None
    ) -> Any:
        x = g._to_copy(x, dtype=dtype)
        for axis in axes(x, dim):  # The chip's kernels reduce one axis per call.
            if name in ("max", "min"):
                x = g.record(getitem, g.record(getattr(aten, name).dim, x, axis, keepdim), 0)
            else:
                x = g.record(getattr(aten, name), x, [axis], keepdim)
        return x

    return one_axis_at_a_time


NORM_RULES |= {name: reduction(name.removeprefix("a")) for name in ("mean", "sum", "amax", "amin")}


@rule(NORM_RULES, "var")
def var(
    g: Recorder,
    x: Value,
    dim: Any = None,
    unbiased: bool = True,
    keepdim: bool = False,
    correction: Any = None,
) -> Any:
    """the mean of squared differences"""
    count = math.prod(x.shape[axis] for axis in axes(x, dim))
    correction = int(unbiased) if correction is None else correction
    return (x - x.mean(dim, True)).square().mean(dim, keepdim) * (count / (count - correction))


@rule(NORM_RULES, "std")
def std(g: Recorder, *args: Any, **kwargs: Any) -> Any:
    """the root of the variance"""
    return var(g, *args, **kwargs).sqrt()


@rule(NORM_RULES, "var_mean")
def var_mean(
    g: Recorder,
    x: Value,
    dim: Any = None,
    unbiased: bool = True,
    keepdim: bool = False,
    **more: Any,
) -> Any:
    """two means"""
    return var(g, x, dim, unbiased, keepdim, **more), x.mean(dim, keepdim)


@rule(NORM_RULES, "linalg_vector_norm norm")
def norm(
    g: Recorder, x: Value, ord: float = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Any:
    """a sum of powers"""
    if ord == 2:
        return x.square().sum(dim, keepdim).sqrt()
    return x.abs().pow(ord).sum(dim, keepdim).pow(1 / ord)


def scaled(x: Value, weight: Any, bias: Any, shape: list[int]) -> Any:
    x = x if weight is None else x * weight.reshape(shape)
    return x if bias is None else x + bias.reshape(shape)


@rule(NORM_RULES, "layer_norm")
def layer_norm(
    g: Recorder,
    x: Value,
    shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    cudnn: bool = True,
) -> Any:
    if not is_constant(weight, bias):
        return scaled(layer_norm(g, x, shape, eps=eps), weight, bias, shape)
    tensors = {
        "weight": torch.ones(shape) if weight is None else weight,
        "bias": torch.zeros(shape) if bias is None else bias,
    }
    return g.module(make_layer(nn.LayerNorm, tuple(shape), eps, tensors=tensors), x)


@rule(NORM_RULES, "rms_norm")
def rms_norm(
    g: Recorder, x: Value, shape: Any, weight: Any = None, eps: float | None = None
) -> Any:
    """its formula"""
    power = x.square().mean(list(range(-len(shape), 0)), True)
    eps = torch.finfo().eps if eps is None else eps
    return scaled(x * (power + eps).rsqrt(), weight, None, shape)


@rule(NORM_RULES, "group_norm")
def group_norm(
    g: Recorder,
    x: Value,
    groups: int,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    cudnn: bool = True,
) -> Any:
    """its formula"""
    rows = x.reshape([-1, groups, math.prod(x.shape[1:]) // groups])
    rows = rows - rows.mean([2], True)
    rows = rows * (rows.square().mean([2], True) + eps).rsqrt()
    return scaled(rows.reshape(x.shape), weight, bias, [1, -1] + [1] * (x.dim() - 2))


@rule(NORM_RULES, "instance_norm")
def instance_norm(
    g: Recorder,
    x: Value,
    weight: Any,
    bias: Any,
    mean: Any,
    var: Any,
    uses_own_statistics: bool,
    momentum: float,
    eps: float,
    cudnn: bool,
) -> Any:
    """its formula"""
    if uses_own_statistics:
        return group_norm(g, x, x.shape[1], weight, bias, eps)
    return g._native_batch_norm_legit_no_training(x, weight, bias, mean, var, momentum, eps)[0]
