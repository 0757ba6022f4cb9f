"""Rules for the MLU that resize an image: interpolation and adaptive pooling."""

from typing import Any

import torch

from ....graph.layer_rules import rule
from ....graph.recorder import Recorder, Rule, Value, aten, example
from .shape_rules import along, take

RESIZE_RULES: dict[str, Rule] = {}


def resampling(name: str) -> Rule:
    def resample(g: Recorder, x: Value, *args: Any) -> Any:
        """slices, or one linear layer per axis"""
        operator, first = getattr(aten, name), example(x)
        result = operator(first, *args)
        new, old = list(result.shape[2:]), x.shape[2:]
        if name == "upsample_nearest2d" and all(n % o == 0 for n, o in zip(new, old, strict=True)):
            return g.record(operator.vec, x, new, None)
        if name == "upsample_bilinear2d":
            by_size = operator.vec(first, new, args[1], None)
            if torch.allclose(by_size, result, atol=1e-6):
                return g.record(operator.vec, x, new, args[1], None)
        if name == "adaptive_avg_pool2d" and all(o % n == 0 for n, o in zip(new, old, strict=True)):
            return g.record(operator, x, new)
        # The operator is linear, so resizing each basis vector gives its matrix.
        for axis in range(2, x.dim()):
            length = old[axis - 2]
            shape = [length if other == axis else 1 for other in range(2, x.dim())]
            basis = torch.eye(length).reshape(1, length, *shape).expand(1, length, *old)
            resized = operator(basis.contiguous(), *args)[0].movedim(axis - 1, 1)
            matrix = resized.reshape(length, new[axis - 2], -1)[..., 0]
            if ((matrix == 0) | (matrix == 1)).all():  # It only picks values.
                x = take(g, x, axis, matrix.argmax(0).tolist())
            else:
                x = along(g, x, axis, matrix)
        return x

    return resample


RESIZES = """
    upsample_nearest1d upsample_nearest2d upsample_linear1d upsample_bilinear2d upsample_bicubic2d
    _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_bilinear2d_aa
    _upsample_bicubic2d_aa adaptive_avg_pool1d adaptive_avg_pool2d
""".split()
RESIZE_RULES |= {name: resampling(name) for name in RESIZES}


@rule(RESIZE_RULES, "adaptive_max_pool2d")
def adaptive_max_pool2d(g: Recorder, x: Value, size: Any) -> Any:
    """an ordinary max pool"""
    stride = [old // new for old, new in zip(x.shape[2:], size, strict=True)]
    axes = zip(x.shape[2:], size, stride, strict=True)
    kernel = [old - (new - 1) * step for old, new, step in axes]
    return x.max_pool2d(kernel, stride), None


@rule(RESIZE_RULES, "adaptive_max_pool1d")
def adaptive_max_pool1d(g: Recorder, x: Value, size: Any) -> Any:
    """an ordinary max pool"""
    return adaptive_max_pool2d(g, x.unsqueeze(2), [1, *size])[0].squeeze(2), None
