"""Find the constants in an archive that its model may have computed from the example input.

Moving such a constant to another device does not help: the file gives the example's answer.
"""

import linecache
import re
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..core.findings import Finding, Findings, Severity
from ..core.running.source import Place
from ..core.tensors import shape_text
from .script_graph import place_of, walk

if TYPE_CHECKING:
    from ..core.torch_private import Graph, Value

LEAVES_THE_TRACE = re.compile(r"\.data\b|\.numpy\(|from_numpy\(")
OWN_DATA = re.compile(r"self(\.\w+)+?\.data\b")  # A weight's values do not depend on the input.


def looks_computed(x: Tensor) -> bool:
    """Grids, masks and typed-in numbers are round or repeat. A layer's output is neither."""
    if x.dtype not in (torch.float, torch.half) or not x.numel() or x.layout != torch.strided:
        return False
    stride = x.numel() // 4096 | 1  # An odd one, so that it does not fall in step with the rows.
    values = x.flatten()[::stride].float()
    rounded = values.double().round(decimals=4).to(x.dtype)
    not_round = values[values.isfinite() & (rounded != values)]
    return len(not_round.unique()) > len(values) / 4


def first_use(value: "Value") -> Place:
    """The first line that uses this value. A repair's own `to` has no line, so look past it."""
    for use in value.uses():
        place = place_of(use.user)
        if not place.file and use.user.kind() == "aten::to":
            place = first_use(use.user.output())
        if place.file:
            return place
    return Place()


def leaves_the_trace(place: Place) -> bool:
    """Whether the source is on this machine, and shows it on that line."""
    file = Path(place.file or "")
    if file.suffix != ".py" or not file.is_file():
        return False
    source = linecache.getline(str(file), place.line or 0).partition("#")[0]
    return bool(LEAVES_THE_TRACE.search(OWN_DATA.sub("", source)))


def doubtful_constants(graph: "Graph") -> Findings:
    findings = []
    for node in walk(graph):
        if node.kind() != "prim::Constant" or not node.output().uses():
            continue
        constant = node.output().toIValue()
        if isinstance(constant, Tensor) and looks_computed(constant):
            findings.append(computed_constant(constant, first_use(node.output())))
    return Findings(findings)


def computed_constant(constant: Tensor, place: Place) -> Finding:
    severity: Severity = "warning"
    cause = "If the input gave it,"
    if leaves_the_trace(place):
        severity = "error"
        cause = "It comes through .data or NumPy, so"
    message = (
        f"This line uses a constant ({shape_text([constant.shape])}) that looks computed. {cause}"
        " the file keeps the values of the traced example, and no repair helps."
    )
    fix = (
        "In the source, write .detach() for .data, stay out of NumPy, and trace again."
        " `portbook check` on a recipe compares the trace with the model."
    )
    return Finding("computed-constant", severity, message, fix, *place)
