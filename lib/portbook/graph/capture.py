"""Capture a model as a graph for a target, and verify the graph against the model."""

import traceback
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, Protocol

import torch
from torch import fx, nn

from ..core.arithmetic import Arithmetic
from ..core.findings import Finding, ModelFault, first_line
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
    subsampled,
)
from ..core.torch_private import refuse_broken
from .dead import fold_dead_channels
from .eager import eager_graph
from .exporting import export, quietly
from .front import Split
from .graph import Graph, operator_name
from .layer_rules import LAYER_RULES
from .naming import name_modules
from .points import mark_points
from .ranges import guards_of
from .recorder import Rule
from .rewrite import rewrite
from .support import BOOKKEEPING, Support, Uses, is_operator, name_of


class Rules:
    """How a model is written down for a target. These rules keep every operator."""

    rewrites: Mapping[str, Rule] = LAYER_RULES  # By operator.
    notes_rewrites = False  # Whether the user is told of each.
    evidence = {"proven": "runs", "unsupported": "cannot run"}  # Each support level, in words.

    def lacks(self, operator: str) -> bool:
        """Whether PyTorch should write this operator in others, if no rewrite does."""
        return False

    def can_write(self, node: fx.Node) -> bool:
        """Whether the target's files can hold this call."""
        return True

    def support(self, graph: Graph, node: fx.Node) -> Support:
        return Support(name_of(graph, node), "unsupported" if node.meta.get("ragged") else "proven")

    def uses(self, graph: Graph) -> Uses:
        """Where each form of each operator is used."""
        uses: Uses = {}
        for node in graph.nodes.nodes:
            if operator_name(node) not in BOOKKEEPING and not self.can_write(node):
                found = Support(name_of(graph, node), "unsupported")
            elif not is_operator(node):
                continue
            elif node.meta["host"]:
                found = Support(name_of(graph, node), "host")
            else:
                found = self.support(graph, node)
            uses.setdefault(found, []).append(node.meta["place"])
        return uses

    def doubts(self, graph: Graph, uses: Uses) -> list[Finding]:
        """What the user should know about operators that are not unsupported."""
        return []

    def capture(
        self,
        model: nn.Module,
        names: list[str],
        inputs: list[Tensors],
        cut: Sequence[str],
        task: str,
    ) -> Graph:
        """The graph for these inputs, before its points are marked."""
        return first_capture(model, self, names, inputs)


class ForTarget(Protocol):
    """What the steps read of a target. targets/interface.py describes each member."""

    title: str
    arithmetic: Arithmetic
    rules: Rules | None
    keys: Mapping[str, Collection[object]]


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
    target: ForTarget,
    cut: Sequence[str] = (),
    task: str = "tensor",
) -> Graph:
    """Write a model down as a graph in the target's operators, and mark its quantized layers.

    Args:
        model: It is not changed.
        *groups: The samples, calibration first. A few of them verify the graph.
        target: An entry of `targets.TARGETS`. The graph remembers it, for step 3.
        cut: For a chip beside a host, the modules after which the host takes over.
        task: The task's name. A detector's boxes are always decoded on the host.

    Returns:
        The graph. Its `findings` say what was rewritten, and where it was cut.

    Raises:
        ModelFault: If the model cannot be captured, or the graph gives other outputs.
    """
    if not target.rules:
        graph = eager_graph(model, groups[0])
        graph.target = target
        return graph
    inputs = probes(*groups, count=3)
    graph = target.rules.capture(model, groups[0].input_names, inputs, cut, task)
    graph.target = target
    mark_points(graph, target.arithmetic)
    if target.arithmetic.integer_between_layers:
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
        fix = "Resize or pad every input to one shape."
        graph.findings.append(Finding("one-shape", "warning", message, fix))
    return graph


def first_capture(model: nn.Module, rules: Rules, names: list[str], inputs: list[Tensors]) -> Graph:
    """The most general of the attempts that works."""
    usual = [sample for sample in inputs if shapes_of(sample) == shapes_of(inputs[0])]
    rows = separate_rows(model, usual)
    attempts = attempts_for(inputs, usual, rows)
    for attempt in attempts:
        try:
            graph = capture_once(model, rules, names, attempt)
            # With a fixed batch, more of a model folds into constants, such as an arange over the
            # batch.
            if all(map(rules.can_write, graph.nodes.nodes)):
                break
        except ModelFault:
            if attempt is attempts[-1]:
                raise
    graph.separable = bool(rows)
    graph.any_batch = bool(rows) and attempt is not attempts[-1]
    return graph


def separate_rows(model: nn.Module, samples: list[Tensors]) -> list[Tensors]:
    """A few inputs of batch 1, if the model treats each item of a batch alone; else none."""
    if not batch_size(samples[0]):
        return []
    rows = list(islice(chain.from_iterable(map(rows_of, samples)), 3))
    return rows if treats_rows_alone(model, rows[:2]) else []


def capture_once(model: nn.Module, rules: Rules, names: list[str], attempt: Attempt) -> Graph:
    exported, examples, free_axes, checks = attempt
    try:
        with torch.no_grad(), quietly():
            program = export(Flat(fresh_copy(model)), exported, free_axes)
            recorder, rewrites = rewrite(program, rules.rewrites, rules.lacks, names, examples)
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
                guards=guards_of(program),
            )
            error = max(
                relative_error(subsampled(run_copy(model, inputs)), subsampled(graph(inputs)))
                for inputs in checks
            )
    except Exception as failure:  # Export and the model's own code fail with any type.

        def rewrite_layer(layer: nn.Module, x: Tensors) -> None:
            rewrite(export(Flat(layer), x, [[0]]), rules.rewrites, rules.lacks, ["x"], [x, x])

        with quietly():
            refuse_broken("torch.export", rewrite_layer)
        raise ModelFault(why_not(failure)) from failure
    if error > SAME:
        message = f"The captured graph differs from the model by {error:.2g} of its largest output."
        fix = "Look for state, randomness or Python values that change between calls of forward."
        raise ModelFault(Finding("capture-failed", "error", message, fix))
    graph.findings += rewrites if rules.notes_rewrites else []
    return graph


def why_not(failure: Exception) -> Finding:
    cause = first_line(failure).rstrip(".")
    fix = (
        "Keep forward to tensor operations: mask instead of branching, and move NumPy and filtering"
        " out of it."
    )
    text = str(failure)
    frames = traceback.extract_tb(failure.__traceback__)
    in_rnn = any(Path(frame.filename).match("modules/rnn.py") for frame in frames)
    if in_rnn and "FakeTensor" in text:
        cause = "the shape of a packed sequence depends on the values of its lengths"
        fix = "Run the RNN on the padded batch, and pick or mask its outputs by the lengths."
    elif "data-dependent" in text.lower() or "DataDependent" in type(failure).__name__:
        cause = "this line needs a tensor's values to decide what to do"
    message = f"The model cannot be captured as a graph: {cause}."
    return Finding("capture-failed", "error", message, fix, *failing_line(failure))
