"""Samples as the model sees them, and the float model's answers beside the ported one's."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import torch
from torch import nn

from ..core.samples import Samples
from ..core.tensors import Tensors, flatten, sqnr
from ..load.task import cpu_outputs
from ..tasks import Task, as_task
from ..tasks.compare import Model
from ..tasks.drawing import BLUE, draw_input, shortened, wrapped
from .picture import Picture, drawing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LINE_INCHES = 0.18


def as_seen(sample: Tensors, samples: Samples) -> torch.Tensor:
    """Its first input. A colour image gets its own colours back, with red first."""
    x = sample[0]
    is_colour = x.dim() == 4 and x.shape[1] in (3, 4)
    if is_colour and samples.photo:
        mean, deviation = (torch.tensor(values).view(-1, 1, 1) for values in samples.normalised)
        x = x * deviation + mean
    return x[:, [2, 1, 0]] if samples.is_bgr and is_colour else x


def show_samples(samples: Samples) -> Picture:
    """A few samples with the histogram of their first input's values, and the range of all."""
    shown = samples.spread(5)
    ends = torch.tensor([torch.aminmax(x.float()) for x, *_ in samples if x.numel()] or [0])
    span = f"from {ends.min():.3g} to {ends.max():.3g}"
    picture = Picture("samples")
    with drawing(picture, max(6, 1.4 * len(shown) + 2), 2.1, columns=len(shown) + 1) as (row,):
        for axes, name, sample in zip(row, shortened(shown.names, 14), shown, strict=False):
            draw_input(axes, as_seen(sample, samples))
            axes.set_title(name, fontsize=8)
        values = torch.cat([sample[0].flatten()[:300_000] for sample in shown]).float()
        row[-1].hist(values.numpy(), 40, color=BLUE)
        row[-1].set(title="Their values", yticks=[])
        picture.reading = f"In all {len(samples)} samples, the model sees values {span}."
        row[-1].figure.suptitle(picture.reading, size=10)
    picture.reading += " Check that training gave it the same."
    return picture


def first_answer(model: nn.Module, samples: Samples, task: str | Task) -> Picture:
    """The float model's answer for the first sample."""
    models = {"the model's answer": lambda inputs: flatten(cpu_outputs(model, inputs))}
    return predictions(models, samples, samples.names[:1], task)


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
    picture, readings, most_lines = Picture("predictions"), [], 0
    has_legend = bool(samples.labels or task.class_names)
    columns = 1 + len(models) + has_legend
    with drawing(picture, 2.7 * columns, 1, len(names), columns) as rows:
        for (first, *panels), name, title in zip(rows, names, shortened(names, 18), strict=True):
            sample = samples.read(name)
            outputs = [model(sample) for model in models.values()]
            label = task.label_text(samples.labels(name)) if samples.labels else ""
            draw_input(first, as_seen(sample, samples))
            shown = task.draw(panels[: len(models)], as_seen(sample, samples), outputs)
            for axes, text in zip([first, *panels], [title, *models], strict=False):
                axes.set_title(text)
            if has_legend:
                most_lines = max(most_lines, draw_legend(panels[-1], task, shown or [], label))
            title = f"{name} ({label})" if label else name
            readings.append(f"{title}: {difference(task, outputs[0], outputs[-1])}.")
        first.figure.set_figheight(len(names) * max(2.8, 0.5 + LINE_INCHES * most_lines))
    picture.reading = " ".join(readings)
    return picture


def draw_legend(axes: "Axes", task: Task, numbers: list[int], label: str) -> int:
    """The whole name of each class, and the sample's label. Returns the number of lines."""
    named = sorted(set(numbers)) if task.class_names else []
    entries = [f"{number}: {task.class_title(number)}" for number in named]
    lines = [line for entry in [*entries, "", label] for line in wrapped(entry, 34) or [""]]
    axes.text(0, 1, "\n".join(lines).strip(), va="top", in_layout=False)
    axes.set_axis_off()
    return len(lines)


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
