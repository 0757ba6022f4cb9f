"""Any model at all: its outputs are compared as numbers, and there are no answers or labels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from torch import Tensor

from ..core.findings import InputError
from ..core.keys import Recipe
from ..core.tensors import Tensors, as_tensor, shape_text
from ..standalone.decoding import as_arrays
from .drawing import RED, colours
from .labels.pairing import Labels
from .sketch import sketch
from .task import Task

if TYPE_CHECKING:
    from matplotlib.axes import Axes


MOST_DRAWN = 500


@dataclass(frozen=True)
class AnyTensors(Task):
    name = "tensor"
    metric = "sqnr"
    has_answers = False
    answer_form = "a tensor or an array, or a tuple or dict of them"

    def conventions(self, outputs: Iterable[Tensors]) -> dict[str, object]:
        first = next(iter(outputs))
        return {"reads": tuple(range(len(first)))}

    def own_answers(self, outputs: Tensors) -> list[Tensors]:
        return [outputs]

    def as_answer(self, returned: object) -> Tensors:
        return tuple(map(as_tensor, as_arrays(returned)))

    def summary(self, answer: Tensors) -> list[float]:
        values = []
        for tensor in answer:
            values += sketch(tensor)
        return values

    def read_labels(self, recipe: Recipe, names: list[str], images: Mapping[str, Path]) -> Labels:
        raise InputError(f"The task {self.name} has no labels.", "Choose another task.")

    def draw(self, panels: Sequence["Axes"], image: Tensor, outputs: Sequence[Tensors]) -> None:
        firsts = [self.answers(returned)[0][0] for returned in outputs]
        reference = firsts[0].flatten()[:MOST_DRAWN].float()
        style = ".-" if len(reference) < 50 else "-"
        for axes, first, colour in zip(panels, firsts, colours(), strict=False):
            values = first.flatten()[:MOST_DRAWN].float()
            axes.plot(values.numpy(), style, color=colour, linewidth=0.8)
            axes.set(xlabel=f"position in {shape_text([first.shape])}", ylabel="first output")
            if axes is not panels[0] and values.shape == reference.shape:
                difference = (values - reference).numpy()
                axes.plot(difference, style, color=RED, linewidth=0.8, label="difference")
                axes.legend(fontsize=7)
