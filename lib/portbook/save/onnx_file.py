"""ONNX files: the float model, or the quantized graph with Q/DQ pairs that ONNX Runtime fuses into int8 kernels."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from torch import Tensor, nn

from ..core.findings import Finding, ModelFault, first_line
from ..core.samples import stack
from ..core.source import failing_line
from ..core.tensors import SAME, Flat, Tensors, fresh_copy, relative_error, run_model, shapes_of
from ..core.traced import Trace
from ..graph import Graph
from ..graph.capture import quietly
from ..graph.plan import Plan, apply_layer, per_row
from ..graph.recorder import free_name


class Session:
    """An ONNX file, called like a graph. One thread is for timing; otherwise every option is the default."""

    def __init__(self, path: Path, threads: int = 0) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self.names = self.session.get_modelmeta().custom_metadata_map["inputs"].split("\n")

    def __call__(self, inputs: Sequence[Tensor]) -> Tensors:
        used = {spec.name for spec in self.session.get_inputs()}  # An exporter may drop an unused input.
        feed = {name: x.numpy() for name, x in zip(self.names, inputs, strict=True) if name in used}
        return tuple(map(torch.as_tensor, self.session.run(None, feed)))


def export(module: nn.Module, example: Tensors, axes: list[list[int]], trace: Trace, path: Path, dynamo: bool) -> None:
    import onnx

    inputs = trace.input_names
    outputs = [free_name(name, inputs) for name in trace.output_names]
    options: dict[str, Any] = {"input_names": inputs, "output_names": outputs, "opset_version": 18}
    if dynamo:  # With onnxscript 0.5, the optimizer silently writes a wrong ResNet.
        free = tuple(dict.fromkeys(each, torch.export.Dim.AUTO) for each in axes)
        options |= {"dynamic_shapes": (free,), "optimize": False, "external_data": False, "verbose": False}
    else:
        options["dynamic_axes"] = {name: {a: f"{name}_{a}" for a in each} for name, each in zip(inputs, axes, strict=True)}
    with torch.no_grad(), quietly():
        torch.onnx.export(module, tuple(x.clone() for x in example), path, dynamo=dynamo, **options)
    model = onnx.load(path, load_external_data=False)
    for node in model.graph.node:
        del node.metadata_props[:]  # Stack traces, with the user's paths.
    onnx.helper.set_model_props(model, {"inputs": "\n".join(inputs)})
    onnx.save(model, path)


def write_float(model: nn.Module, trace: Trace, axes: list[list[int]], path: Path) -> None:
    """Tries a free batch before a fixed one, and both of PyTorch's exporters. The file must match the model."""
    largest = max(trace.samples, key=lambda sample: sum(x.numel() for x in sample))
    checks = [(sample, run_model(fresh_copy(model), sample)) for sample in trace.samples]
    attempts = [(largest, axes, checks)]
    try:
        doubled = stack([largest, largest])
        with_batch = [sorted({0, *each}) for each in axes]
        attempts.insert(0, (doubled, with_batch, [*checks, (doubled, run_model(fresh_copy(model), doubled))]))
    except Exception:  # The model may refuse another batch size in any way.
        pass
    for example, free, pairs in attempts:
        for dynamo in (False, True):  # The older exporter is several times faster.
            try:
                export(Flat(fresh_copy(model)), example, free, trace, path, dynamo)
                session = Session(path)
                error = max(relative_error(expected, session(sample)) for sample, expected in pairs)
                if error <= SAME:
                    return
                failure: BaseException = ValueError(f"its outputs are off by {error:.2g}")
            except Exception as error_raised:
                failure = error_raised.__cause__ or error_raised
    path.unlink(missing_ok=True)
    raise export_fault(failure)


def export_fault(failure: BaseException) -> ModelFault:
    message = f"No correct ONNX file could be written: {first_line(failure)}"
    fix = "Rewrite the operator that the message names, or use the TorchScript file."
    return ModelFault(Finding("onnx-failed", "error", message, fix, *failing_line(failure)))


def operator(name: str, like: Tensor, dtype: torch.dtype, *inputs: Tensor, **attributes: Any) -> Tensor:
    return torch.onnx.ops.symbolic(name, inputs, attributes, dtype=dtype, shape=like.shape, version=18)


class WithQDQ(nn.Module):
    """For export only: the graph, with the plan's rounding as ONNX operators."""

    def __init__(self, graph: Graph, plan: Plan) -> None:
        super().__init__()
        self.captured, self.training = graph, False
        self.held = nn.ModuleList(graph.modules.values())
        self.grids = {name: (1 / grid.scale, torch.tensor(-grid.low, dtype=torch.uint8)) for name, grid in plan.grids.items() if grid.scale is not None}
        self.integers: dict[str, tuple[Tensor, Tensor, Tensor]] = {}
        self.biases: dict[tuple[str, str], tuple[Tensor, Tensor, Tensor]] = {}
        for name, weights in plan.weights.items():
            if weights.bits != 8:
                continue
            steps = (weights.values * per_row(weights.values, weights.scale)).round().to(torch.int8)
            zeros = torch.zeros(len(steps), dtype=torch.int8)
            is_conv = steps.dim() > 2
            self.integers[name] = (steps if is_conv else steps.t().contiguous(), 1 / weights.scale, zeros)
            for point in (str(call.args[0].args[1]) for call in graph.calls(name)):  # type: ignore[union-attr]
                if is_conv and weights.bias is not None and point in self.grids:
                    step = self.grids[point][0] / weights.scale  # A kernel adds its bias to the integer sums.
                    counts = (weights.bias.double() / step).round().clamp(-(2**30), 2**30).int()
                    self.biases[name, point] = (counts, step, zeros.int())
        self.point_of: dict[int, tuple[str, Tensor]] = {}

    def at_point(self, name: str, x: Tensor) -> Tensor:
        if name in self.grids:
            integers = operator("QuantizeLinear", x, torch.uint8, x, *self.grids[name])
            x = operator("DequantizeLinear", x, torch.float32, integers, *self.grids[name])
        self.point_of[id(x)] = (name, x)
        return x

    def at_layer(self, name: str, x: Tensor) -> Tensor:
        layer = self.captured.modules[name]
        if name not in self.integers:
            return layer(x)
        is_conv, bias = isinstance(layer, nn.Conv2d), layer.bias
        weight = operator("DequantizeLinear", self.integers[name][0], torch.float32, *self.integers[name], axis=int(not is_conv))
        if not is_conv:
            return x @ weight if bias is None else x @ weight + bias
        if held := self.biases.get((name, self.point_of[id(x)][0])):
            bias = operator("DequantizeLinear", held[0], torch.float32, *held, axis=0)
        return apply_layer(layer, x, weight, bias)

    def forward(self, *inputs: Tensor) -> Tensors:
        outputs = list(self.captured.nodes.output_node().args[0])  # type: ignore[arg-type]
        result = tuple(self.captured.values(inputs, outputs, self.at_point, self.at_layer))
        self.point_of.clear()
        return result


def write_quantized(graph: Graph, plan: Plan, trace: Trace, path: Path) -> None:
    fitting = [sample for sample in trace.samples if graph.accepts(shapes_of(sample))]
    example = max(fitting, key=lambda sample: sum(x.numel() for x in sample))
    if graph.separable:
        example = stack([tuple(x[:1] for x in example)] * (2 if graph.any_batch else 1))
    try:
        export(WithQDQ(graph, plan), example, graph.free_axes, trace, path, dynamo=True)
        Session(path)(graph.example)
    except Exception as failure:
        raise export_fault(failure.__cause__ or failure) from failure
