"""The quantized graph as ONNX, with Q/DQ pairs that ONNX Runtime fuses into int8 kernels."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..core.findings import ModelFault
from ..core.samples import largest_of, rows_of, stack
from ..core.source import Place
from ..core.tensors import SAME, Tensors, relative_error, shapes_of
from ..core.traced import Trace
from ..graph import Graph
from ..graph.graph import operator_name
from ..graph.plan import Port, apply_layer, per_row
from .onnx_file import Attempt, write_verified


class Symbol(torch.autograd.Function):
    """An ONNX operator, for the older exporter. Only the shape and type of its result count."""

    @staticmethod
    def forward(context: Any, x: Tensor, scale: Tensor, zero: Tensor, name: str, axis: int) -> Tensor:
        return x.to(torch.uint8 if name == "QuantizeLinear" else torch.float32)

    @staticmethod
    def symbolic(g: Any, x: Any, scale: Any, zero: Any, name: str, axis: int) -> Any:
        return g.op(name, x, scale, zero, axis_i=axis)


def operator(name: str, x: Tensor, scale: Tensor, zero: Tensor, axis: int = 1) -> Tensor:
    if torch.jit.is_tracing():
        return Symbol.apply(x, scale, zero, name, axis)
    dtype = torch.uint8 if name == "QuantizeLinear" else torch.float32
    return torch.onnx.ops.symbolic(name, (x, scale, zero), {"axis": axis}, dtype=dtype, shape=x.shape, version=18)


def along(dim: int, x: Tensor, index: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * (dim % x.dim()), index)


def written(x: Tensor, source: Tensor, dim: int, index: Any) -> Tensor:
    x = x.clone()
    x[along(dim, x, index)] = source
    return x


def unpooled(x: Tensor, indices: Tensor, size: list[int]) -> Tensor:
    planes = x.new_zeros(x.size(0), x.size(1), size[0] * size[1]).scatter(2, indices.flatten(2), x.flatten(2))
    return planes.reshape(x.size(0), x.size(1), *size)


# The older exporter traces. It follows a size only through PyTorch's Python functions, and lacks some operators.
TRACEABLE: dict[str, Callable[..., Any]] = {
    "sym_size": Tensor.size,
    "slice": lambda x, dim=0, start=None, end=None, step=1: x[along(dim, x, slice(start, end, step))],
    "slice_scatter": lambda x, y, dim=0, start=None, end=None, step=1: written(x, y, dim, slice(start, end, step)),
    "select_scatter": written,
    "max_unpool2d": unpooled,
    "copy": lambda x, source, *_: source.to(x.dtype).expand_as(x),
    "_to_copy": lambda x, dtype=None, **_: x.to(dtype or x.dtype),
    "upsample_nearest2d": torch._C._nn.upsample_nearest2d,
    "upsample_bilinear2d": torch._C._nn.upsample_bilinear2d,  # type: ignore[attr-defined]
}
TRACEABLE |= {name: getattr(torch, name) for name in ("add", "sub", "mul", "div", "arange", "zeros", "ones", "full")}
TRACEABLE |= {name: getattr(Tensor, name) for name in ("reshape", "expand", "repeat", "new_zeros", "new_ones")}


def traceable(graph: Graph) -> Graph:
    graph = graph.copy()
    for node in graph.nodes.nodes:
        node.meta.pop("on_grid", None)
        if isinstance(node.target, torch._ops.OpOverload):
            node.target = TRACEABLE.get(operator_name(node), node.target)
    return graph


class WithQDQ(nn.Module):
    """For export only: the graph, with the plan's rounding as ONNX operators."""

    def __init__(self, port: Port) -> None:
        super().__init__()
        self.captured, self.training = traceable(port.graph), False
        self.held = nn.ModuleList(self.captured.modules.values())
        self.grids = {
            name: (1 / grid.scale, torch.tensor(-grid.low, dtype=torch.uint8))
            for name, grid in port.plan.grids.items()
            if grid.scale is not None
        }
        self.weights: dict[str, tuple[Tensor, Tensor, Tensor]] = {}
        self.biases: dict[tuple[str, str], tuple[Tensor, Tensor, Tensor]] = {}
        for name, weights in port.plan.weights.items():
            if weights.bits != 8:
                continue
            steps = (weights.values * per_row(weights.values, weights.scale)).round().to(torch.int8)
            zeros, is_conv = torch.zeros(len(steps), dtype=torch.int8), steps.dim() > 2
            self.weights[name] = (steps if is_conv else steps.t().contiguous(), 1 / weights.scale, zeros)
            for point in (str(call.all_input_nodes[0].args[1]) for call in port.graph.calls(name)):
                if weights.bias is not None and point in self.grids:
                    step = self.grids[point][0] / weights.scale  # A kernel adds its bias to the integer sums.
                    counts = (weights.bias.double() / step).round().clamp(-(2**30), 2**30).int()
                    self.biases[name, point] = (counts, step, zeros.int())

    def at_point(self, rounded: dict[str, Any], name: str, x: Tensor) -> Tensor:
        if name in self.grids:
            x = operator("DequantizeLinear", operator("QuantizeLinear", x, *self.grids[name]), *self.grids[name])
            rounded.setdefault(name, []).append(x)
        return x

    def at_layer(self, rounded: dict[str, Any], name: str, x: Tensor) -> Tensor:
        layer = self.captured.modules[name]
        if name not in self.weights:
            return layer(x)
        is_conv, bias = isinstance(layer, nn.Conv2d), layer.bias
        weight = operator("DequantizeLinear", *self.weights[name], axis=0 if is_conv else 1)
        point = next((point for point, tensors in rounded.items() if any(x is own for own in tensors)), "")
        if (name, point) in self.biases and (is_conv or x.dim() == 2):  # Only Conv and Gemm take an integer bias.
            bias = operator("DequantizeLinear", *self.biases[name, point], axis=0)
        if is_conv:
            return apply_layer(layer, x, weight, bias)
        return x @ weight if bias is None else x @ weight + bias

    def forward(self, *inputs: Tensor) -> Tensors:
        rounded: dict[str, Any] = {}  # By point, its tensors: a layer's bias depends on its input's scale.
        hooks = partial(self.at_point, rounded), partial(self.at_layer, rounded)
        return tuple(self.captured.values(inputs, self.captured.results, *hooks))


def write_quantized(port: Port, trace: Trace, path: Path) -> None:
    graph = port.graph
    samples = [sample for sample in trace.samples if graph.accepts(shapes_of(sample))][1:] or [graph.example]
    samples = [next(rows_of(sample)) for sample in samples] if graph.separable else samples
    checks = [(sample, port(sample)) for sample in samples]
    # Real kernels round a few values the other way, which moves the output about as far as quantizing does.
    limit = SAME + 5 * max(relative_error(graph(sample), simulated) for sample, simulated in checks)
    largest = largest_of(samples)
    attempts: list[Attempt] = [(largest, [[axis for axis in axes if axis] for axes in graph.free_axes], checks)]
    if any(0 in axes for axes in graph.free_axes):
        doubled = stack([largest, largest]) if graph.separable else largest
        attempts.insert(0, (doubled, graph.free_axes, [*checks, (doubled, port(doubled))]))
    try:
        write_verified(lambda: WithQDQ(port), attempts, trace, path, limit)
    except ModelFault as fault:
        (failed,) = fault.findings
        raise ModelFault(replace(failed, **place_named_in(failed.message, graph)._asdict())) from fault


def place_named_in(message: str, graph: Graph) -> Place:
    """The user's line for the operator that an exporter complains of."""
    words = set(re.findall(r"\w+", message.lower()))
    named = [node for node in graph.nodes.nodes if operator_name(node) in words]
    return max(named, key=lambda node: len(operator_name(node))).meta["place"] if named else Place()
