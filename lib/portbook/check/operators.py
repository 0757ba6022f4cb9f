"""The model's operators against the target's table, and the layers that no sample reaches."""

from collections import defaultdict
from typing import Any, NamedTuple

from torch import fx, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from ..core.findings import Finding, Findings, some
from ..core.samples import Samples
from ..core.table import Table
from ..core.targets import Target
from ..core.tensors import fresh_copy, run_model
from ..graph import Graph
from ..graph.cut import BOOKKEEPING, is_tensor, support
from ..graph.graph import operator_name
from ..graph.spelling import can_spell

MODULE_OPERATORS = {
    nn.Conv2d: "conv2d",
    nn.Linear: "linear",
    nn.PReLU: "prelu",
    nn.LayerNorm: "layer_norm",
}
MODULE_OPERATORS |= {nn.Embedding: "embedding"}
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


def status_of(graph: Graph, node: fx.Node, target: Target) -> tuple[str, str]:
    if node.op == "call_module":
        name = MODULE_OPERATORS.get(type(graph.modules[str(node.target)]), "batch_norm")
        return name, "host" if node.meta["host"] else target.support(name)
    if node.meta["host"] and can_spell(node):
        return operator_name(node), "host"
    return operator_name(node), support(node, target)


def check_operators(graph: Graph, target: Target) -> Operators:
    """Each operator's standing on the target, and a finding for each doubtful one."""
    uses = defaultdict(list)
    for node in graph.nodes.nodes:
        if node.op == "call_module" or (operator_name(node) not in BOOKKEEPING and is_tensor(node)):
            uses[status_of(graph, node, target)].append(node.meta["place"])
    rows, findings = [], Findings()
    for (name, status), places in uses.items():
        modules = list(dict.fromkeys(place.module or "(model)" for place in places))
        rows.append(
            (name, len(places), EVIDENCE[status] if target.operators else "runs", some(modules, 2))
        )
        for place in {place[:2]: place for place in reversed(places)}.values():
            if status == "unsupported":
                message = (
                    f"{name} cannot run on the {target.title} in this form, and portbook has no"
                    " rewrite for it."
                )
                fix = (
                    "Write this line with the operators in docs/targets.md, or move it out of the"
                    " model."
                )
                findings.append(Finding("unsupported-operator", "error", message, fix, *place))
            elif status == "unproven":
                message = (
                    f"No public evidence says that {name}, in this form, runs on the"
                    f" {target.title}."
                )
                fix = (
                    "Compile the bundle: if its twins file lists one function, it does. Or cut"
                    " before it."
                )
                findings.append(Finding("unproven-operator", "warning", message, fix, *place))
        if not target.operators and name in STAY_FLOAT:
            message = (
                f"{name} stays in float on this target, so it gets no smaller and no faster:"
                f" {some(modules)}."
            )
            findings.append(Finding("stays-float", "note", message, "", *places[0]))
    if target.integer and not graph.point_of:
        message = "The model has no conv or linear layer, so there is nothing to quantize."
        findings.append(
            Finding(
                "no-layers", "warning", message, "Check that the recipe builds the whole model."
            )
        )
    return Operators(Table(["Operator", "Uses", "On the target", "In modules"], rows), findings)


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
    if not (target.operators and target.integer):
        return Findings()
    model, used = fresh_copy(model), Arguments()
    for sample in samples.spread(2):
        with used:
            run_model(model, sample)
    kinds = (nn.modules.conv._ConvNd, nn.Linear)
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
    fix = (
        "That is right for a head used only in training. Otherwise, make forward take that branch."
    )
    return Findings([Finding("unreached-layer", "warning", message, fix, module=idle[0])])
