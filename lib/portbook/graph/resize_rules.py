"""Rules for the MLU that resize an image: transposed convs, interpolation and adaptive pooling."""

from typing import Any

import torch

from .layer_rules import pair, rule
from .recorder import Recorder, Rule, aten, example
from .shape_rules import along

RESIZE_RULES: dict[str, Rule] = {}


@rule(RESIZE_RULES, "conv_transpose2d")
def conv_transpose2d(
    g: Recorder,
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Any:
    """nearest upsampling, a fixed mask and an ordinary conv"""
    stride, padding, output_padding, dilation = map(
        pair, (stride, padding, output_padding, dilation)
    )
    full = aten.conv_transpose2d(
        example(x), weight, bias, stride, padding, output_padding, groups, dilation
    ).shape[2:]
    if stride != [1, 1]:  # Spread the pixels out, with zeros between them.
        mask = torch.zeros(1, 1, x.shape[2] * stride[0], x.shape[3] * stride[1])
        mask[..., :: stride[0], :: stride[1]] = 1
        x = g.record(aten.upsample_nearest2d.vec, x, list(mask.shape[2:]), None) * mask
    weight = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1).flip(2, 3)
    before = [d * (k - 1) - p for d, k, p in zip(dilation, weight.shape[2:], padding, strict=True)]
    margin = [
        max(0, b, b + extra + 1 - s)
        for b, extra, s in zip(before, output_padding, stride, strict=True)
    ]
    x = g.conv2d(x, weight, bias, [1, 1], margin, dilation, groups)
    for axis in (0, 1):
        start = margin[axis] - before[axis]
        x = x.slice(2 + axis, start, start + full[axis])
    return x


@rule(RESIZE_RULES, "conv_transpose1d")
def conv_transpose1d(
    g: Recorder,
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Any:
    """nearest upsampling, a fixed mask and an ordinary conv"""
    sizes = [1, pair(stride)[0]], [0, pair(padding)[0]], [0, pair(output_padding)[0]]
    x = conv_transpose2d(
        g, x.unsqueeze(2), weight.unsqueeze(2), bias, *sizes, groups, [1, pair(dilation)[0]]
    )
    return x.squeeze(2)


def resampling(name: str) -> Rule:
    def resample(g: Recorder, x: Any, *args: Any) -> Any:
        """one fixed matrix per axis"""
        operator, first = getattr(aten, name), example(x)
        result = operator(first, *args)
        new, old = list(result.shape[2:]), x.shape[2:]
        if name == "upsample_nearest2d" and all(n % o == 0 for n, o in zip(new, old, strict=True)):
            return g.record(operator.vec, x, new, None)
        if name == "upsample_bilinear2d" and torch.allclose(
            operator.vec(first, new, args[1], None), result, atol=1e-6
        ):
            return g.record(operator.vec, x, new, args[1], None)
        if name == "adaptive_avg_pool2d" and all(o % n == 0 for n, o in zip(new, old, strict=True)):
            return g.record(operator, x, new)
        # The operator is linear, so resizing each basis vector gives its matrix.
        for axis in range(2, x.dim()):
            length = old[axis - 2]
            basis = torch.eye(length).reshape(
                [1, length] + [length if a == axis else 1 for a in range(2, x.dim())]
            )
            matrix = operator(basis.expand(1, length, *old).contiguous(), *args)[0].movedim(
                axis - 1, 1
            )
            x = along(g, x, axis, matrix.reshape(length, new[axis - 2], -1)[..., 0])
        return x

    return resample


RESIZES = (
    "upsample_nearest1d upsample_nearest2d upsample_linear1d upsample_bilinear2d upsample_bicubic2d"
)
RESIZES += (
    " _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_bilinear2d_aa"
    " _upsample_bicubic2d_aa"
)
RESIZE_RULES |= {
    name: resampling(name)
    for name in [*RESIZES.split(), "adaptive_avg_pool1d", "adaptive_avg_pool2d"]
}


@rule(RESIZE_RULES, "adaptive_max_pool2d")
def adaptive_max_pool2d(g: Recorder, x: Any, size: Any) -> Any:
    """an ordinary max pool"""
    stride = [old // new for old, new in zip(x.shape[2:], size, strict=True)]
    kernel = [
        old - (new - 1) * step for old, new, step in zip(x.shape[2:], size, stride, strict=True)
    ]
    return x.max_pool2d(kernel, stride), None


@rule(RESIZE_RULES, "adaptive_max_pool1d")
def adaptive_max_pool1d(g: Recorder, x: Any, size: Any) -> Any:
    """an ordinary max pool"""
    return adaptive_max_pool2d(g, x.unsqueeze(2), [1, *size])[0].squeeze(2), None
