"""What the older ONNX exporter lacks, at any opset or at an old one, in operators that it has."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor, fx
from torch.nn import functional

from ...core.torch_private import (
    OpOverload,
    batch_norm_by_batch,
)
from ...graph import Graph
from ...graph.graph import operator_name

Sizes = int | Sequence[int]  # One for all axes, or one for each.
Index = int | slice


def unpooled(x: Tensor, indices: Tensor, size: Sequence[int]) -> Tensor:
    planes = x.new_zeros(x.size(0), x.size(1), math.prod(size))
    return planes.scatter(2, indices.flatten(2), x.flatten(2)).reshape(x.size(0), x.size(1), *size)


def averaged(x: Tensor, size: Sequence[int]) -> Tensor:
    """Adaptive pooling as a matrix product per axis, since ONNX pools in windows of one size."""
    for dim, count in enumerate(size, start=x.dim() - len(size)):
        length = x.size(dim)
        window = torch.arange(count)
        position = torch.arange(length)[:, None]
        past_its_start = (position + 1) * count > window * length
        before_its_end = position * count < (window + 1) * length
        inside = (past_its_start & before_its_end).to(x.dtype)
        x = (x.transpose(dim, -1) @ (inside / inside.sum(0))).transpose(dim, -1)
    return x


def per_axis(value: Sizes, axes: int) -> list[int]:
    if isinstance(value, Sequence):
        return list(value)
    return [value] * axes


def max_unpool(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    axes = input.dim() - 2
    if output_size is not None:
        return unpooled(input, indices, output_size[-axes:])
    kernels = per_axis(kernel_size, axes)
    steps = per_axis(stride or kernel_size, axes)
    pads = per_axis(padding, axes)
    size = []
    for length, kernel, step, pad in zip(input.shape[2:], kernels, steps, pads, strict=True):
        size.append((length - 1) * step + kernel - 2 * pad)
    return unpooled(input, indices, size)


def adaptive_avg_pool(
    original: Callable[..., Tensor], axes: int, is_one_size: bool, input: Tensor, output_size: Sizes
) -> Tensor:
    lengths = input.shape[-axes:]
    pairs = zip(per_axis(output_size, axes), lengths, strict=True)
    counts = [length if count is None else count for count, length in pairs]
    is_even = all(length % count == 0 for length, count in zip(lengths, counts, strict=True))
    if is_one_size and is_even:
        return original(input, [int(count) for count in counts])
    if all(isinstance(count, int) and count == 1 for count in counts):
        return original(input, counts)
    return averaged(input, counts)


def interpolate(
    original: Callable[..., Tensor],
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    *more: Any,
    **options: Any,
) -> Tensor:
    """ONNX rounds a size, and the nearest pixel, in its own way. At a few sizes that differs."""
    axes = range(2, input.dim())
    factors = per_axis(scale_factor, len(axes))
    if size is None and all(float(factor).is_integer() for factor in factors):
        return original(input, size, scale_factor, mode, *more, **options)
    one = torch.ones(())
    counts: list[Any] = per_axis(0 if size is None else size, len(axes))
    if size is None:
        exact = torch.tensor(factors, dtype=torch.double)
        counts = list(
            (torch.stack([one * input.size(dim) for dim in axes]).double() * exact).long()
        )
    if options.pop("recompute_scale_factor", None):
        size = counts
    if mode != "nearest" and size is not None:
        return original(input, size, None, mode, *more, **options)
    if mode != "nearest":  # A little more than is needed, and then the rows that PyTorch has.
        larger = original(input, None, [x * (1 + 3e-7) for x in factors], mode, *more, **options)
        return larger[(slice(None), slice(None), *map(slice, counts))]
    for dim, count, factor in zip(axes, counts, factors, strict=True):
        length = input.size(dim)
        step = one * length / count if size is not None else 1 / factor
        nearest = (torch.arange(count).float() * step).long()
        input = input.index_select(dim, torch.min(nearest, one.long() * length - 1))
    return input


def batch_norm(
    original: Callable[..., Tensor],
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """With the batch's own statistics, ONNX would be in training mode, which runtimes refuse."""
    if not training:
        return original(input, running_mean, running_var, weight, bias, False, momentum, eps)
    return by_batch(input, weight, bias, eps)


def by_batch(input: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    """BatchNorm by the batch's own mean and variance."""
    all_but_channels = [0, *range(2, input.dim())]
    per_channel = [-1] + [1] * (input.dim() - 2)
    x = input - input.mean(all_but_channels, keepdim=True)
    variance = (x * x).mean(all_but_channels, keepdim=True)
    x = x / (variance + eps).sqrt()
    if weight is not None:
        x = x * weight.view(per_channel)
    if bias is not None:
        x = x + bias.view(per_channel)
    return x


def rows_less_columns(rows: int, columns: int) -> Tensor:
    return torch.arange(rows)[:, None] - torch.arange(columns)


def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    return kept(input, rows_less_columns(*input.shape[-2:]) >= -diagonal)


def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    return kept(input, rows_less_columns(*input.shape[-2:]) <= -diagonal)


def kept(x: Tensor, mask: Tensor) -> Tensor:
    return x & mask if x.dtype == torch.bool else x.masked_fill(~mask, 0)


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if enable_gqa:
        repeats = int(query.size(-3)) // int(key.size(-3))
        key = key.repeat_interleave(repeats, -3)
        value = value.repeat_interleave(repeats, -3)
    if scale is None:
        scale = int(query.size(-1)) ** -0.5
    scores = (query * scale) @ key.transpose(-2, -1)
    if is_causal:
        attn_mask = rows_less_columns(query.size(-2), key.size(-2)) >= 0
    if attn_mask is None:
        weights = scores.softmax(-1)
    elif attn_mask.dtype == torch.bool:
        # A row that may see nothing gives zeros, and not NaN.
        weights = scores.masked_fill(~attn_mask, -1e30).softmax(-1) * attn_mask.to(value)
    else:
        weights = (scores + attn_mask).softmax(-1)
    return weights @ value


def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    dim %= input.dim()
    return input.reshape(*input.shape[:dim], *sizes, *input.shape[dim + 1 :])


@contextmanager
def rewritten(opset: int, is_one_size: bool) -> Iterator[None]:
    """Inside this block, the functions above take the place of PyTorch's.

    They are replaced by name, since a torch function mode does not reach inside
    nn.MultiheadAttention.
    """
    with ExitStack() as undo:

        def patch(owner: object, name: str, replacement: object) -> None:
            undo.enter_context(mock.patch.object(owner, name, replacement))

        patch(functional, "batch_norm", partial(batch_norm, functional.batch_norm))
        patch(torch.backends.mha, "get_fastpath_enabled", lambda: False)  # Fused attention.
        patch(Tensor, "mT", property(lambda x: x.transpose(-2, -1)))
        for axes in (1, 2, 3):
            name = f"adaptive_avg_pool{axes}d"
            original = getattr(functional, name)
            patch(functional, name, partial(adaptive_avg_pool, original, axes, is_one_size))
            patch(functional, f"max_unpool{axes}d", max_unpool)
        if not is_one_size:
            patch(functional, "interpolate", partial(interpolate, functional.interpolate))
        if opset < 14:
            patch(functional, "scaled_dot_product_attention", attention)
            for function in (tril, triu, unflatten):
                patch(torch, function.__name__, function)
                patch(Tensor, function.__name__, function)
        yield


# The same for a captured graph. That exporter follows a size only through PyTorch's Python
# functions, so the graph's operators go back to those.


def along(dim: int, x: Tensor, index: Index) -> tuple[Index, ...]:
    """What stands between the brackets of x[:, :, index], for dim 2."""
    whole_axes = [slice(None)] * (dim % x.dim())
    return (*whole_axes, index)


def written(x: Tensor, source: Tensor, dim: int, index: Index) -> Tensor:
    x = x.clone()
    x[along(dim, x, index)] = source
    return x


def pools_evenly(node: fx.Node, graph: Graph) -> bool:
    size: Any = node.args[1]
    is_one_size = all(set(axes) <= {0} for axes in graph.free_axes)  # Except the batch.
    lengths = node.all_input_nodes[0].meta["shape"][-len(size) :]
    pairs = zip(lengths, size, strict=True)
    return all(count == 1 or (is_one_size and length % count == 0) for length, count in pairs)


def sliced(
    x: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    return x[along(dim, x, slice(start, end, step))]


def slice_written(
    x: Tensor,
    source: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    return written(x, source, dim, slice(start, end, step))


TRACEABLE: dict[str, Callable[..., Any]] = {
    "sym_size": Tensor.size,
    "slice": sliced,
    "slice_scatter": slice_written,
    "select_scatter": written,
    "max_unpool2d": unpooled,
    "copy": lambda x, source, *_: source.to(x.dtype).expand_as(x),
    "_to_copy": lambda x, dtype=None, **_: x.to(dtype or x.dtype),
    "upsample_nearest2d": lambda x, size, factors: functional.interpolate(x, size, factors),
    "upsample_bilinear2d": lambda x, size, aligned, factors: functional.interpolate(
        x, size, factors, "bilinear", aligned
    ),
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "arange": torch.arange,
    "zeros": torch.zeros,
    "ones": torch.ones,
    "full": torch.full,
    "reshape": Tensor.reshape,
    "expand": Tensor.expand,
    "repeat": Tensor.repeat,
    "new_zeros": Tensor.new_zeros,
    "new_ones": Tensor.new_ones,
    # By name at the time of the call, since `rewritten` replaces these at an old opset.
    "scaled_dot_product_attention": lambda *x, **k: functional.scaled_dot_product_attention(
        *x, **k
    ),
    "tril": lambda x, diagonal=0: x.tril(diagonal),
    "triu": lambda x, diagonal=0: x.triu(diagonal),
}


def traceable(graph: Graph) -> Graph:
    """A copy of the graph that the older exporter can trace."""
    graph = graph.copy()
    for node in graph.nodes.nodes:
        node.meta.pop("on_grid", None)
        if operator_name(node).startswith("adaptive_avg_pool") and not pools_evenly(node, graph):
            node.target = averaged
        elif node.target is batch_norm_by_batch:
            node.target = lambda x, weight, bias, _, __, eps: [by_batch(x, weight, bias, eps)]
        elif isinstance(node.target, OpOverload):
            node.target = TRACEABLE.get(operator_name(node), node.target)
    return graph
