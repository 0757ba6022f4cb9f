"""Samples as the model sees them, and the float model's answers beside the ported one's."""

import textwrap
from collections.abc import Mapping, Sequence

import torch

from ..core.samples import Samples
from ..core.tensors import Tensors, sqnr
from ..tasks import Task, as_task
from ..tasks.compare import Model
from ..tasks.drawing import BLUE, draw_input, shortened
from .picture import Picture, drawing


def as_seen(sample: Tensors, samples: Samples) -> torch.Tensor:
    """Its first input, with red first if that is a colour image."""
    x = sample[0]
    is_colour = x.dim() == 4 and x.shape[1] in (3, 4)
    return x[:, [2, 1, 0]] if samples.is_bgr and is_colour else x


def show_samples(samples: Samples) -> Picture:
    """A few samples, and the histogram of their first input's values."""
    shown = samples.spread(5)
    picture = Picture("samples")
    with drawing(picture, 1.4 * len(shown) + 2, 1.9, columns=len(shown) + 1) as (row,):
        for axes, name, sample in zip(row, shortened(shown.names, 14), shown, strict=False):
            draw_input(axes, as_seen(sample, samples))
            axes.set_title(name, fontsize=8)
        values = torch.cat([sample[0].flatten()[:300_000] for sample in shown]).float()
        row[-1].hist(values.numpy(), 40, color=BLUE)
        row[-1].set(title="Input values", xlabel="value", yticks=[])
    picture.reading = (
        f"The model sees values from {values.min():.3g} to {values.max():.3g}. Check that "
        "training gave it the same."
    )
    return picture


def predictions(
    models: Mapping[str, Model], samples: Samples, names: Sequence[str], task: str | Task
) -> Picture:
    """One row for each named sample: its input, then each model's answer.

    Args:
        models: By title. The first is the reference, from which the others differ.
        samples: They have the inputs, and any labels.
        names: Of the samples to show.
        task: It reads and draws the outputs; `job.task` keeps your class names.
    """
    reference = next(iter(models.values()))
    task = as_task(task).fitted(map(reference, samples.spread(64)))
    picture, columns, readings = Picture("predictions"), len(models) + 1, []
    with drawing(picture, 2.9 * columns, 2.6 * len(names), len(names), columns) as rows:
        short_names = shortened(names, 18)
        for (first, *panels), name, short_name in zip(rows, names, short_names, strict=True):
            sample = samples.read(name)
            outputs = [model(sample) for model in models.values()]
            label = task.label_text(samples.labels(name)) if samples.labels else ""
            draw_input(first, as_seen(sample, samples))
            first.set_title("\n".join([short_name, *textwrap.wrap(label, 22, max_lines=2)]))
            task.draw(panels, as_seen(sample, samples), outputs)
            for axes, title in zip(panels, models, strict=True):
                axes.set_title(title)
            title = f"{name} ({label})" if label else name
            readings.append(f"{title}: {difference(task, outputs[0], outputs[-1])}.")
    picture.reading = " ".join(readings)
    return picture


def difference(task: Task, expected: Tensors, actual: Tensors) -> str:
    """How far two models differ on one sample, in words."""
    pairs = zip(expected, actual, strict=True)
    alike = [(want, got) for want, got in pairs if want.shape == got.shape]
    # As the score's order of samples does, this leaves out integers if there are floats too.
    floats = [(want, got) for want, got in alike if want.is_floating_point()]
    figures = [sqnr(want.float(), got.float()) for want, got in floats or alike]
    parts = [f"the outputs agree to {min(figures):.0f} dB"] if figures else []
    if task.has_answers and task.counts_hits:
        share = task.pool(map(task.match, task.answers(expected), task.answers(actual)))
        words = {1.0: "the answers are the same", 0.0: "the answers differ"}
        parts.insert(0, words.get(share, f"{share:.1%} of the answers match"))
    return ", and ".join(parts) or "the outputs differ in shape"
