"""Samples as the model sees them, and the float model's answers beside the ported one's."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, repeat
from typing import Any

import torch
from torch import Tensor

from ..core.answers import class_scores, predict, threshold_for
from ..core.boxes import confident, detect
from ..core.metrics import Model
from ..core.samples import Samples
from ..core.tensors import shape_text
from .picture import BLUE, ORANGE, RED, Picture, drawing, short


def draw_input(axes: Any, x: Tensor) -> None:
    """An image, stretched to its own range; anything else as a line."""
    if x.dim() == 4 and x.shape[1] <= 4:
        pixels = x[0, :3].float() if x.shape[1] >= 3 else x[0, :1].float().expand(3, -1, -1)
        axes.imshow(
            ((pixels - pixels.min()) / (pixels.max() - pixels.min()).clamp(min=1e-9))
            .permute(1, 2, 0)
            .numpy()
        )
        axes.set_axis_off()
    else:
        axes.plot(x.flatten()[:2000].float().numpy(), color=BLUE, linewidth=0.8)
        axes.set(xlabel="position", ylabel="value")


def show_samples(samples: Samples) -> Picture:
    """A few samples, and the histogram of their first input's values."""
    shown = samples.spread(5)
    with drawing(
        picture := Picture("samples"), 1.4 * len(shown) + 2, 1.9, columns=len(shown) + 1
    ) as (row,):
        for axes, name, sample in zip(row, shown.names, shown, strict=False):
            draw_input(axes, sample[0])
            axes.set_title(short(name, 14), fontsize=8)
        row[-1].hist(
            torch.cat([sample[0].flatten()[:300_000] for sample in shown]).float().numpy(),
            40,
            color=BLUE,
        )
        row[-1].set(title="Input values", xlabel="value", yticks=[])
    return picture


# Each model's, for one sample. The first model is the reference.
Outputs = Sequence[Sequence[Tensor]]


def draw_scores(panels: Sequence[Any], x: Tensor, outputs: Outputs) -> None:
    scores = torch.stack([class_scores("classification", own[0])[0].float() for own in outputs])
    likeliest = scores[0].argsort(descending=True)[:4].tolist()
    shown = sorted({*likeliest, *scores.argmax(1).tolist()})  # Every model's answer is among them.
    low, high = float(scores[:, shown].min()), float(scores[:, shown].max())
    for axes, own, colour in zip(panels, scores, colours(), strict=False):
        axes.bar([str(index) for index in shown], own[shown].numpy(), color=colour)
        axes.set(ylabel="score", ylim=(min(0, 1.2 * low), max(0.01, 1.2 * high)))
        axes.set_xlabel(
            f"class (its answer: {int(own.argmax())})"
            if len(own) > 1
            else f"one output: {own[0]:.3g}"
        )


def draw_values(panels: Sequence[Any], x: Tensor, outputs: Outputs) -> None:
    reference = outputs[0][0].flatten()[:500].float()
    for index, (axes, own, colour) in enumerate(zip(panels, outputs, colours(), strict=False)):
        values, style = own[0].flatten()[:500].float(), ".-" if len(reference) < 50 else "-"
        axes.plot(values.numpy(), style, color=colour, linewidth=0.8)
        axes.set(xlabel=f"position in {shape_text([own[0].shape])}", ylabel="first output")
        if index and values.shape == reference.shape:
            axes.plot(
                (values - reference).numpy(), style, color=RED, linewidth=0.8, label="difference"
            )
            axes.legend(fontsize=7)


def draw_masks(panels: Sequence[Any], x: Tensor, outputs: Outputs) -> None:
    threshold = threshold_for("segmentation", outputs[:1])
    masks = [predict("segmentation", own, threshold)[0] for own in outputs]
    last_class = max(1, *(int(mask.max()) for mask in masks))
    for index, (axes, mask) in enumerate(zip(panels, masks, strict=True)):
        axes.imshow(mask.numpy(), cmap="viridis", vmin=0, vmax=last_class, interpolation="nearest")
        axes.set(xticks=[], yticks=[])
        if index:
            rows, columns = (mask != masks[0]).nonzero(as_tuple=True)
            axes.plot(columns, rows, "s", color="red", markersize=2, scalex=False, scaley=False)
            axes.set_xlabel(f"pixels that differ, in red: {len(rows):,}")


def draw_boxes(panels: Sequence[Any], x: Tensor, outputs: Outputs) -> None:
    for axes, own, colour in zip(panels, outputs, colours(), strict=False):
        draw_input(axes, x)
        axes.autoscale(False)
        for x1, y1, x2, y2, score, label in confident(detect(own)[0])[:40].tolist():
            axes.plot([x1, x2, x2, x1, x1], [y1, y1, y2, y2, y1], color="yellow", linewidth=1.2)
            tag = {"facecolor": colour, "pad": 1, "linewidth": 0}
            axes.text(
                x1,
                y1,
                f"{label:.0f}: {score:.2f}",
                fontsize=7,
                color="white",
                bbox=tag,
                clip_on=True,
            )


def colours() -> Iterator[str]:
    return chain([BLUE], repeat(ORANGE))


DRAW = {
    "classification": draw_scores,
    "tensor": draw_values,
    "segmentation": draw_masks,
    "detection": draw_boxes,
}


def predictions(
    models: Mapping[str, Model], samples: Samples, names: Sequence[str], task: str
) -> Picture:
    """One row per named sample: its input, then each model's answer.

    The first model is the reference.
    """
    size = (2.5 * (len(models) + 1), 2.3 * len(names), len(names), len(models) + 1)
    with drawing(picture := Picture("predictions"), *size) as rows:
        for (first, *panels), name in zip(rows, names, strict=True):
            sample = samples.read(name)
            draw_input(first, sample[0])
            label = (
                f", label {samples.labels(name)}"
                if samples.labels and task == "classification"
                else ""
            )
            first.set_title(f"{short(name, 20)}{label}")
            DRAW[task](panels, sample[0], [model(sample) for model in models.values()])
            for axes, title in zip(panels, models, strict=True):
                axes.set_title(title)
    return picture
