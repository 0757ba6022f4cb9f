"""With no task, decibels decide. They can pass a port that has lost its classes or its boxes."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from ...core.findings import Finding, Findings, InputError
from ...core.keys import Recipe
from ...core.tensors import Tensors
from ...tasks import Classification, Detection, Task, boxes
from ...tasks.score import Score
from .verdict import misses


def readings(outputs: Tensors) -> Iterator[Task]:
    """The tasks whose form these outputs have."""
    first = outputs[0]
    if first.is_floating_point() and sum(size > 1 for size in first.shape[1:]) == 1:
        yield Classification()
    with suppress(InputError):
        corners, scores = boxes.candidates(outputs)
        if scores.numel() and 0 <= scores.min() <= scores.max() <= 1.001 and corners.max() >= 4:
            yield Detection()


def ask_for_task(outputs: Tensors, score_as: Callable[[Task], Score], recipe: Recipe) -> Findings:
    """An error if the port would fail under a task that these float outputs suit."""
    for task in readings(outputs):
        for miss in Findings(misses(score_as(task), recipe)).errors:
            message = f"No task is set, so decibels decide. But as {task.name}, the port fails."
            fix = (
                f"Say what the outputs are: write task: {task.name}, or task: embedding for"
                " vectors, or task: tensor for plain numbers."
            )
            return Findings([Finding("task-needed", "error", f"{message} {miss.message}", fix)])
    return Findings()
