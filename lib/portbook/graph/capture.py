"""Capture a model as a graph for a target, and verify the graph against the model."""

import contextlib
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

from ..core.findings import Finding, InputError, ModelFault, first_line, some
from ..core.running.source import failing_line
from ..core.samples import (
    Samples,
    batch_size,
    largest_of,
    probes,
    rows_of,
    stack,
    treats_rows_alone,
    varying_axes,
)
from ..core.targets import Target
from ..core.tensors import (
    SAME,
    Flat,
    Tensors,
    fresh_copy,
    nested_outputs,
    output_names,
    relative_error,
    run_copy,
    shape_text,
    shapes_of,
    thinned,
)
from ..core.torch_private import refuse_broken
from .dead import fold_dead_channels
from .eager import eager_graph
from .exporting import export, quietly
from .front import Split, split_at
from .graph import Graph
from .naming import name_modules
from .points import mark_points
from .rewrite import rewrite
from .torch13.cut import cut as cut_tail
from .torch13.cut_advice import with_cut_advice
from .torch13.spelling import can_spell


@dataclass(repr=False)
class FrontGraph(Graph):
    """The graph of a model's front. Its outputs are those of the cut's modules."""

    split: Split = field(kw_only=True)


class Attempt(NamedTuple):
    """One way to export a model, with more or fewer of its axes left free."""

    exported: Tensors  # The input to export with.
    examples: list[Tensors]  # The two inputs to rewrite with.
    free_axes: list[list[int]]
    checks: list[Tensors]  # Inputs on which the graph must agree with the model.


def attempts_for(inputs: list[Tensors], usual: list[Tensors], rows: list[Tensors]) -> list[Attempt]:
    """The most general first: every axis free that varies, then the batch alone, then none."""
    attempts = []
    fixed = rows or usual
    if len(usual) < len(inputs):
        free_axes = [sorted(axes) for axes in varying_axes(inputs)]
        largest = largest_of(inputs)
        if rows:
            free_axes = [sorted({0, *axes}) for axes in free_axes]
            largest = stack([largest] * 2)
        examples = [fixed[0], inputs[-1]]
        attempts.append(Attempt(largest, examples, free_axes, checks=inputs))
    if rows:  # An export at batch 1 serves no other batch; one at batch 2 does.
        two = stack(rows[:2])
        three = stack(rows[-1:] + rows[:2])
        batch_axes = [[0] for _ in two]
        attempts.append(Attempt(two, [rows[0], two], batch_axes, checks=[rows[-1], three]))
    no_axes: list[list[int]] = [[] for _ in fixed[0]]
    attempts.append(Attempt(fixed[0], fixed[:2], no_axes, checks=fixed))
    return attempts


def capture(
    model: nn.Module,
    *groups: Samples,
    target: Target,
    cut: Sequence[str] = (),
    task: str = "tensor",
) -> Graph:
    """Write a model down as a graph in the target's operators, and mark its quantized layers.

    Args:
        model: It is not changed.
        *groups: The samples, calibration first. A few of them verify the graph.
        target: An entry of `core.targets.TARGETS`.
        cut: On an MLU, the modules after which the host takes over.
        task: The task's name. A detector's boxes are always decoded on the host.

    Returns:
        The graph. Its `findings` say what was rewritten, and where it was cut.

    Raises:
        ModelFault: If the model cannot be captured, or the graph gives other outputs.
    """
    if not target.captured:
        return eager_graph(model, groups[0])
    inputs = probes(*groups, count=3)
    usual = [sample for sample in inputs if shapes_of(sample) == shapes_of(inputs[0])]
    if target.is_mlu:  # An MLU takes one shape.
        graph = capture_for_chip(model, target, groups[0].input_names, usual, cut, task)
    else:
        graph = first_capture(model, target, groups[0].input_names, inputs)
    mark_points(graph, target)
    if target.integer_between_layers:
        fold_dead_channels(graph)
    others = []
    for group in groups:
        others += [shapes for shapes in group.shapes.values() if not graph.accepts(shapes)]
    if others:
        message = (
            f"The offline model takes one shape, {shape_text(shapes_of(graph.example))}. Samples of"
            f" other shapes, such as {shape_text(others[0])}, are left out of calibration and"
            " evaluation."
        )
        graph.findings.append(
            Finding("one-shape", "warning", message, "Resize or pad every input to one shape.")
        )
    return graph


def first_capture(
    model: nn.Module, target: Target, names: list[str], inputs: list[Tensors]
) -> Graph:
    """The most general of the attempts that works."""
    usual = [sample for sample in inputs if shapes_of(sample) == shapes_of(inputs[0])]
    rows = separate_rows(model, usual)
    attempts = attempts_for(inputs, usual, rows)
    for attempt in attempts:
        try:
            graph = capture_once(model, target, names, attempt)
            # With a fixed batch, more of a model folds into constants, such as an arange over the
            # batch.
            if not target.is_mlu or is_writable(graph):
                break
        except ModelFault:
            if attempt is attempts[-1]:
                raise
    graph.separable = bool(rows)
    graph.any_batch = bool(rows) and attempt is not attempts[-1]
    return graph


def is_writable(graph: Graph) -> bool:
    return all(can_spell(node) for node in graph.nodes.nodes if node.op == "call_function")


def capture_for_chip(
    model: nn.Module,
    target: Target,
    names: list[str],
    samples: list[Tensors],
    cut: Sequence[str],
    task: str,
) -> Graph:
    """All of the model if that can be written for the chip and the host; else up to the cut."""
    try:
        graph = first_capture(model, target, names, samples)
    except ModelFault as fault:
        if cut:
            return capture_front(model, target, names, samples, cut)
        with quietly():
            advice = with_cut_advice(fault.findings[0], model, samples)
        raise ModelFault(advice) from fault
    graph.findings += cut_tail(graph, target, cut, task)
    on_host = [node for node in graph.nodes.nodes if node.meta["host"]]
    if cut and not all(can_spell(node) for node in on_host if node.op == "call_function"):
        with contextlib.suppress(InputError):  # The operator is then reported as unsupported.
            return capture_front(model, target, names, samples, cut)
    return graph


def capture_front(
    model: nn.Module, target: Target, names: list[str], samples: list[Tensors], cut: Sequence[str]
) -> Graph:
    graph = first_capture(split_at(model, cut, samples[0]).front, target, names, samples)
    split = split_at(model, cut, graph.example)
    if not split.is_complete(samples):
        message = (
            f"What follows the cut at {some(cut)} cannot be captured, and it uses tensors that"
            " those modules do not return."
        )
        fix = (
            "Add to cut every module whose output is used later. Of the input, only the shape is"
            " allowed."
        )
        raise InputError(message, fix)
    graph.output_names = split.output_names
    graph.findings += cut_tail(graph, target, [], "tensor")
    message = (
        f"What follows {some(cut)} cannot be written out, so the saved files end there. For the"
        " verdict, your own forward finishes the job in float."
    )
    fix = "On the board, that host code is yours to write."
    graph.findings.append(Finding("own-host-code", "note", message, fix, module=cut[-1]))
    return FrontGraph(**vars(graph), split=split)


def separate_rows(model: nn.Module, samples: list[Tensors]) -> list[Tensors]:
    """A few inputs of batch 1, if the model treats each item of a batch alone; else none."""
    if not batch_size(samples[0]):
        return []
    rows = list(islice(chain.from_iterable(map(rows_of, samples)), 3))
    return rows if treats_rows_alone(model, rows[:2]) else []


def capture_once(model: nn.Module, target: Target, names: list[str], attempt: Attempt) -> Graph:
    exported, examples, free_axes, checks = attempt
    try:
        with torch.no_grad(), quietly():
            program = export(Flat(fresh_copy(model)), exported, free_axes)
            recorder, rewrites = rewrite(program, target, names, examples)
            outputs = output_names(nested_outputs(model, examples[0]))
            modules = name_modules(recorder.graph)
            used = {node.target for node in recorder.graph.find_nodes(op="get_attr")}
            constants = {
                name: tensor.detach() for name, tensor in recorder.constants.items() if name in used
            }
            graph = Graph(
                recorder.graph,
                modules,
                constants,
                output_names=outputs,
                example=examples[0],
                separable=False,
                any_batch=True,
                free_axes=free_axes,
            )
            error = max(
                relative_error(thinned(run_copy(model, inputs)), thinned(graph(inputs)))
                for inputs in checks
            )
    except Exception as failure:  # Export and the model's own code fail with any type.
        with quietly():
            refuse_broken(
                "torch.export",
                lambda layer, x: rewrite(export(Flat(layer), x, [[0]]), target, ["x"], [x, x]),
            )
        raise ModelFault(why_not(failure)) from failure
    if error > SAME:
        message = f"The captured graph differs from the model by {error:.2g} of its largest output."
        fix = "Look for state, randomness or Python values that change between calls of forward."
        raise ModelFault(Finding("capture-failed", "error", message, fix))
    graph.findings += rewrites
    return graph


def why_not(failure: Exception) -> Finding:
    cause = first_line(failure).rstrip(".")
    fix = (
        "Keep forward to tensor operations: mask instead of branching, and move NumPy and filtering"
        " out of it."
    )
    needs_values = (
        "data-dependent" in str(failure).lower() or "DataDependent" in type(failure).__name__
    )
    in_rnn = any(
        Path(frame.filename).match("modules/rnn.py")
        for frame in traceback.extract_tb(failure.__traceback__)
    )
    if in_rnn and "FakeTensor" in str(failure):
        cause = "the shape of a packed sequence depends on the values of its lengths"
        fix = "Run the RNN on the padded batch, and pick or mask its outputs by the lengths."
    elif needs_values:
        cause = "this line needs a tensor's values to decide what to do"
    message = f"The model cannot be captured as a graph: {cause}."
    return Finding("capture-failed", "error", message, fix, *failing_line(failure))
