"""Capture a model for an MLU: one shape, torch 1.3's operators, and a tail for the host."""

import contextlib
from collections.abc import Sequence
from typing import Any

from torch import fx, nn

from ....core.findings import Finding, InputError, ModelFault, some
from ....core.tensors import Tensors, shapes_of
from ....graph.capture import FrontGraph, Rules, first_capture
from ....graph.exporting import quietly
from ....graph.front import split_at
from ....graph.graph import Graph, operator_name
from ....graph.layer_rules import LAYER_RULES
from ....graph.support import Support, Uses, one_per_line
from .cut import cut as cut_tail
from .cut_advice import with_cut_advice
from .limits import past_limits
from .math_rules import MATH_RULES
from .norm_rules import NORM_RULES
from .resize_rules import RESIZE_RULES
from .shape_rules import SHAPE_RULES
from .spelling import can_spell
from .stored import remove_own_constants
from .support import level_of, support_of, unproven
from .transposed_rules import TRANSPOSED_RULES


class Torch13(Rules):
    rewrites = LAYER_RULES | SHAPE_RULES | MATH_RULES | NORM_RULES | RESIZE_RULES | TRANSPOSED_RULES
    notes_rewrites = True
    evidence = {
        "proven": "known: seen in real offline models",
        "likely": "inferred: the SDK declares a kernel",
        "unproven": "no evidence either way",
        "unsupported": "cannot run",
        "host": "runs on the host",
    }

    def __init__(self, chip: str) -> None:
        self.chip = chip

    def lacks(self, operator: str) -> bool:
        # The chip has recurrent kernels, but nothing says how a checkpoint holds their scales.
        return level_of(operator) not in ("proven", "likely") or operator in ("lstm", "gru")

    def can_write(self, node: fx.Node) -> bool:
        return node.op != "call_function" or can_spell(node)

    def support(self, graph: Graph, node: fx.Node) -> Support:
        return support_of(graph, node)

    def doubts(self, graph: Graph, uses: Uses) -> list[Finding]:
        findings = []
        for found, places in uses.items():
            if found.level == "unproven":
                findings += [unproven(found, self.chip, place) for place in one_per_line(places)]
        return findings + past_limits(graph)

    def capture(
        self,
        model: nn.Module,
        names: list[str],
        inputs: list[Tensors],
        cut: Sequence[str],
        task: str,
    ) -> Graph:
        usual = [sample for sample in inputs if shapes_of(sample) == shapes_of(inputs[0])]
        graph = capture_for_chip(model, self, names, usual, cut, task)
        remove_own_constants(graph)
        share_views(graph)
        return graph


def capture_for_chip(
    model: nn.Module,
    rules: Rules,
    names: list[str],
    samples: list[Tensors],
    cut: Sequence[str],
    task: str,
) -> Graph:
    """All of the model if that can be written for the chip and the host; else up to the cut."""
    try:
        graph = first_capture(model, rules, names, samples)
    except ModelFault as fault:
        if cut:
            return capture_front(model, rules, names, samples, cut)
        with quietly():
            advice = with_cut_advice(fault.findings[0], model, samples)
        raise ModelFault(advice) from fault
    graph.findings += cut_tail(graph, cut, task)
    on_host = [node for node in graph.nodes.nodes if node.meta["host"]]
    if cut and not all(map(rules.can_write, on_host)):
        with contextlib.suppress(InputError):  # The operator is then reported as unsupported.
            return capture_front(model, rules, names, samples, cut)
    return graph


def capture_front(
    model: nn.Module, rules: Rules, names: list[str], samples: list[Tensors], cut: Sequence[str]
) -> Graph:
    graph = first_capture(split_at(model, cut, samples[0]).front, rules, names, samples)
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
    graph.findings += cut_tail(graph, [], "tensor")
    message = (
        f"What follows {some(cut)} cannot be written out, so the saved files end there. For the"
        " verdict, your own forward finishes the job in float."
    )
    fix = "On the board, that host code is yours to write."
    graph.findings.append(Finding("own-host-code", "note", message, fix, module=cut[-1]))
    return FrontGraph(**vars(graph), split=split)


def share_views(graph: Graph) -> None:
    """Layers that read one tensor, as q, k and v do, then read one node."""
    known: dict[Any, fx.Node] = {}
    for node in list(graph.nodes.nodes):
        if operator_name(node) == "reshape" and not node.meta["host"]:
            first = known.setdefault((node.args[0], str(node.args[1])), node)
            if first is not node and all(user.op == "call_module" for user in node.users):
                node.replace_all_uses_with(first)
                graph.nodes.erase_node(node)
