"""Samples as the model sees them, and the float model's answers beside the ported one's."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ..core.answers import predict
from ..core.boxes import confident
from ..core.metrics import Model
from ..core.samples import Samples
from ..core.tensors import shape_text
from .picture import BLUE, ORANGE, Picture, drawing, short


def draw_input(axes: Any, x: Tensor) -> None:
    """An image, stretched to its own range; anything else as a line."""
    if x.dim() == 4 and x.shape[1] <= 4:
        pixels = x[0, :3].float() if x.shape[1] >= 3 else x[0, :1].float().expand(3, -1, -1)
        axes.imshow(((pixels - pixels.min()) / (pixels.max() - pixels.min()).clamp(min=1e-9)).permute(1, 2, 0).numpy())
        axes.set_axis_off()
    else:
        axes.plot(x.flatten()[:2000].float().numpy(), color=BLUE, linewidth=0.8)
        axes.set(xlabel="position", ylabel="value")


def show_samples(samples: Samples) -> Picture:
    """A few samples, and the histogram of their first input's values."""
    shown = samples.spread(5)
    with drawing(picture := Picture("samples"), 1.4 * len(shown) + 2, 1.9, columns=len(shown) + 1) as (row,):
        for axes, name, sample in zip(row, shown.names, shown, strict=False):
            draw_input(axes, sample[0])
            axes.set_title(short(name, 14), fontsize=8)
        row[-1].hist(torch.cat([sample[0].flatten()[:300_000] for sample in shown]).float().numpy(), 40, color=BLUE)
        row[-1].set(title="Input values", xlabel="value", yticks=[])
    return picture


def draw_answer(
    axes: Any, task: str, x: Tensor, outputs: Sequence[Tensor], reference: Sequence[Tensor], colour: str
) -> None:
    if task == "classification":
        scores, true = outputs[0][0].flatten(), reference[0][0].flatten()
        top = true.topk(min(5, len(true))).indices
        axes.bar([str(index) for index in top.tolist()], scores[top].numpy(), color=colour)
        axes.set(xlabel=f"class (its answer: {predict(task, outputs)[0]})", ylabel="score")
        axes.set_ylim(min(0, 1.2 * float(true[top].min())), max(0.01, 1.2 * float(true.max())))
    elif task == "tensor":
        axes.plot(outputs[0].flatten()[:500].float().numpy(), color=colour, linewidth=0.8)
        axes.set(xlabel=f"position in {shape_text([outputs[0].shape])}", ylabel="first output")
    elif task == "segmentation":
        mask = predict(task, outputs)[0]
        axes.imshow(mask.numpy(), cmap="viridis", vmin=0, vmax=max(1, outputs[0].shape[1] - 1), interpolation="nearest")
        axes.set_axis_off()
    else:
        draw_input(axes, x)
        for x1, y1, x2, y2, score, label in confident(predict(task, outputs)[0])[:40].tolist():
            axes.plot(
                [x1, x2, x2, x1, x1], [y1, y1, y2, y2, y1], color="yellow", linewidth=1.2, scalex=False, scaley=False
            )
            axes.text(
                x1, y1, f"{label:.0f}: {score:.2f}", fontsize=7, color="white", backgroundcolor=colour, clip_on=True
            )


def predictions(models: Mapping[str, Model], samples: Samples, names: Sequence[str], task: str) -> Picture:
    """One row per named sample: its input, then each model's answer. The first model is the reference."""
    size = (2.5 * (len(models) + 1), 2.3 * len(names), len(names), len(models) + 1)
    with drawing(picture := Picture("predictions"), *size) as rows:
        for (first, *others), name in zip(rows, names, strict=True):
            sample = samples.read(name)
            draw_input(first, sample[0])
            label = f", label {samples.labels(name)}" if samples.labels and task == "classification" else ""
            first.set_title(f"{short(name, 20)}{label}")
            outputs = [model(sample) for model in models.values()]
            for index, (axes, title) in enumerate(zip(others, models, strict=True)):
                draw_answer(axes, task, sample[0], outputs[index], outputs[0], ORANGE if index else BLUE)
                axes.set_title(title)
    return picture
