"""The user's own modules behind the interface of a graph, for a target that changes nothing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ..core.running.source import Place, running_line
from ..core.samples import Samples, Shapes
from ..core.tensors import Tensors, call_model, flatten, fresh_copy, run_model
from ..core.torch_private import drop_forward_hooks
from .graph import Graph, Hook, NodeHook, make_layer
from .half import ConvsInHalf, HalfOnCpu, Overflows, cast, half_copy

CONVS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
TRANSPOSED_CONVS = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
PLAIN = (nn.Linear, *CONVS, *TRANSPOSED_CONVS)


@dataclass(repr=False)
class EagerGraph(Graph):
    model: Any = None
    original: Any = None  # Without the hooks that `run` puts into `model`.
    in_half: dict[tuple[str, ...], nn.Module] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"The model as it is, with {len(self.layers)} conv and linear layers"

    def run(
        self,
        inputs: Sequence[Tensor],
        at_point: Hook | None = None,
        at_layer: Hook | None = None,
        at_node: NodeHook | None = None,
    ) -> Tensors:
        """Call the model. It has no nodes, and never calls `at_node`."""

        def step(name: str, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            self.places.setdefault(name, Place(*running_line()[:2], name))
            if at_point:
                x = at_point(name, x)
            if at_layer and not args and not kwargs:
                return at_layer(name, x).clone()  # The model may go on to change it in place.
            return self.modules[name](x, *args, **kwargs)

        for name in self.layers:
            layer = self.model.get_submodule(name)
            if type(layer) in PLAIN:
                layer.forward = partial(step, name)
            else:
                layer.forward = OwnLayer(layer, name, self.modules, step).forward
        return flatten(call_model(self.model, [x.clone() for x in inputs]))

    def run_in_half(
        self, inputs: Sequence[Tensor], in_float: tuple[str, ...], overflows: Overflows | None
    ) -> Tensors:
        """Call the model in half precision.

        As `model.half()` runs on a GPU, with the layers `in_float` kept in float32.
        """
        if in_float not in self.in_half:
            self.in_half = {in_float: half_copy(self.original, in_float)}
        inputs = cast([x.clone() for x in inputs], torch.float, torch.half)
        with ConvsInHalf(), HalfOnCpu(overflows):
            outputs = flatten(call_model(self.in_half[in_float], inputs))
        return cast(outputs, torch.half, torch.float)

    def accepts(self, shapes: Shapes) -> bool:
        return True

    def copy(self, device: str = "cpu") -> "Graph":
        return self  # Nothing changes it, and it stays on the CPU.


class OwnLayer(TorchFunctionMode):
    """A subclass keeps its own forward. Its first linear or conv2d call is the layer."""

    def __init__(
        self, layer: nn.Module, name: str, modules: dict[str, Any], step: Callable[..., Tensor]
    ):
        super().__init__()
        self.layer = layer
        self.name = name
        self.modules = modules
        self.step = step
        self.is_waiting = False

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        self.is_waiting = True
        with self:
            return type(self.layer).forward(self.layer, *args, **kwargs)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not (self.is_waiting and args and func in (functional.linear, functional.conv2d)):
            return func(*args, **kwargs)
        self.is_waiting = False
        if self.name not in self.modules:
            self.modules[self.name] = plain_layer(*args[1:], **kwargs)
        return self.step(self.name, args[0])


def plain_layer(weight: Tensor, bias: Tensor | None = None, *args: Any, **kwargs: Any) -> nn.Module:
    """From the arguments of a functional call."""
    tensors = {"weight": weight, "bias": bias}
    if weight.dim() == 2:
        return make_layer(nn.Linear, weight.shape[1], len(weight), tensors=tensors)
    options = dict(zip(("stride", "padding", "dilation", "groups"), args, strict=False)) | kwargs
    inputs = weight.shape[1] * options.get("groups", 1)
    return make_layer(nn.Conv2d, inputs, len(weight), weight.shape[2:], tensors=tensors, **options)


def eager_graph(model: nn.Module, samples: Samples) -> Graph:
    """Needs no capture, so it serves any model and any shape."""
    original = fresh_copy(model)
    model = fresh_copy(model).requires_grad_(False)
    layers = {name: module for name, module in model.named_modules() if isinstance(module, PLAIN)}
    # Pruning and spectral_norm compute a layer's weight in a hook, so only when it runs.
    run_model(used := fresh_copy(model), samples[0])
    plain = [name for name, layer in layers.items() if type(layer) in PLAIN]
    modules = {name: fresh_copy(used.get_submodule(name)) for name in plain}
    for module in modules.values():
        drop_forward_hooks(module)  # They have run by the time that `step` is called.
    graph = EagerGraph(
        fx.Graph(),
        modules,
        constants={},
        output_names=[],
        example=samples[0],
        separable=False,
        any_batch=False,
        layers=list(layers),
        model=model,
        original=original,
    )
    with torch.no_grad():
        graph.run(samples[0])
    graph.layers = list(graph.places)  # Those that run, in the order in which they do.
    graph.points = {name: name for name in graph.layers}
    graph.point_of = dict(graph.points)
    for name in layers.keys() - graph.places.keys():
        del layers[name].forward
    return graph
