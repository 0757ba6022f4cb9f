"""Arithmetic with a constant, in the forms that real offline models have: a number or a BatchNorm.

None of those models adds or multiplies a stored tensor, which may become an input of its own.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ....graph.channels import affine_norm
from ....graph.recorder import Recorder, Value, aten, example
from .limits import MOST_NORM_CHANNELS


class Affine(NamedTuple):
    """`source * factor + offset`, with one factor and one offset for each index of an axis."""

    source: Value
    axis: int
    factor: Tensor
    offset: Tensor


def with_constant(g: Recorder, name: str, a: Any, b: Any) -> Any:
    """`a name b` without a stored operand. None if it has none, or if there is no such form."""
    if isinstance(a, Tensor) and isinstance(b, Value):
        if name == "sub":
            return g.add(b * -1, a)
        if name == "div":
            return g.mul(b.reciprocal(), a)
        mirrored = {"lt": "gt", "gt": "lt", "le": "ge"}.get(name, name)
        return getattr(g, mirrored)(b, a) if fits_into(a, b) else None
    if not (isinstance(a, Value) and isinstance(b, Tensor) and fits_into(b, a)):
        return None
    if (number := only_value(b)) is not None:
        is_logic = b.dtype == torch.bool and name in ("add", "sub", "mul")
        return None if is_logic else getattr(g, name)(a, number)
    axis = only_axis(b, a.dim())
    if axis is None or a.dtype != torch.float32 or name not in ("add", "sub", "mul", "div"):
        return None
    values = b.detach().reshape([1] * (a.dim() - b.dim()) + list(b.shape))
    values = values.movedim(axis, 0).reshape(values.shape[axis], -1)[:, 0]
    factor = {"mul": values, "div": 1 / values}.get(name, torch.ones_like(values))
    offset = {"add": values, "sub": -values}.get(name, torch.zeros_like(values))
    if not (factor.isfinite().all() and offset.isfinite().all()):
        return None
    return batch_norm(g, Affine(a, axis, factor, offset))


def fits_into(constant: Tensor, x: Value) -> bool:
    """Whether broadcasting leaves the shape of x as it is."""
    shape = example(x).shape
    return bool(constant.numel()) and torch.broadcast_shapes(constant.shape, shape) == shape


def only_value(constant: Tensor) -> float | None:
    first = constant.flatten()[0]
    return first.item() + 0 if bool((constant == first).all()) else None  # + 0: a bool as an int.


def only_axis(constant: Tensor, rank: int) -> int | None:
    """The one axis along which it varies, counted in a tensor of that rank."""
    varying = [
        axis for axis in range(constant.dim()) if (constant != constant.narrow(axis, 0, 1)).any()
    ]
    return varying[0] + rank - constant.dim() if len(varying) == 1 else None


def batch_norm(g: Recorder, step: Affine) -> Any:
    """One BatchNorm2d, also for `x * weight + bias`, which is two steps."""
    earlier = vars(step.source).get("affine")
    if earlier and earlier.axis == step.axis:
        offset = earlier.offset * step.factor + step.offset
        step = Affine(earlier.source, step.axis, earlier.factor * step.factor, offset)
    x, inner = step.source, step.source.shape[step.axis + 1 :]
    if -1 in inner or x.shape.count(-1) > 1 or len(step.factor) > MOST_NORM_CHANNELS:
        return None
    is_nchw = x.dim() == 4 and step.axis == 1
    planes = x if is_nchw else x.reshape([-1, len(step.factor), math.prod(inner), 1])
    result = g.module(affine_norm(step.factor, step.offset), planes, suffix="affine")
    result = result.reshape(x.shape)
    result.affine = step
    return result


def bounded(name: str) -> Any:
    """max or min of two operands. With one value for a bound, that is a clamp."""

    def bound(g: Recorder, a: Any, b: Any) -> Any:
        x, other = (b, a) if isinstance(a, Tensor) else (a, b)
        number = only_value(other) if isinstance(other, Tensor) and fits_into(other, x) else None
        if number is None:
            return g.record(getattr(aten, name), a, b)
        return x.clamp(number) if name == "max" else x.clamp(None, number)

    return bound
