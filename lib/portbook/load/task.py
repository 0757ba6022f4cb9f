"""The recipe's task, with the model's class names and the user's own post-processing."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, wraps
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..core.findings import InputError, ModelFault
from ..core.keys import Recipe
from ..core.running.seeds import seeded
from ..core.running.standin import Redirect
from ..core.samples import Samples
from ..core.tensors import (
    Tensors,
    call_model,
    flatten,
    nested_like,
    nested_outputs,
    output_names,
    shapes_only,
)
from ..standalone.decoding import dict_rows
from ..tasks import Task, task_of
from ..tasks.boxes import other_columns
from ..tasks.detection import Detection
from ..tasks.labels.classes import listed_classes, subfolders
from ..tasks.metric import OwnMetric
from .code import find_callable
from .configs import as_list
from .failures import cause_and_line

TORCHVISION = {"output_0.boxes", "output_0.scores", "output_0.labels"}  # Its detectors' outputs.


def class_names(recipe: Recipe, model: nn.Module) -> list[str]:
    """From classes.txt in or beside the labels, the model's own `names`, or folders of classes."""
    sources = [recipe.labels]
    if recipe.task == "text":  # Its answers need names, with or without labels.
        sources += [recipe.evaluation, recipe.calibration]
    for source in map(Path, filter(None, sources)):
        if not (lines := listed_classes(source) or listed_classes(source.parent)):
            continue
        if recipe.task != "text":
            return [line.strip() for line in lines if line.strip()]
        return list(lines[0]) if len(lines) == 1 else lines  # Or all characters on one line.
    names = getattr(model, "names", None)
    if not names and recipe.task in ("classification", "segmentation"):
        names = getattr(getattr(model, "config", None), "id2label", None)  # As in transformers.
    are_real = names and as_list(names)[:1] != ["LABEL_0"]  # That is transformers' default.
    if not are_real and recipe.task == "classification" and recipe.labels:
        names = subfolders(Path(recipe.labels)) or names
    return as_list(names)


def load_task(
    recipe: Recipe, model: nn.Module, samples: Samples, given: Mapping[str, Any] | None = None
) -> Task:
    """The recipe's task.

    `given` may hold the functions `decode` and `metric`. `fit_task` fixes the conventions.
    """

    def function(key: str) -> Any:
        if given and key in given:
            return given[key]
        return getattr(recipe, key) and find_callable(getattr(recipe, key), recipe.import_paths)

    task = replace(task_of(recipe), class_names=class_names(recipe, model))
    decode, metric = function("decode"), function("metric")
    entry = taking_flat_outputs(decode or (lambda returned: returned), model, samples)
    if metric:
        name = getattr(metric, "__name__", "metric").strip("<>")
        task = replace(task, own_metric=OwnMetric(name, entry, giving_a_number(metric)))
    if decode and (task.has_answers or not metric):  # Else it may return anything.
        task = replace(task, decode=entry)
    return task


def giving_a_number(metric: Callable[..., Any]) -> Callable[..., float]:
    @wraps(metric)
    def call(*lists: object) -> float:
        fix = (
            "It takes three lists with an entry for each sample: the outputs, the float outputs and"
            " the names. It returns one number."
        )
        try:
            with torch.no_grad(), seeded():
                figure = call_model(metric, lists)
        except Exception as error:  # The user's metric may raise anything.
            raise InputError(f"metric raised {cause_and_line(error)}", fix) from None
        try:
            return float(figure)
        except (TypeError, ValueError, RuntimeError):
            raise InputError(f"metric returned a {type(figure).__name__}.", fix) from None

    return call


def taking_flat_outputs(
    decode: Callable[..., object], model: nn.Module, samples: Samples
) -> Callable[[Tensors], object]:
    @cache
    def template() -> object:
        return shapes_only(cpu_outputs(model, samples[0]))

    @wraps(decode, updated=())
    def call(outputs: Tensors) -> object:
        copies = [x.detach().clone() for x in outputs]  # decode may write into them.
        returned = nested_like(template(), copies)
        try:
            with torch.no_grad():
                return call_model(decode, [returned])
        except Exception as error:  # The user's decode may raise anything.
            fix = "It takes one argument: the model's result for one sample, with its batch axis."
            raise InputError(f"decode raised {cause_and_line(error)}", fix) from None

    return call


def cpu_outputs(model: nn.Module, sample: Tensors) -> object:
    """What a copy of the model returns, even with a hard-coded .cuda(). Step 2 reports that."""
    with Redirect():
        return nested_outputs(model, sample)


def float_outputs(model: nn.Module, *groups: Samples, count: int) -> Iterator[Tensors]:
    for samples in groups:
        for sample in samples.spread(count):
            yield flatten(cpu_outputs(model, sample))


def fit_task(task: Task, model: nn.Module, *groups: Samples) -> Task:
    returned = cpu_outputs(model, groups[0][0])
    task = replace(task, output_names=output_names(returned))
    if isinstance(task, Detection) and not task.decode and set(task.output_names) == TORCHVISION:
        task = replace(task, decode=taking_flat_outputs(dict_rows, model, groups[0]))
    task = task.fitted(float_outputs(model, *groups, count=32))
    if metric := task.own_metric:  # A fault in it should show before the slow steps.
        outputs = float_outputs(model, groups[-1], count=len(groups[-1]))
        metric.of_float(list(map(metric.entry, outputs)), groups[-1].names)
    if isinstance(task, Detection) and task.layout and not task.decode:
        table = flatten(returned)[0]
        if fault := other_columns(table, task.layout, class_count(model)):
            raise ModelFault(fault)
    return task


def class_count(model: nn.Module) -> int | None:
    """The number of classes.

    As a detector states it: by a YOLO head's `nc`, which has `no` beside it, or by `names`.
    """
    stated = [vars(module).get("nc") for module in model.modules() if "no" in vars(module)]
    if counts := [count for count in stated if isinstance(count, int)]:
        return counts[-1]
    names = getattr(model, "names", None)
    return len(names) if names and isinstance(names, list | tuple | Mapping) else None
