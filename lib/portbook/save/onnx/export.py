"""Write an ONNX file, and keep it only if ONNX Runtime gets the right outputs from it."""

import hashlib
import math
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import onnxruntime
import torch
from torch import Tensor, nn

from ...core.findings import InputError, ModelFault
from ...core.running.memory import free_copies
from ...core.samples import largest_of, stack, varying_axes
from ...core.tensors import SAME, Flat, Tensors, fresh_copy, relative_error, run_copy, subsampled
from ...core.torch_private import refuse_broken, without_graph_dump
from ...graph.exporting import Axes, quietly
from ...graph.ranges import Ranges
from ...graph.recorder import free_name
from ...graph.search import Run, Search
from ...graph.traced import Examples
from .failures import frame_of, why_not, with_a_line
from .guards import guard_onnx
from .rewrites import rewritten

if TYPE_CHECKING:
    import onnx

ONNX_FILE = "model.onnx"
OPSET = 18  # Unless the recipe has another. Below it, only the older exporter writes.
LARGE = 2**14  # Values in a tensor.
OPSETS = range(9, 21)


class Names(NamedTuple):
    inputs: list[str]
    outputs: list[str]


class Check(NamedTuple):
    """What a correct file must answer."""

    inputs: Tensors
    outputs: Tensors  # Subsampled.


class Attempt(NamedTuple):
    """One way to export a model."""

    example: Tensors
    free_axes: Axes  # For each input, the axes whose size may vary.
    checks: list[Check]


Exporter = Callable[[nn.Module, Attempt, Names, Path, int], None]


class Written(NamedTuple):
    """How a correct file was written, and the sizes that it takes."""

    attempt: Attempt
    export: Exporter
    opset: int
    ranges: Ranges = {}
    search: Search | None = None


class Session:
    """An ONNX file, called like a graph. Give `threads` only to time it."""

    def __init__(self, path: Path, threads: int = 0) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # Only fatal errors.
        options.enable_cpu_mem_arena = bool(threads)  # It is quicker, and never gives memory back.
        self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def __call__(self, inputs: Sequence[Tensor]) -> Tensors:
        specs = self.session.get_inputs()
        feed = {spec.name: x.numpy() for spec, x in zip(specs, inputs, strict=True)}
        return tuple(map(torch.as_tensor, self.session.run(None, feed)))


def export_by_dynamo(
    module: nn.Module, attempt: Attempt, names: Names, path: Path, opset: int
) -> None:
    """With PyTorch's newer exporter."""
    shapes = tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in attempt.free_axes)
    torch.onnx.export(
        module,
        tuple(x.clone() for x in attempt.example),
        path,
        dynamo=True,
        opset_version=opset,
        input_names=names.inputs,
        output_names=names.outputs,
        dynamic_shapes=(shapes,),
        optimize=False,  # Some versions of the optimizer silently write a wrong ResNet.
        external_data=False,
        verbose=False,
    )


def export_by_tracing(
    module: nn.Module, attempt: Attempt, names: Names, path: Path, opset: int
) -> None:
    """With PyTorch's older exporter."""
    dynamic_axes = {}
    for name, axes in zip(names.inputs, attempt.free_axes, strict=True):
        dynamic_axes[name] = {axis: f"{name}_{axis}" for axis in axes}
    is_one_size = all(set(axes) <= {0} for axes in attempt.free_axes)  # Except the batch.
    with rewritten(opset, is_one_size):
        torch.onnx.export(
            module,
            tuple(x.clone() for x in attempt.example),
            str(path),  # Above 2 GB, it takes no Path.
            dynamo=False,
            opset_version=opset,
            input_names=names.inputs,
            output_names=names.outputs,
            dynamic_axes=dynamic_axes,
        )


def tidy(path: Path, names: Names, attempt: Attempt) -> None:
    """Make an exporter's file fit to hand on."""
    import onnx

    model = onnx.load(path, load_external_data=False)
    drop_notes(model)
    constants_to_initializers(model.graph, names.outputs)
    store_once(model.graph, names.outputs)
    restore_unused_inputs(model.graph, names.inputs, attempt)
    onnx.save(model, path)


def drop_notes(message: Any) -> None:
    """At any depth. The exporters keep stack traces there, with the user's paths and source."""
    for field in message.DESCRIPTOR.fields:  # ListFields would copy each weight.
        if field.name in ("metadata_props", "doc_string"):
            message.ClearField(field.name)
        elif field.message_type:
            value = getattr(message, field.name)
            if not hasattr(value, "DESCRIPTOR"):
                for part in value:
                    drop_notes(part)
            elif message.HasField(field.name):
                drop_notes(value)


def constants_to_initializers(graph: "onnx.GraphProto", outputs: list[str]) -> None:
    """Other tools look for weights among the initializers."""
    for node in list(graph.node):
        holds_a_tensor = node.op_type == "Constant" and node.attribute[0].name == "value"
        if holds_a_tensor and node.output[0] not in outputs:
            tensor = node.attribute[0].t
            tensor.name = node.output[0]
            graph.initializer.append(tensor)
            graph.node.remove(node)


def store_once(graph: "onnx.GraphProto", outputs: list[str]) -> None:
    """Tied weights come out of an exporter as equal tensors."""
    if any(attribute.HasField("g") for node in graph.node for attribute in node.attribute):
        return  # A branch or a loop may read either by its name.
    firsts: dict[object, str] = {}
    renamed = {}
    for tensor in list(graph.initializer):
        if (
            math.prod(tensor.dims) >= LARGE
            and tensor.name not in outputs
            and tensor.HasField("raw_data")
        ):
            key = tensor.data_type, *tensor.dims, hashlib.sha256(tensor.raw_data).digest()
            if firsts.setdefault(key, tensor.name) != tensor.name:
                renamed[tensor.name] = firsts[key]
                graph.initializer.remove(tensor)
    for node in graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]


def restore_unused_inputs(graph: "onnx.GraphProto", inputs: list[str], attempt: Attempt) -> None:
    """The exporters drop an unused input. Every file takes those that the manifest lists."""
    import onnx

    used = {spec.name for spec in graph.input}
    for index, (name, x) in enumerate(zip(inputs, attempt.example, strict=True)):
        if name not in used:
            kind = onnx.helper.np_dtype_to_tensor_dtype(x.numpy().dtype)
            free = attempt.free_axes[index]
            shape = [None if axis in free else size for axis, size in enumerate(x.shape)]
            graph.input.insert(index, onnx.helper.make_tensor_value_info(name, kind, shape))


def numbered(word: str, tensors: Tensors) -> list[str]:
    return [f"{word}_{index}" for index in range(len(tensors))]


def attempts_for(
    run: Run, samples: list[Tensors], in_fixed: Axes, in_free: Axes, copies: int = 2
) -> list[Attempt]:
    """First with a free batch of so many `copies`, and then with a fixed one."""
    largest = largest_of(samples)
    checks = [Check(sample, subsampled(run(sample))) for sample in samples]
    attempts = [Attempt(largest, in_fixed, checks)]
    if in_free != in_fixed:
        with suppress(Exception):  # The model may refuse another batch size in any way.
            batch = stack([largest] * copies) if copies > 1 else largest
            check = Check(batch, subsampled(run(batch)))
            attempts.insert(0, Attempt(batch, in_free, [*checks, check]))
    return attempts


def try_float(model: nn.Module, example: Tensors, opset: int = OPSET) -> None:
    """Raise ModelFault if ONNX lacks an operator of the model. Step 5 judges the file's values."""
    outputs = run_copy(model, example)
    names = Names(numbered("input", example), numbered("output", outputs))
    attempt = Attempt(example, [[] for _ in example], [Check(example, subsampled(outputs))])
    with tempfile.TemporaryDirectory(prefix="portbook-") as scratch:
        path = Path(scratch, "model.onnx")
        try:
            write_verified(lambda: Flat(fresh_copy(model)), [attempt], names, path, math.inf, opset)
        except ModelFault as fault:
            if not frame_of(fault.__cause__, "call_model"):  # Step 4 explains a failure to trace.
                raise with_a_line(fault, model, example) from None


def write_float(
    model: nn.Module,
    examples: Examples,
    path: Path,
    opset: int = OPSET,
    like: Search | None = None,
    exporters: Sequence[Exporter] = (),
) -> Written:
    """Write the float model, with a free batch if the model allows one."""
    varying = varying_axes(examples.samples)
    with_batch = [sorted({0, *axes}) for axes in varying]
    attempts = attempts_for(partial(run_copy, model), examples.samples, varying, with_batch)
    names = Names(examples.input_names, examples.output_names)
    try:
        return write_verified(
            lambda: Flat(fresh_copy(model)), attempts, names, path, SAME, opset, exporters, like
        )
    except ModelFault as fault:
        raise with_a_line(fault, model, examples.samples[0]) from None


def write_verified(
    make: Callable[[], nn.Module],
    attempts: Sequence[Attempt],
    names: Names,
    path: Path,
    limit: float,
    opset: int = OPSET,
    exporters: Sequence[Exporter] = (),
    like: Search | None = None,
) -> Written:
    """Keep the first file whose outputs are within `limit`, and return how it was written.

    Neither of PyTorch's exporters is always right. Each try gets a new module from `make`.
    With a search to be `like`, the file's own ranges are found, and it refuses other sizes.
    """
    if opset not in OPSETS:
        message = f"onnx_opset should be from {OPSETS[0]} to {OPSETS[-1]}, not {opset}."
        raise InputError(message, "Set onnx_opset: 11 for MagicMind, or leave it out.")
    names = Names(names.inputs, [free_name(name, names.inputs) for name in names.outputs])
    # The older one is several times faster, and works in more environments.
    if not exporters:
        exporters = [export_by_tracing, export_by_dynamo] if opset >= OPSET else [export_by_tracing]
    for attempt in attempts:
        failures: dict[Exporter, Exception] = {}
        for export in exporters:
            try:
                write_one(export, make, attempt, names, path, opset)
                error = largest_error(Session(path), attempt.checks)
                if error > limit:
                    raise ValueError(f"its outputs are off by {error:.2g}")
                if not like:
                    return Written(attempt, export, opset)
                search = replace(like, run=Session(path), beyond={})
                ranges = search.ranges()
                search = replace(search, run=like.run)  # The session holds all the weights.
                free_copies(like.trials.model)
                guard_onnx(path, ranges, names.inputs)
                return Written(attempt, export, opset, ranges, search)
            except Exception as failure:  # Exporters fail with any type. Each is reported below.
                failures[export] = failure
    path.unlink(missing_ok=True)
    raise explained(failures, opset)


def write_one(
    export: Exporter,
    make: Callable[[], nn.Module],
    attempt: Attempt,
    names: Names,
    path: Path,
    opset: int,
) -> None:
    with torch.no_grad(), quietly(), without_graph_dump():
        export(make(), attempt, names, path, opset)
    free_copies(make())
    tidy(path, names, attempt)


def try_exporter(export: Exporter, opset: int, layer: nn.Module, inputs: Tensors) -> None:
    with tempfile.TemporaryDirectory(prefix="portbook-") as scratch:
        path = Path(scratch, "model.onnx")
        attempt = Attempt(inputs, free_axes=[[0]], checks=[])
        write_one(export, lambda: Flat(layer), attempt, Names(["input"], ["output"]), path, opset)
        Session(path)(inputs)


def explained(failures: dict[Exporter, Exception], opset: int) -> Exception:
    """The failure of an exporter that cannot write one layer says nothing about the model."""
    of_model = []
    for export, failure in failures.items():
        try:
            refuse_broken("Export to ONNX", partial(try_exporter, export, opset))
            of_model.append(failure)
        except InputError as error:
            if export is list(failures)[-1]:  # It lacks the least, and might have succeeded.
                return error
    fault = ModelFault(why_not(of_model, opset))
    fault.__cause__ = of_model[0]
    return fault


def largest_error(run: Run, checks: list[Check]) -> float:
    return max(relative_error(check.outputs, subsampled(run(check.inputs))) for check in checks)
