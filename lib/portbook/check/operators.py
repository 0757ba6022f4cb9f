"""The model's operators against what its target supports."""

from typing import NamedTuple

from ..core.findings import Finding, Findings, some
from ..core.table import Table
from ..graph import Graph
from ..graph.capture import ForTarget
from ..graph.support import modules_at, one_per_line

COLUMNS = ["Operator", "Uses", "On the target", "In modules"]


class Operators(NamedTuple):
    table: Table
    findings: Findings


def check_operators(graph: Graph, target: ForTarget) -> Operators:
    """How well the target supports each operator, and a finding for each doubtful one."""
    if not target.rules:  # It runs the model as it is.
        return Operators(Table(COLUMNS, []), Findings())
    rows, findings = [], Findings()
    uses = target.rules.uses(graph)
    for found, places in uses.items():
        title = ", ".join(filter(None, [found.operator, found.form]))
        evidence = target.rules.evidence[found.level]
        rows.append((title, len(places), evidence, some(modules_at(places), 2)))
        message = (
            f"{found.operator} cannot run on the {target.title} in this form, and portbook has no"
            " rewrite for it."
        )
        fix = "Write this line with the operators in docs/targets.md, or move it out of the model."
        for place in one_per_line(places) if found.level == "unsupported" else []:
            findings.append(Finding("unsupported-operator", "error", message, fix, *place))
    findings += target.rules.doubts(graph, uses)
    if not graph.point_of:
        message = "The model has no conv or linear layer, so there is nothing to quantize."
        fix = "Check that the recipe builds the whole model."
        findings.append(Finding("no-layers", "warning", message, fix))
    return Operators(Table(COLUMNS, rows), findings)
