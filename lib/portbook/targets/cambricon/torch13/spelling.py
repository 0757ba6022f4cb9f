"""How each operator is written for torch 1.3.

An operator that is missing here cannot go into a bundle.

A spelling takes the operator's arguments, in which each tensor is already `Code`, and returns
source.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from ....graph.graph import operator_name


class Code(str):
    """Source text. `loose` is true if it needs brackets inside a larger expression."""

    loose = False
    shape: list[int] = []  # At batch 1.


def loose(source: str) -> Code:
    code = Code(source)
    code.loose = True
    return code


def text(value: Any) -> str:
    if isinstance(value, Code):
        return value
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(text, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if value is None or isinstance(value, int | float | torch.dtype):
        return repr(value)
    if isinstance(value, str):
        return ascii(value)
    raise TypeError(f"No source for {type(value).__name__}")


def tight(value: Any) -> str:
    return f"({value})" if getattr(value, "loose", False) else text(value)


def call(function: str, *args: Any, **kwargs: Any) -> Code:
    named = [f"{key}={text(value)}" for key, value in kwargs.items() if value is not None]
    return Code(f"{function}({', '.join([*map(text, args), *named])})")


def method(name: str, most: int = 0) -> Callable[..., Code]:
    """`x.name(...)`. Torch 1.3 knows only the first `most` arguments."""

    def spell(x: Code, *args: Any) -> Code:
        if len(args) > most:
            raise TypeError(name)
        return call(f"{tight(x)}.{name}", *args)

    return spell


def infix(sign: str) -> Callable[..., Code]:
    return lambda a, b: loose(f"{tight(a)} {sign} {tight(b)}")


def subscript(x: Code, dim: int, inside: str) -> Code:
    before = [":"] * dim if dim >= 0 else ["..."]
    return Code(f"{tight(x)}[{', '.join([*before, inside, *[':'] * (-dim - 1)])}]")


def slice_(x: Code, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Code:
    end = None if isinstance(end, int) and end >= 2**31 else end
    bounds = f"{tight(start) if start else ''}:{'' if end is None else tight(end)}"
    return subscript(x, dim, bounds + (f":{step}" if step > 1 else ""))


def per_axis(value: int | list[int], rank: int) -> list[int]:
    values = [value] if isinstance(value, int) else list(value)
    return values * (rank // len(values))


def needs_ceil(
    x: Code, kernel: list[int], stride: list[int], padding: Any, ceil_mode: bool
) -> bool | None:
    """Torch 1.3 can add a window outside the input, so ask for ceil_mode only where it counts.

    None leaves the argument out.
    """
    lengths = x.shape[2:]
    settings = [per_axis(sizes, len(lengths)) for sizes in (kernel, stride or kernel, padding)]
    for length, size, step, padded in zip(lengths, *settings, strict=False):
        whole_steps, left_over = divmod(length + 2 * padded - size, step)
        starts_inside = (whole_steps + 1) * step < length + padded
        if ceil_mode and left_over and starts_inside:
            return True
    return None


def max_pool(name: str, indices: bool | None = None) -> Callable[..., Code]:
    def spell(
        x: Code,
        kernel: Any,
        stride: Any = (),
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
    ) -> Code:
        dilated = set([dilation] if isinstance(dilation, int) else dilation) != {1}
        ceil = (ceil_mode or None) if dilated else needs_ceil(x, kernel, stride, padding, ceil_mode)
        gaps = dilation if dilated else None
        options = {"dilation": gaps, "ceil_mode": ceil, "return_indices": indices}
        return call(f"F.{name}", x, kernel, stride or kernel, padding, **options)

    return spell


def avg_pool(name: str) -> Callable[..., Code]:
    def spell(
        x: Code,
        kernel: Any,
        stride: Any = (),
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: Any = None,
    ) -> Code:
        options = {
            "count_include_pad": None if count_include_pad else False,
            "ceil_mode": needs_ceil(x, kernel, stride, padding, ceil_mode),
            "divisor_override": divisor_override,
        }
        return call(f"F.{name}", x, kernel, stride or kernel, padding, **options)

    return spell


def index(x: Code, indices: list[Any]) -> Code:
    return Code(f"{tight(x)}[{', '.join(':' if i is None else text(i) for i in indices)}]")


def elu(x: Code, alpha: float = 1.0, scale: float = 1, input_scale: float = 1) -> Code:
    if (scale, input_scale) != (1, 1):
        raise TypeError("elu")
    return call("F.elu", x, float(alpha))


def grid_sample(x: Code, grid: Code, mode: int, padding: int, corners: bool) -> Code:
    modes, paddings = ("bilinear", "nearest"), ("zeros", "border", "reflection")
    return call("F.grid_sample", x, grid, modes[mode], paddings[padding], corners)


def index_of_extreme(name: str) -> Callable[..., Code]:
    def spell(x: Code, dim: int | None = None, keepdim: bool = False) -> Code:
        return call(f"{tight(x)}.{name}", dim=dim, keepdim=keepdim or None)

    return spell


def spread(name: str) -> Callable[..., Code]:
    return lambda x, sizes: call(f"{tight(x)}.{name}", *(sizes or [[]]))


SPELLINGS: dict[str, Callable[..., Code]] = {
    "point": lambda x, name: x,
    "getitem": lambda x, at: Code(f"{x}[{at}]"),
    "sym_size": lambda x, dim: call(f"{tight(x)}.size", dim),
    "slice": slice_,
    "select": lambda x, dim, at: subscript(x, dim, text(at)),
    "index": index,
    "cat": lambda tensors, dim=0: call("torch.cat", tensors, dim),
    "stack": lambda tensors, dim=0: call("torch.stack", tensors, dim),
    "where": lambda condition, a, b: call("torch.where", condition, a, b),
    "relu": lambda x: call("F.relu", x),
    "leaky_relu": lambda x, slope=0.01: call("F.leaky_relu", x, slope),
    "hardtanh": lambda x, low=-1.0, high=1.0: (
        call("F.relu6", x) if (low, high) == (0, 6) else call("F.hardtanh", x, low, high)
    ),
    "elu": elu,
    "softplus": lambda x: call("F.softplus", x),
    "threshold": lambda x, limit, value: call("F.threshold", x, limit, value),
    "softmax": lambda x, dim, dtype=None: call("F.softmax", x, dim, dtype=dtype),
    "log_softmax": lambda x, dim, dtype=None: call("F.log_softmax", x, dim, dtype=dtype),
    "clamp": lambda x, min=None, max=None: call(f"{tight(x)}.clamp", min=min, max=max),
    "pow": lambda x, power: call("torch.pow", x, power),
    "constant_pad_nd": lambda x, widths, value=0.0: call("F.pad", x, widths, value=value or None),
    "adaptive_avg_pool2d": lambda x, size: call("F.adaptive_avg_pool2d", x, size),
    "upsample_nearest2d": lambda x, size, factors: call("F.interpolate", x, size, mode="nearest"),
    "upsample_bilinear2d": lambda x, size, corners, factors: call(
        "F.interpolate", x, size, mode="bilinear", align_corners=corners
    ),
    "max_pool2d_with_indices": max_pool("max_pool2d", True),
    "max_unpool2d": lambda x, indices, size: call("torch._C._nn.max_unpool2d", x, indices, size),
    "grid_sampler": grid_sample,
    "grid_sampler_2d": grid_sample,
    "argmax": index_of_extreme("argmax"),
    "argmin": index_of_extreme("argmin"),
    # host.py defines it.
    "nms": lambda boxes, scores, overlap: call("nms", boxes, scores, overlap),
}
SPELLINGS |= {name: spread(name) for name in ("reshape", "permute", "expand")}
SPELLINGS |= {f"max_pool{rank}d": max_pool(f"max_pool{rank}d") for rank in (1, 2, 3)}
SPELLINGS |= {f"avg_pool{rank}d": avg_pool(f"avg_pool{rank}d") for rank in (1, 2, 3)}
SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "floordiv": "//", "remainder": "%"}
SIGNS |= {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "__and__": "&", "__or__": "|"}
SPELLINGS |= {name: infix(sign) for name, sign in SIGNS.items()}
METHODS = {
    0: (
        "abs acos asin atan cos erf exp floor log nonzero reciprocal round rsqrt sigmoid sign sin"
        " sqrt tan tanh"
    ),
    1: "atan2 bmm cumsum masked_select mm squeeze to tril triu unsqueeze",
    2: "all any argsort gather index_select masked_fill max mean min prod sort sum transpose",
    3: "scatter unfold",
    4: "topk",
}
SPELLINGS |= {name: method(name, most) for most, names in METHODS.items() for name in names.split()}


def spell(node: fx.Node, code_of: Callable[[fx.Node], Code]) -> Code:
    def shaped(used: fx.Node) -> Any:
        code = code_of(used)
        code.shape = used.meta.get("example_shape", [])
        return code

    args, kwargs = fx.map_arg((node.args, node.kwargs), shaped)
    return SPELLINGS[operator_name(node)](*args, **kwargs)


def can_spell(node: fx.Node) -> bool:
    try:
        spell(node, lambda used: Code("x"))
    except (KeyError, IndexError, TypeError):
        return False
    return True
