"""Samples as the model sees them, and the float model's answers beside the ported one's."""

from collections.abc import Mapping, Sequence

import torch

from ..core.samples import Samples
from ..tasks import Task, as_task
from ..tasks.compare import Model
from ..tasks.drawing import BLUE, draw_input
from .picture import Picture, drawing, short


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


def predictions(
    models: Mapping[str, Model], samples: Samples, names: Sequence[str], task: str | Task
) -> Picture:
    """One row per named sample: its input, then each model's answer. The first is the reference."""
    reference = next(iter(models.values()))
    task = as_task(task).fitted(map(reference, samples.spread(64)))
    picture, columns = Picture("predictions"), len(models) + 1
    with drawing(picture, 2.5 * columns, 2.3 * len(names), len(names), columns) as rows:
        for (first, *panels), name in zip(rows, names, strict=True):
            sample = samples.read(name)
            draw_input(first, sample[0])
            label = task.label_text(samples.labels(name)) if samples.labels else ""
            first.set_title("\n".join(filter(None, [short(name, 20), label[:32]])))
            task.draw(panels, sample[0], [model(sample) for model in models.values()])
            for axes, title in zip(panels, models, strict=True):
                axes.set_title(title)
    return picture
