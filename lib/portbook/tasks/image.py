"""A restored or generated picture, judged by its PSNR against the float model's."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from torch import Tensor

from ..core.tensors import Tensors
from .drawing import draw_input
from .tensor import AnyTensors

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Picture(AnyTensors):
    name = "image"
    metric = "psnr"
    answer_form = "a picture, as a tensor or an array"

    def conventions(self, outputs: Iterable[Tensors]) -> dict[str, object]:
        if (first := next(iter(outputs))[0]).dim() < 3:
            raise self.wrong_output(first, "(batch, channels, height, width)")
        return {}

    def draw(self, panels: Sequence["Axes"], image: Tensor, outputs: Sequence[Tensors]) -> None:
        for axes, returned in zip(panels, outputs, strict=True):
            draw_input(axes, returned[0])
