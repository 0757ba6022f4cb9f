"""How well the chip supports an operator. That depends on the form in which it is used."""

from pathlib import Path
from typing import Any

import yaml
from torch import fx

from ....core.findings import Finding
from ....core.running.source import Place
from ....graph.channels import module_of, shape_of
from ....graph.graph import Graph, is_depthwise
from ....graph.support import Support, is_operator, name_of
from .spelling import can_spell

# torch 1.3's operators, by their support level.
CNML = yaml.safe_load(Path(__file__).with_name("cnml_operators.yaml").read_bytes())
BEST_FIRST = ("proven", "likely", "unproven", "unsupported")
STORED = "with a stored tensor"


def level_of(operator: str) -> str:
    return next((level for level, names in CNML.items() if operator in names), "unproven")


def support_of(graph: Graph, node: fx.Node) -> Support:
    module, name = module_of(graph, node), name_of(graph, node)
    if node.meta.get("ragged"):
        return Support(name, "unsupported")
    if not is_operator(node):
        return Support(name, "proven")
    if module is None and not can_spell(node):
        return Support(name, "unsupported")
    found = [Support(name, level_of(name))]
    found += [Support(name, level, form) for level, form in rare_forms(name, node, module)]
    return max(found, key=lambda support: BEST_FIRST.index(support.level))


def unproven(found: Support, chip: str, place: Place) -> Finding:
    name = found.operator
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
    message = f"No public evidence says that {name}, {form}, runs on the {chip}."
    fix = (
        "Compile the bundle. If compile.py passes, the chip supports this operator. If not, set"
        " cut to a module before it, so that the host runs the rest."
    )
    return Finding("unproven-operator", "warning", message, fix, *place)


def rare_forms(name: str, node: fx.Node, module: Any) -> list[tuple[str, str]]:
    """Each way in which this use differs from real offline models, and the best that it can be."""
    operands = [operand for operand in node.all_input_nodes if "shape" in operand.meta]
    rank = max(len(shape_of(tensor)) for tensor in [node, *operands])
    broadcasts = any(shape_of(operand) != shape_of(node) for operand in operands)
    forms = {
        ("unproven", STORED): any(operand.op == "get_attr" for operand in operands),
        ("unproven", "on more than five axes"): rank > 5,
        ("likely", "on five axes"): rank == 5,
        ("likely", "on one axis"): rank == 1,
    }
    if name == "div":
        divisor = shape_of(operands[-1])
        forms["unproven", "with broadcasting"] = broadcasts and set(divisor) - {1} != set()
        forms["likely", "by a tensor"] = isinstance(node.args[1], fx.Node)
    elif name in ("add", "mul"):
        forms["likely", "with broadcasting"] = broadcasts
    elif name == "permute":
        forms["likely", "in another order than 0, 2, 3, 1"] = list(node.args[1]) != [0, 2, 3, 1]  # type: ignore[arg-type]
    elif name == "hardtanh":
        forms["likely", "with other bounds than 0 and 6"] = node.args[1:] != (0, 6)
    elif name == "softmax":
        axis = int(node.args[1]) % max(rank, 1)  # type: ignore[arg-type]
        forms["likely", "of another shape"] = rank > 3 or axis != rank - 1
    elif name == "cat":
        axis = int(node.args[1]) % rank if node.args[1:] else 0  # type: ignore[arg-type]
        forms["likely", "along another axis than 1"] = axis != 1
    elif name == "upsample_nearest2d":
        doubled = [2 * size for size in shape_of(operands[0])[2:]]
        forms["likely", "by another factor than 2"] = shape_of(node)[2:] != doubled
    elif name == "max_pool2d":
        dilation: Any = node.args[4] if node.args[4:] else [1]
        forms["unproven", "with dilation"] = dilation != 1 and set(dilation) != {1}
    elif name == "conv2d":
        is_dilated = module.dilation != (1, 1)
        forms["unproven", "depthwise and dilated"] = is_dilated and is_depthwise(module)
        forms["likely", "with dilation"] = is_dilated
        forms["likely", "in groups"] = module.groups > 1 and not is_depthwise(module)
    return [form for form, applies in forms.items() if applies]
