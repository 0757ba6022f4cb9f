"""Ranges that the target cannot hold: too large for half precision, or too unlike for one scale."""

from torch import fx

from ..core.findings import Finding, Findings, some
from ..core.keys import Recipe
from ..graph import Graph
from ..graph.graph import operator_name
from .observe import Seen

HALF_MAX = 65504


def check_ranges(graph: Graph, seen: Seen, recipe: Recipe) -> Findings:
    findings = Findings()
    large = [name for name in graph.layers if not seen.peaks[name] <= HALF_MAX]
    if large and not recipe.chip.integer_between_layers:  # That kind never uses half precision.
        message = (
            f"Values reach {seen.peaks[large[0]]:.3g} at {some(large)}; half precision overflows"
            f" past {HALF_MAX}."
        )
        fix = "Keep float32 (half_input: false), or scale these layers down."
        findings.append(Finding("half-overflow", "warning", message, fix, *graph.places[large[0]]))
    for name in graph.layers if recipe.chip.integer else ():
        ranges = seen.points[graph.point_of[name]]
        like_scores = (ranges.low >= 0) & (ranges.high > 0) & (ranges.high <= 1)
        if (
            ranges.high.max() > 50
            and like_scores.any()
            and is_joined(graph.calls(name)[0].all_input_nodes[0])
        ):
            message = (
                f"The input of {name} joins values up to {float(ranges.high.max()):.0f}, such as"
                " boxes, with values in 0..1, such as scores. Under one scale, the scores round to"
                " almost nothing."
            )
            fix = (
                f"Normalise the boxes first, or give this layer {recipe.chip.widths[1]} bits in"
                " layer_bits."
            )
            findings.append(Finding("shared-scale", "warning", message, fix, *graph.places[name]))
    return findings


def is_joined(node: fx.Node) -> bool:
    while operator_name(node) in (
        "point",
        "reshape",
        "view",
        "permute",
        "transpose",
        "squeeze",
        "unsqueeze",
    ):
        node = node.all_input_nodes[0]
    return operator_name(node) in ("cat", "stack")
