"""The rewrite stage: from an exported program to a graph in the target's operators."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from ..core.findings import Finding
from ..core.running.aliases import restored
from ..core.running.source import Place, recorded_line
from ..core.tensors import Tensors
from ..core.torch_private import OpOverload, tree_leaves, unsafe_view
from .graph import operator_name
from .layer_rules import LAYER_RULES
from .recorder import Recorder, Rule, Value, aten, is_constant

CHECKS = ("_assert", "sym_constrain", "_functional_assert")  # Export's own guards.
# Copies are dropped, so memory may no longer allow one.
VIEWS = (aten.view.default, unsafe_view)
FOLDED = ("arange", "linspace", "meshgrid")  # These become constants.
MOST_EXPANSIONS = 3  # One may yield operators that need another.


class Change(NamedTuple):
    operator: str
    became: str
    place: Place


def origin(node: fx.Node) -> dict[str, Any]:
    """The user's line and module for an exported node, and the modules around that one."""
    stack = list((node.meta.get("nn_module_stack") or {}).values())
    paths = [restored(path.partition(".")[2]) for path, _ in stack]
    noted = node.meta.get("custom", {}).get("line")
    file, line = noted or recorded_line(node.meta.get("stack_trace") or "")[:2]
    # A layer, and not a block of the user's.
    in_leaf = bool(stack) and str(stack[-1][1]).startswith("torch.nn.")
    module = paths[-1] if paths else None
    return {"place": Place(file, line, module or None), "within": tuple(paths), "in_leaf": in_leaf}


def decompose(
    program: ExportedProgram, is_foreign: Callable[[str], bool], changes: list[Change]
) -> ExportedProgram:
    """Remove in-place operators, and let PyTorch spell out foreign ones where it can."""
    program = program.run_decompositions({})
    for _ in range(MOST_EXPANSIONS):
        operators = [node for node in program.graph.nodes if isinstance(node.target, OpOverload)]
        foreign = [node for node in operators if is_foreign(operator_name(node))]
        known = torch.export.default_decompositions() if foreign else {}
        expanded = [node for node in foreign if node.target in known]
        if not expanded:
            break
        for node in expanded:
            place = origin(node)["place"]
            changes.append(Change(operator_name(node), "PyTorch's own expansion", place))
        program = program.run_decompositions({node.target: known[node.target] for node in expanded})
    return program


def rewrite(
    program: ExportedProgram,
    rules: Mapping[str, Rule],
    lacks: Callable[[str], bool],
    names: Sequence[str],
    examples: Sequence[Tensors],
) -> tuple[Recorder, list[Finding]]:
    """Replay the program on two examples through the target's rules.

    Returns the recorder, which holds the new graph, and a note for each rewrite.
    """

    def is_foreign(name: str) -> bool:
        is_handled = name in rules or name in FOLDED or name.startswith(CHECKS)
        return lacks(name) and not is_handled

    changes: list[Change] = []
    program = decompose(program, is_foreign, changes)
    g = Recorder(rules)
    values = starting_values(g, program, names, examples)
    parameters = {id(tensor) for tensor in values.values() if isinstance(tensor, nn.Parameter)}
    last_user = {used: node for node in program.graph.nodes for used in node.all_input_nodes}
    ragged: set[fx.Node] = set()  # Their shape depends on values, so an example's says nothing.
    for node in program.graph.nodes:
        if node.op != "call_function" or operator_name(node).startswith(CHECKS):
            continue
        if node.meta.get("unbacked_bindings") or ragged.intersection(node.all_input_nodes):
            ragged.add(node)
        values[node] = replay(g, node, values, node in ragged, parameters, changes)
        for used in node.all_input_nodes:
            if last_user[used] is node:
                del values[used]
    results: Any = program.graph.output_node().args[0]
    returned = zip(results, program.graph_signature.output_specs, strict=True)
    outputs = [values[node] for node, spec in returned if spec.kind == OutputKind.USER_OUTPUT]
    g.add_node("output", "output", (outputs,))
    for node in reversed(g.graph.nodes):
        if not node.users and node.op not in ("output", "placeholder"):
            g.graph.erase_node(node)
    return g, notes(changes)


def replay(
    g: Recorder,
    node: fx.Node,
    values: dict[fx.Node, Any],
    is_ragged: bool,
    parameters: set[int],
    changes: list[Change],
) -> Any:
    """Record one operator, through its rule if it has one. `parameters` has the weights' ids."""
    name = operator_name(node)
    function = aten.reshape.default if node.target in VIEWS else node.target
    args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)
    named = [id(x) for x in tree_leaves((args, kwargs)) if id(x) in g.constant_names]
    weight_names = (g.constant_names[key][0] for key in named if key in parameters)
    g.weight_name = next(weight_names, "")
    g.meta = origin(node)

    result = None
    if name in LAYER_RULES or not is_ragged:
        g.meta["written_for"] = name
        result = g.rewrite(function, args, kwargs)
        del g.meta["written_for"]
    if result is None:
        result = g.record(function, *args, **kwargs)
    elif became := describe(g, name, args, result):
        changes.append(Change(name, became, g.meta["place"]))

    if isinstance(result, Value):
        result.node.meta["ragged"] = is_ragged
    elif is_constant(args, kwargs) and isinstance(result, Tensor) and named:
        # A transposed or normalised weight is still that weight.
        g.constant_names[id(result)] = (g.weight_name or g.constant_names[named[0]][0], result)
        if g.weight_name:
            parameters.add(id(result))
    elif isinstance(result, Tensor) and not node.all_input_nodes:
        became = "a constant, since it does not depend on the input"
        changes.append(Change(name, became, g.meta["place"]))
    return result


def describe(g: Recorder, name: str, args: Any, result: Any) -> str | None:
    """What a rule has made of an operator, if that is worth telling."""
    if isinstance(result, Value) and operator_name(result.node) == name:
        return None
    is_arithmetic = name in ("add", "sub", "mul", "div")
    if is_arithmetic and isinstance(result, Value) and "affine" in vars(result):
        return "a BatchNorm"
    if name == "conv2d" and any(isinstance(arg, str) for arg in args):
        return "a conv with its padding in numbers"
    return g.rules[name].__doc__ if name in g.rules else None


def starting_values(
    g: Recorder, program: ExportedProgram, names: Sequence[str], examples: Sequence[Tensors]
) -> dict[fx.Node, Any]:
    values: dict[fx.Node, Any] = {}
    inputs = iter(zip(names, *examples, strict=True))
    stored = dict(program.state_dict) | program.constants
    placeholders = program.graph.find_nodes(op="placeholder")
    for node, spec in zip(placeholders, program.graph_signature.input_specs, strict=True):
        if spec.kind == InputKind.USER_INPUT:
            name, *pair = next(inputs)
            values[node] = g.input(name, pair)
        else:
            tensor = values[node] = stored[spec.target or ""]
            name = restored((spec.target or "").partition(".")[2])
            if "lifted_tensor" not in name:
                g.constant_names[id(tensor)] = (name, tensor)
    first = next(value for value in values.values() if isinstance(value, Value))
    g.batch = g.record(aten.sym_size.int, first, 0) if first.dim() else None
    return values


def notes(changes: list[Change]) -> list[Finding]:
    """One note per operator and line, however many modules share that line."""
    groups: dict[Any, list[Place]] = {}
    for name, text, place in changes:
        groups.setdefault((name, text, place.file, place.line), []).append(place)
    findings = []
    for (name, text, *_), places in groups.items():
        times = f" ({len(places)} times)" if len(places) > 1 else ""
        message = f"{name} became {text}{times}."
        findings.append(Finding("rewritten", "note", message, "", *places[0]))
    return findings
