"""The quantized graph as ONNX, with Q/DQ pairs that ONNX Runtime fuses into int8 kernels."""

import math
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ...core.findings import Findings, InputError, ModelFault
from ...core.running.source import Place
from ...core.samples import rows_of
from ...core.tensors import SAME, Tensors, shapes_of
from ...core.torch_private import is_tracing
from ...graph import Graph
from ...graph.graph import operator_name, point
from ...graph.plan import Plan, Port, apply_layer, per_row
from ...graph.points import clamps_at_zero, only_user
from ...graph.search import Search
from ...graph.traced import Examples
from ...save.onnx.export import (
    OPSET,
    Attempt,
    Exporter,
    Names,
    Written,
    attempts_for,
    export_by_tracing,
    numbered,
    write_float,
    write_verified,
)
from ...save.onnx.guards import guard_onnx
from ...save.onnx.rewrites import traceable

# By point, the tensors that it has rounded in this run: a layer's bias depends on its input's step.
Rounded = dict[str, list[Tensor]]
FUSED_ACTIVATIONS = (
    "relu relu6 hardtanh leaky_relu elu selu sigmoid hardsigmoid softplus tanh".split()
)


class OnnxGrid(NamedTuple):
    """As ONNX writes a grid: value = (integer - zero) * step."""

    step: Tensor
    zero: Tensor


class Stored(NamedTuple):
    """A constant, as the inputs of DequantizeLinear."""

    integers: Tensor
    step: Tensor
    zero: Tensor


class Symbol(torch.autograd.Function):
    """An ONNX operator, for the older exporter. Only the shape and type of its result count."""

    @staticmethod
    def forward(
        context: object, x: Tensor, scale: Tensor, zero: Tensor, name: str, axis: int
    ) -> Tensor:
        return x.to(torch.uint8 if name == "QuantizeLinear" else torch.float32)

    @staticmethod
    def symbolic(g: Any, x: Any, scale: Any, zero: Any, name: str, axis: int) -> Any:
        return g.op(name, x, scale, zero, axis_i=axis)


def operator(name: str, x: Tensor, scale: Tensor, zero: Tensor, axis: int = 1) -> Tensor:
    if is_tracing():
        return Symbol.apply(x, scale, zero, name, axis)
    dtype = torch.uint8 if name == "QuantizeLinear" else torch.float32
    return torch.onnx.ops.symbolic(
        name, (x, scale, zero), {"axis": axis}, dtype=dtype, shape=x.shape, version=18
    )


class WithQDQ(nn.Module):
    """For export only: the graph, with the plan's rounding as ONNX operators."""

    def __init__(self, port: Port) -> None:
        super().__init__()
        self.training = False
        self.captured = traceable(port.graph)
        self.held = nn.ModuleList(self.captured.modules.values())
        self.grids: dict[str, OnnxGrid] = {}  # By point.
        self.weights: dict[str, Stored] = {}  # By layer.
        self.biases: dict[tuple[str, str], Stored] = {}  # By layer, and the point that it reads.
        for name, grid in port.plan.grids.items():
            if grid.scale is not None:
                zero = torch.tensor(-grid.low, dtype=torch.uint8)
                self.grids[name] = OnnxGrid(1 / grid.scale, zero)
        for name, weights in port.plan.weights.items():
            if weights.bits != 8:
                continue
            scaled = weights.values * per_row(weights.values, weights.scale)
            integers = scaled.round().to(torch.int8)
            zeros = torch.zeros(len(integers), dtype=torch.int8)
            if integers.dim() <= 2:  # A linear layer is written as x @ weight.
                integers = integers.t().contiguous()
            self.weights[name] = Stored(integers, 1 / weights.scale, zeros)
            for call in port.graph.calls(name):
                read = str(call.all_input_nodes[0].args[1])
                if weights.bias is not None and read in self.grids:
                    # A kernel adds its bias to the integer sums, so it has their step.
                    step = self.grids[read].step / weights.scale
                    counts = (weights.bias.double() / step).round().clamp(-(2**30), 2**30).int()
                    self.biases[name, read] = Stored(counts, step, zeros.int())

    def at_point(self, rounded: Rounded, name: str, x: Tensor) -> Tensor:
        if name in self.grids:
            step, zero = self.grids[name]
            integers = operator("QuantizeLinear", x, step, zero)
            x = operator("DequantizeLinear", integers, step, zero)
            rounded.setdefault(name, []).append(x)
        return x

    def at_layer(self, rounded: Rounded, name: str, x: Tensor) -> Tensor:
        layer = self.captured.modules[name]
        read = point_that_gave(x, rounded)
        if name not in self.weights:
            # Right between a DQ and a Q, ONNX Runtime would round a float layer's weights itself.
            writes_integers = any(self.captured.points[each] == name for each in self.grids)
            return layer(x.clamp(min=-3e38) if read and writes_integers else x)
        is_conv = isinstance(layer, nn.Conv2d)
        weight = operator("DequantizeLinear", *self.weights[name], axis=0 if is_conv else 1)
        bias = layer.bias
        if bias is not None and x.dim() == 2 and self.is_activated(name):
            # ONNX Runtime would fuse a float Gemm with the activation. One more axis avoids a Gemm.
            return (x @ weight + bias[None, None])[0]
        # Only Conv and Gemm take an integer bias.
        if (name, read) in self.biases and (is_conv or x.dim() == 2):
            bias = operator("DequantizeLinear", *self.biases[name, read], axis=0)
        if is_conv:
            return apply_layer(layer, x, weight, bias)
        if bias is None:
            return x @ weight
        return x @ weight + bias

    def is_activated(self, name: str) -> bool:
        """Whether a float activation follows. A ReLU before a Q becomes part of the Q."""
        user = only_user(self.captured.calls(name)[0])
        if not user or operator_name(user) not in FUSED_ACTIVATIONS:
            return False
        after = only_user(user)
        is_rounded = after and after.target is point and after.args[1] in self.grids
        return not (clamps_at_zero(user) and is_rounded)

    def forward(self, *inputs: Tensor) -> Tensors:
        rounded: Rounded = {}
        at_point = partial(self.at_point, rounded)
        at_layer = partial(self.at_layer, rounded)
        return tuple(self.captured.values(inputs, self.captured.results, at_point, at_layer))


def point_that_gave(x: Tensor, rounded: Rounded) -> str:
    for name, tensors in rounded.items():
        if any(x is tensor for tensor in tensors):
            return name
    return ""


def is_float(port: Port) -> bool:
    return all(weights.bits == 32 for weights in port.plan.weights.values())


def write_quantized(port: Port, examples: Examples, path: Path, exact: Written) -> None:
    """Write the int8 file in the way that gave an `exact` float one.

    Real kernels round a few values the other way, and on one sample that can move the output far.
    So only the float graph shows which way of exporting is right. Step 5 then measures the int8
    file on all the evaluation samples.
    """
    names = Names(examples.input_names, examples.output_names)
    attempt = exact.attempt._replace(checks=exact.attempt.checks[-1:])
    write_port(port, [attempt], names, path, math.inf, exact.opset, [exact.export])
    guard_onnx(path, exact.ranges, names.inputs)


def write_in_float(
    graph: Graph, examples: Examples, path: Path, opset: int, like: Search | None = None
) -> Written:
    """Write the graph with no rounding, and with a free batch if it allows one."""
    accepted = [sample for sample in examples.samples if graph.accepts(shapes_of(sample))]
    samples = accepted[1:] or [graph.example]
    if graph.separable:
        samples = [next(rows_of(sample)) for sample in samples]
    axes, copies = graph.free_axes, 2 if graph.separable else 1
    attempts = attempts_for(graph, samples, without_batch(axes), axes, copies)
    names = Names(examples.input_names, examples.output_names)
    return write_port(Port(graph, Plan()), attempts, names, path, SAME, opset, like=like)


def write_plainly(
    model: nn.Module, examples: Examples, path: Path, opset: int, like: Search | None = None
) -> Written | None:
    """The model itself in float, which is often a little faster than its graph. None if that fails.

    Only with the older exporter: the newer is slow, and some models end its process.
    """
    with suppress(ModelFault, InputError):
        return write_float(model, examples, path, opset, like, [export_by_tracing])
    return None


def without_batch(free_axes: list[list[int]]) -> list[list[int]]:
    return [sorted(set(axes) - {0}) for axes in free_axes]


def check_onnx(graph: Graph, opset: int = OPSET) -> Findings:
    """Export the graph once in float, so that an operator that ONNX lacks shows before step 3.

    Args:
        graph: The captured model.
        opset: That of the file.

    Returns:
        An error with the operator's line, or nothing.
    """
    names = Names(numbered("input", graph.example), graph.output_names)
    axes = without_batch(graph.free_axes)
    attempts = attempts_for(graph, [graph.example], axes, axes)
    with tempfile.TemporaryDirectory(prefix="portbook-") as scratch:
        try:  # The file only has to run. Step 5 judges the values of the real one.
            path = Path(scratch, "model.onnx")
            write_port(Port(graph, Plan()), attempts, names, path, math.inf, opset)
        except ModelFault as fault:
            return fault.findings
    return Findings()


def write_port(
    port: Port,
    attempts: list[Attempt],
    names: Names,
    path: Path,
    limit: float,
    opset: int,
    exporters: Sequence[Exporter] = (),
    like: Search | None = None,
) -> Written:
    try:
        return write_verified(
            lambda: WithQDQ(port), attempts, names, path, limit, opset, exporters, like
        )
    except ModelFault as fault:
        (failed,) = fault.findings
        place = place_named_in(f"{failed.message} {fault.__cause__}"[:500], port.graph)
        raise ModelFault(replace(failed, **place._asdict())) from fault


def place_named_in(message: str, graph: Graph) -> Place:
    """The user's line for the operator that an exporter complains of."""
    words = set(re.findall(r"\w+", message.lower()))
    named = [node for node in graph.nodes.nodes if operator_name(node) in words]
    if not named:
        return Place()
    most_specific = max(named, key=lambda node: len(operator_name(node)))
    return most_specific.meta["place"]
