"""The model's operators against the target's table, and the layers that no sample reaches."""

from typing import Any, NamedTuple

from torch import nn
from torch.overrides import TorchFunctionMode

from ..core.findings import Finding, Findings, some
from ..core.running.source import Place
from ..core.samples import Samples
from ..core.table import Table
from ..core.targets import Target
from ..core.tensors import fresh_copy, run_model
from ..core.torch_private import Conv, tree_leaves
from ..graph import Graph
from ..graph.torch13.limits import past_limits
from ..graph.torch13.support import STORED, Support, uses_by_support

STAY_FLOAT = "conv3d conv_transpose1d conv_transpose2d conv_transpose3d lstm gru".split()
EVIDENCE = {
    "proven": "known: seen in real offline models",
    "likely": "inferred: the SDK declares a kernel",
    "unproven": "no evidence either way",
    "unsupported": "cannot run",
    "host": "runs on the host",
}


class Operators(NamedTuple):
    table: Table
    findings: Findings


def check_operators(graph: Graph, target: Target) -> Operators:
    """How well the target supports each operator, and a finding for each doubtful one."""
    rows, findings = [], Findings()
    for found, places in uses_by_support(graph, target).items():
        modules = list(dict.fromkeys(place.module or "(model)" for place in places))
        title = ", ".join(filter(None, [found.operator, found.form]))
        evidence = EVIDENCE[found.level] if target.is_mlu else "runs"
        rows.append((title, len(places), evidence, some(modules, 2)))
        if found.level in ("unproven", "unsupported"):
            lines = {place[:2]: place for place in reversed(places)}
            findings += [doubt_about(found, target, place) for place in lines.values()]
        if not target.is_mlu and found.operator in STAY_FLOAT:
            message = (
                f"{found.operator} stays in float on this target, so it gets no smaller and no"
                f" faster: {some(modules)}."
            )
            findings.append(Finding("stays-float", "note", message, "", *places[0]))
    if target.is_mlu:
        findings += past_limits(graph)
    if target.integer and not graph.point_of:
        message = "The model has no conv or linear layer, so there is nothing to quantize."
        fix = "Check that the recipe builds the whole model."
        findings.append(Finding("no-layers", "warning", message, fix))
    return Operators(Table(["Operator", "Uses", "On the target", "In modules"], rows), findings)


def doubt_about(found: Support, target: Target, place: Place) -> Finding:
    name = found.operator
    if found.level == "unsupported":
        message = (
            f"{name} cannot run on the {target.title} in this form, and portbook has no rewrite"
            " for it."
        )
        fix = "Write this line with the operators in docs/targets.md, or move it out of the model."
        return Finding("unsupported-operator", "error", message, fix, *place)
    if found.form == STORED:
        message = (
            f"{name} reads a stored tensor here, which no real offline model does. The SDK may"
            " make that tensor one more input (inferred; the chance is about 50%)."
        )
        fix = (
            "Compile the bundle. If compile.py reports an extra input, make this tensor an input of"
            " forward. If not, ignore this warning."
        )
        return Finding("stored-operand", "warning", message, fix, *place)
    form = found.form or "in this form"
    message = f"No public evidence says that {name}, {form}, runs on the {target.title}."
    fix = (
        "Compile the bundle. If compile.py passes, the chip supports this operator. If not, set"
        " cut to a module before it, so that the host runs the rest."
    )
    return Finding("unproven-operator", "warning", message, fix, *place)


class Arguments(TorchFunctionMode):
    """Collects everything that is passed to a torch function. Hooks would miss functional calls."""

    def __init__(self) -> None:
        super().__init__()
        self.parameters: set[int] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.parameters.update(
            id(x) for x in tree_leaves((args, kwargs)) if isinstance(x, nn.Parameter)
        )
        return func(*args, **(kwargs or {}))


def unreached_layers(model: nn.Module, samples: Samples, target: Target) -> Findings:
    """Layers that calibration never runs, which the vendor's quantizer leaves without a scale."""
    if not target.is_mlu:
        return Findings()
    model, used = fresh_copy(model), Arguments()
    for sample in samples.spread(2):
        with used:
            run_model(model, sample)
    kinds = (Conv, nn.Linear)
    layers = {name: module for name, module in model.named_modules() if isinstance(module, kinds)}
    idle = [
        name
        for name, layer in layers.items()
        if not used.parameters & set(map(id, layer.parameters()))
    ]
    if not idle:
        return Findings()
    message = (
        f"Calibration never reaches {len(idle)} conv or linear layers: {some(idle)}. The bundle"
        " leaves them out."
    )
    fix = "Ignore this if they are only for training. Otherwise, make forward call them."
    return Findings([Finding("unreached-layer", "warning", message, fix, module=idle[0])])
