"""The user's own modules behind the interface of a graph, for a target that changes nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx, nn

from ..core.samples import Samples, Shapes
from ..core.source import Place, running_line
from ..core.tensors import Tensors, call_model, flatten, fresh_copy
from .graph import Graph, Hook

PLAIN = (
    nn.Linear,
    nn.Conv1d,
    nn.Conv2d,
    nn.Conv3d,
    nn.ConvTranspose1d,
    nn.ConvTranspose2d,
    nn.ConvTranspose3d,
)


@dataclass(repr=False)
class EagerGraph(Graph):
    model: Any = None

    def __repr__(self) -> str:
        return f"The model as it is, with {len(self.layers)} conv and linear layers"

    def run(
        self, inputs: Sequence[Tensor], at_point: Hook | None = None, at_layer: Hook | None = None
    ) -> Tensors:
        def step(name: str, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            self.places.setdefault(name, Place(*running_line()[:2], name))
            x = at_point(name, x) if at_point else x
            if at_layer and not args and not kwargs:
                return at_layer(name, x).clone()  # The model may go on to change it in place.
            return self.modules[name](x, *args, **kwargs)

        for name in self.layers:
            self.model.get_submodule(name).forward = partial(step, name)
        return flatten(call_model(self.model, [x.clone() for x in inputs]))

    def accepts(self, shapes: Shapes) -> bool:
        return True

    def copy(self, device: str = "cpu") -> "Graph":
        return self  # Nothing changes it, and it stays on the CPU.


def eager_graph(model: nn.Module, samples: Samples) -> Graph:
    """Needs no capture, so it serves any model and any shape."""
    model = fresh_copy(model).requires_grad_(False)
    layers = {
        name: fresh_copy(module) for name, module in model.named_modules() if type(module) in PLAIN
    }
    for layer in layers.values():
        layer._forward_pre_hooks.clear()  # They have run by the time that `step` is called.
        layer._forward_hooks.clear()
    graph = EagerGraph(
        fx.Graph(), layers, {}, [], samples[0], False, False, layers=list(layers), model=model
    )
    with torch.no_grad():
        graph.run(samples[0])
    graph.layers = list(graph.places)  # Those that run, in the order in which they do.
    graph.points, graph.point_of = ({name: name for name in graph.layers} for _ in range(2))
    for name in layers.keys() - graph.places.keys():
        del model.get_submodule(name).forward
    return graph
