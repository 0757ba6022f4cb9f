"""Ranges that the target cannot hold: too large for half precision, or too unlike for one scale."""

from collections.abc import Iterable

from torch import fx

from ...core.arithmetic import Arithmetic
from ...core.findings import Finding, Findings, some
from ...core.tensors import Tensors
from ...graph import Graph
from ...graph.eager import EagerGraph
from ...graph.graph import operator_name
from ...graph.half import HALF_MAX, Overflows
from ...graph.plan import Port, simulate
from ..observe import Seen
from ..result import Layer

HARMED_DB = 30  # At the output, from rounding one layer's input.
VIEWS = ("point", "reshape", "view", "permute", "transpose", "squeeze", "unsqueeze")


def check_half(port: Port, samples: Iterable[Tensors]) -> Findings:
    """The first line that overflows in half precision, even if no layer sees so large a value."""
    if not port.plan.half:
        return Findings()
    for sample in samples:
        overflows: Overflows = []
        outputs = simulate(port.graph, port.plan, sample, overflows)
        is_finite = all(x.isfinite().all() for x in outputs)
        for place, value in overflows:
            if value > 0 or not is_finite:  # Minus infinity is as good a mask as -1e9.
                message = f"This line reaches {value:.3g}, and half precision ends at {HALF_MAX}."
                fix = "Keep float32 (half_input: false), or scale the values down before this line."
                if isinstance(port.graph, EagerGraph):
                    fix = "The saved model is float32. For .half(), compute this line in .float()."
                return Findings([Finding("half-overflow", "warning", message, fix, *place)])
    return Findings()


def check_ranges(graph: Graph, seen: Seen, layers: list[Layer], arithmetic: Arithmetic) -> Findings:
    findings = Findings()
    large = [name for name in graph.layers if not seen.peaks[name] <= HALF_MAX]
    if large and not arithmetic.integer_between_layers:  # That kind never uses half precision.
        message = (
            f"Values reach {seen.peaks[large[0]]:.3g} at {some(large)}; half precision overflows"
            f" past {HALF_MAX}."
        )
        fix = "Make these layers' values smaller, or keep the model in float32."
        findings.append(Finding("half-overflow", "warning", message, fix, *graph.places[large[0]]))
    if not arithmetic.integer:
        return findings
    for name in (layer.name for layer in layers if layer.inputs_db < HARMED_DB):
        ranges = seen.points[graph.point_of[name]]
        like_scores = (ranges.low >= 0) & (ranges.high > 0) & (ranges.high <= 1)
        has_both = ranges.high.max() > 50 and like_scores.any()
        if has_both and is_joined(graph.calls(name)[0].all_input_nodes[0]):
            message = (
                f"The input of {name} joins values up to {float(ranges.high.max()):.0f}, such as"
                " boxes, with values in 0..1, such as scores. Under one scale, the scores round to"
                " almost nothing."
            )
            fix = (
                f"Normalise the boxes first, or give this layer {arithmetic.widths[1]} bits in"
                " layer_bits."
            )
            findings.append(Finding("shared-scale", "warning", message, fix, *graph.places[name]))
    return findings


def is_joined(node: fx.Node) -> bool:
    while operator_name(node) in VIEWS:
        node = node.all_input_nodes[0]
    return operator_name(node) in ("cat", "stack")
