"""What a model's outputs mean, one file for each task; and the score of a port."""

from ..core.keys import Recipe
from .classification import Classification
from .detection import Detection
from .embedding import Embedding
from .image import Picture
from .segmentation import Segmentation
from .task import Task
from .tensor import AnyTensors
from .text import Text

TASKS: dict[str, type[Task]] = {
    task.name: task
    for task in (Classification, Detection, Segmentation, Text, Embedding, Picture, AnyTensors)
}


def as_task(task: str | Task) -> Task:
    """A task's name stands for that task with its defaults."""
    return TASKS[task]() if isinstance(task, str) else task


def task_of(recipe: Recipe) -> Task:
    """The task that has this name.

    Without its `decode` and class names, which `load.task.load_task` adds.
    """
    return TASKS[recipe.task](threshold=recipe.threshold)
