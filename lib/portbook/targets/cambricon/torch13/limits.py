"""The vendor's numeric limits on operators.

They are known from the header of CNML 7.2, for the MLU270. A later SDK may have lifted some.
"""

import math
from typing import Any

from torch import fx, nn

from ....core.findings import Finding, Findings
from ....graph.channels import NORMS, module_of, shape_of
from ....graph.graph import Graph, is_depthwise, operator_name

MOST_NORM_CHANNELS = 41_999  # The vendor's limit, known for CNML 7.2.
SMALLER = "Make it smaller, or set cut to a module before it."


def broken_limit(graph: Graph, node: fx.Node, half: bool | None = None) -> tuple[str, str] | None:
    """A sentence on the limit that this operator is past, and a fix.

    With `half` None, only a limit that holds in both precisions counts.
    """
    module, name, shape = module_of(graph, node), operator_name(node), shape_of(node)
    channels = shape[1] if len(shape) > 1 else 1
    if isinstance(module, nn.Conv2d) and 1 < module.groups == module.in_channels:
        return depthwise_limit(module, half)
    if isinstance(module, NORMS):
        return over("BatchNorm's number of channels", channels, MOST_NORM_CHANNELS)
    if isinstance(module, nn.Embedding):
        count = math.prod(shape[:-1]) + shape[-1]
        return over("embedding's number of tokens plus its width", count, 63_000)
    if name == "log_softmax":
        return over("log_softmax's number of channels", shape[node.args[1]], 1023)  # type: ignore[index]
    if name == "to":
        return over("cast's number of channels", channels, 62_999)
    if name == "mul" and any(operand.op == "get_attr" for operand in node.all_input_nodes):
        return over("scale's number of channels", channels, 42_999)
    if name in ("mean", "sum") and half:
        count = math.prod(shape_of(node.all_input_nodes[0])) // max(1, math.prod(shape))
        what = f"{name}'s number of values, in half precision,"
        return over(what, count, 9_999, fix="Set half_input: false.")
    return None


def over(what: str, count: float, most: int, fix: str = SMALLER) -> tuple[str, str] | None:
    if count <= most:
        return None
    return f"This {what} is {count:,.0f}, and the vendor's limit is {most:,}.", fix


def depthwise_limit(conv: nn.Conv2d, half: bool | None) -> tuple[str, str] | None:
    if not is_depthwise(conv):
        return over("depthwise conv's channel multiplier", conv.out_channels // conv.groups, 1)
    what = "depthwise conv's kernel area times min(channels / 64, 4)"
    size = math.prod(conv.kernel_size) * min(conv.in_channels / 64, 4)
    if half is False and size <= 676:
        fix = "Set half_input: true, which allows 676."
        return over(f"{what}, in float32,", size, 324, fix)
    return over(what, size, 676)


def firstconv_limit(conv: Any, node: fx.Node) -> tuple[str, str] | None:
    fix = "Set firstconv: false."
    if shape_of(node)[-1] == 1:
        return "This firstconv's output has a width of 1, and the vendor asks for more.", fix
    too_dilated = over("firstconv's dilation", max(conv.dilation), 1, fix)
    return too_dilated or over("firstconv's number of output channels", conv.out_channels, 224, fix)


def past_limits(graph: Graph, half: bool | None = None, firstconv: bool = False) -> Findings:
    """A warning for each operator on the chip that is past a limit."""
    nodes = [node for node in graph.nodes.nodes if not node.meta["host"]]
    broken = [(node, broken_limit(graph, node, half)) for node in nodes]
    if firstconv:
        first = graph.layer_calls()[0]
        broken.append((first, firstconv_limit(module_of(graph, first), first)))
    findings = []
    for node, limit in broken:
        if limit:
            sentence, fix = limit
            message = f"{sentence} That is known for CNML 7.2; a later SDK may allow more."
            findings.append(Finding("past-limit", "warning", message, fix, *node.meta["place"]))
    return Findings(findings)
