"""Score a simulated port, on a GPU if there is one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from ..core.running.gpu import has_gpu, in_float32
from ..core.samples import Samples
from ..core.tensors import Tensors, to_device
from ..graph import Graph
from ..graph.eager import EagerGraph
from ..graph.graph import operator_name
from ..graph.plan import Port, on_device
from ..tasks import Task
from ..tasks.compare import Model, compare
from ..tasks.score import Score

RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
T = TypeVar("T")


@contextmanager
def placed(graph: Graph, device: str) -> Iterator[Graph]:
    if device == "cpu":
        yield graph
        return
    # cuDNN's recurrent layers give gradients only in training mode, and ranking needs them.
    is_recurrent = any(operator_name(node) in RECURRENT for node in graph.nodes.nodes)
    with in_float32(cudnn=not is_recurrent):
        yield graph.copy(device)


def on_fastest(graph: Graph, compute: Callable[[str], T]) -> T:
    """`compute(device)` on a GPU if there is one with room for it, and else on the CPU."""
    if not isinstance(graph, EagerGraph) and has_gpu():
        # A full GPU also fails inside cuBLAS and cuDNN. A true fault recurs on the CPU.
        with suppress(RuntimeError):
            return compute("cuda")
    return compute("cpu")


@dataclass
class Evaluator:
    """Scores one port after another."""

    graph: Graph
    samples: Samples
    task: str | Task

    def __call__(self, port: Port) -> Score:
        score = on_fastest(self.graph, partial(self.score_on, port))
        score.details["half"] = port.plan.half
        return score

    def in_float(self, inputs: Tensors, original: Model | None = None) -> Tensors:
        """`original` is the graph on another device."""
        return self.graph.known(original or self.graph, inputs)

    def score_on(self, port: Port, device: str) -> Score:
        def there(model: Model, inputs: Tensors) -> Tensors:
            return to_device(model(to_device(inputs, device)), "cpu")

        with placed(self.graph, device) as original, placed(port.graph, device) as ported:
            in_float = partial(self.in_float, original=partial(there, original))
            simulated = partial(there, Port(ported, on_device(port.plan, device)))
            score_of = partial(
                compare, in_float, simulated, task=self.task, join=self.graph.separable
            )
            return scored(score_of, self.graph, self.samples)


def scored(score_of: Callable[[Samples], Score], graph: Graph, samples: Samples) -> Score:
    """The score on these samples, and on the calibration samples that they were held out from.

    Those are more, and can only flatter the port.
    """
    score = score_of(graph.fitting(samples))
    rest = samples.held_out_from and graph.fitting(samples.held_out_from)
    if rest and graph.target.arithmetic.integer:
        score.on_calibration = score_of(rest)
    return score
