"""The captured model, and an interpreter that lets its caller step in at every layer."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, fx, nn

from ..core.findings import Findings, InputError, nearest
from ..core.running.copies import deep_copy, lazy_copy
from ..core.running.known import Known
from ..core.samples import Samples, Shapes, rows_of, stack
from ..core.tensors import Tensors, shape_text, shapes_of, to_device
from ..core.torch_private import own_parameters
from .ranges import Guards
from .recorder import free_name

Hook = Callable[[str, Tensor], Tensor]
NodeHook = Callable[[fx.Node, Any], Any]
LAYER_KINDS = (nn.Conv2d, nn.Linear)


def point(x: Tensor, name: str) -> Tensor:
    """Marks a place where the target rounds a tensor."""
    return x


def operator_name(node: fx.Node) -> str:
    """'add' for aten.add.Tensor; '' for a node that calls no function."""
    return getattr(node.target, "__name__", "").split(".")[0] if node.op == "call_function" else ""


def is_depthwise(layer: nn.Module) -> bool:
    return (
        isinstance(layer, nn.Conv2d) and 1 < layer.groups == layer.in_channels == layer.out_channels
    )


@dataclass(repr=False)
class Graph:
    """A node's `meta` has its `place` in the source, its `shape`, and if the `host` runs it."""

    nodes: fx.Graph
    modules: dict[str, Any]  # Convs, linears, norms and the like, under the user's names.
    constants: dict[str, Tensor]
    output_names: list[str]
    example: Tensors  # An input of the declared shape.
    separable: bool  # The items of a batch do not affect one another.
    any_batch: bool  # The nodes themselves work at any batch size.
    free_axes: list[list[int]] = field(default_factory=list)  # Per input, the axes that may vary.
    guards: Guards | None = None  # At other sizes, the nodes may differ from the model.
    # The modules that the target quantizes, in order.
    layers: list[str] = field(default_factory=list)
    # Each point, and the layer that it belongs to.
    points: dict[str, str] = field(default_factory=dict)
    # Each conv and linear, and its input's point.
    point_of: dict[str, str] = field(default_factory=dict)
    places: dict[str, Any] = field(default_factory=dict)  # Each module's line.
    findings: Findings = field(default_factory=Findings)
    target: Any = None  # The one that it was captured for. It stands above this step.
    known: Known = field(default_factory=Known)  # Its float outputs. Any copy starts with none.

    def __post_init__(self) -> None:
        self.known = Known()

    def __repr__(self) -> str:
        shapes = shape_text([x.shape for x in self.example])
        return f"A graph with {len(self.layers)} layers to quantize, for inputs of shape {shapes}"

    @property
    def results(self) -> list[fx.Node]:
        return list(self.nodes.output_node().args[0])  # type: ignore[arg-type]

    def __call__(self, inputs: Sequence[Tensor]) -> Tensors:
        with torch.no_grad():
            return self.run(inputs)

    def run(
        self,
        inputs: Sequence[Tensor],
        at_point: Hook | None = None,
        at_layer: Hook | None = None,
        at_node: NodeHook | None = None,
    ) -> Tensors:
        """Compute the graph's outputs.

        `at_point(name, x)` may replace x at a point; `at_layer(name, x)` computes a layer.

        `at_node(node, value)` may replace any node's value.
        """
        if self.separable and not self.any_batch and len(inputs[0]) > 1:
            return stack([self.run(row, at_point, at_layer, at_node) for row in rows_of(inputs)])
        return tuple(self.values(inputs, self.results, at_point, at_layer, at_node))

    def values(
        self,
        inputs: Sequence[Tensor],
        wanted: list[Any],
        at_point: Hook | None = None,
        at_layer: Hook | None = None,
        at_node: NodeHook | None = None,
    ) -> list[Any]:
        """The values of the `wanted` nodes. Every other value is freed after its last use."""
        known: dict[fx.Node, Any] = {}
        last_user = {used: node for node in self.nodes.nodes for used in node.all_input_nodes}
        remaining, layers = iter(inputs), set(self.layers)
        for node in self.nodes.nodes:
            args, kwargs = fx.map_arg((node.args, node.kwargs), known.__getitem__)
            if node.op == "placeholder":
                known[node] = next(remaining)
            elif node.op == "get_attr":
                known[node] = self.constants[node.target]
            elif node.target is point and at_point and not node.meta.get("on_grid"):
                known[node] = at_point(args[1], args[0])
            elif node.op == "call_module" and at_layer and node.target in layers:
                known[node] = at_layer(node.target, *args)
            elif node.op == "call_module":
                known[node] = self.modules[node.target](*args)
            elif node.op == "call_function":
                known[node] = node.target(*args, **kwargs)
            if at_node and node in known and node.target is not point:
                known[node] = at_node(node, known[node])
            for used in node.all_input_nodes:
                if last_user[used] is node and used not in wanted:
                    del known[used]
        return [known[node] for node in wanted]

    def calls(self, name: str) -> list[fx.Node]:
        return self.nodes.find_nodes(op="call_module", target=name)

    def free_module_name(self, after: str, suffix: str) -> str:
        """A name that no module has.

        For a module of portbook's own, beside the user's module called `after`.
        """
        taken = {name.rsplit(".", up)[0] for name in self.modules for up in range(len(name))}
        return free_name(f"{after}_{suffix}" if after else suffix, taken)

    @property
    def made_from(self) -> dict[str, str]:
        """Each layer of portbook's own, and the user's module whose work it does."""
        calls = (call for call in self.layer_calls() if call.meta.get("suffix"))
        return {str(call.target): call.meta["place"].module or "" for call in calls}

    def pinned(self, layer_bits: Mapping[str, int]) -> dict[str, int]:
        """By layer. The name of a transposed conv stands for all the convs that it became."""
        pins, made_from = dict[str, int](), self.made_from
        for name, bits in layer_bits.items():
            layers = [layer for layer in self.layers if name in (layer, made_from.get(layer))]
            if not layers:
                message = f"layer_bits names {name!r}, which is no quantized layer."
                raise InputError(message, nearest(name, self.layers))
            pins |= dict.fromkeys(layers, bits)
        return pins

    def layer_calls(self) -> list[fx.Node]:
        """Every call of a conv or linear layer."""
        calls = self.nodes.find_nodes(op="call_module")
        return [call for call in calls if isinstance(self.modules[call.target], LAYER_KINDS)]

    def leading_to(self, ends: Iterable[Any]) -> set[fx.Node]:
        """These nodes, and all that they depend on."""
        reached = set(ends)
        for node in reversed(self.nodes.nodes):
            if node in reached:
                reached.update(node.all_input_nodes)
        return reached

    def accepts(self, shapes: Shapes) -> bool:
        for shape, x, axes in zip(shapes, self.example, self.free_axes, strict=True):
            free = {0, *axes} if self.separable else axes
            fixed = [axis for axis in range(x.dim()) if axis not in free]
            if len(shape) != x.dim() or any(shape[axis] != x.shape[axis] for axis in fixed):
                return False
        return True

    def checked(self, inputs: Sequence[Tensor]) -> Tensors:
        """These inputs on the CPU, if the graph serves their shapes."""
        shapes = shapes_of(inputs)
        if len(inputs) != len(self.example) or not self.accepts(shapes):
            taken = shape_text(shapes_of(self.example))
            message = f"The port takes inputs of shape {taken}, not {shape_text(shapes)}."
            raise InputError(message, "Give it inputs like the calibration samples.")
        return to_device(inputs, "cpu")

    def fitting(self, samples: Samples) -> Samples:
        """The samples whose shape this graph serves."""
        return samples.only(name for name in samples.names if self.accepts(samples.shapes[name]))

    def copy(self, device: str = "cpu") -> "Graph":
        nodes = copy.deepcopy(self.nodes)
        for node in nodes.nodes:
            if "device" in node.kwargs:
                node.update_kwarg("device", torch.device(device))
        modules = {
            name: deep_copy(module, lazily=True).to(device) for name, module in self.modules.items()
        }
        constants = {name: constant.to(device) for name, constant in self.constants.items()}
        example = to_device(self.example, device)
        return replace(self, nodes=nodes, modules=modules, constants=constants, example=example)


def make_layer(
    kind: Callable[..., nn.Module], *args: Any, tensors: Mapping[str, Tensor | None], **kwargs: Any
) -> nn.Module:
    """A frozen module that holds copies of these tensors, made without drawing random weights."""
    with torch.device("meta"):
        module = kind(*args, **kwargs)
    for name, tensor in tensors.items():
        if tensor is not None:
            tensor = lazy_copy(tensor.detach().contiguous())
            if name in own_parameters(module):
                tensor = nn.Parameter(tensor, requires_grad=False)
        setattr(module, name, tensor)
    return module.eval()
