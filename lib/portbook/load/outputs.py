"""Keep the outputs that the recipe names, and point out those that nothing reads."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from torch import nn

from ..core.findings import Finding, Findings, InputError, some
from ..core.keys import Recipe
from ..core.running.calling import Entries
from ..core.samples import Samples
from ..core.tensors import flatten, items_of, named_tensors, output_names
from ..tasks import Task
from .task import cpu_outputs, fit_task


class Output(NamedTuple):
    path: str  # The keys that lead to it, joined by dots.
    value: object


def keep_outputs(model: nn.Module, names: Sequence[str]) -> None:
    """From now on, this model returns only these. Graphs and traces then drop all the rest."""
    model.register_forward_hook(partial(kept, names))


def kept(names: Sequence[str], model: nn.Module, args: object, returned: object) -> object:
    """A dict stays a dict. Otherwise one output comes alone, and several as a tuple."""
    chosen = {}
    for name in names:
        output = find_output(returned, name)
        if not output or not flatten(output.value):
            message = f"outputs names {name!r}, and the model returns no such tensor."
            raise InputError(message, f"Choose from: {some(output_names(returned), 12)}.")
        chosen[output.path] = output.value
    if isinstance(returned, Mapping):
        return Entries(chosen)
    values = tuple(chosen.values())
    return values if len(values) > 1 else values[0]


def find_output(returned: object, name: str) -> Output | None:
    """By its name in portbook's tables, or by the keys or positions that lead to it."""
    for shown, (path, tensor) in zip(output_names(returned), named_tensors(returned), strict=True):
        if shown == name:
            return Output(path, tensor)
    steps = []
    value = returned if items_of(returned) else [returned]
    for step in name.split("."):
        part = part_called(value, step)
        if not part:
            return None
        steps.append(part.path)
        value = part.value
    return Output(".".join(steps), value)


def part_called(value: object, step: str) -> Output | None:
    """The part with this key; or else at this position, written as `1` or `output_1`."""
    parts = [Output(str(key), item) for key, item in items_of(value)]
    by_key = {part.path: part for part in parts}
    by_position = {str(index): part for index, part in enumerate(parts)}
    return by_key.get(step) or by_position.get(step.removeprefix("output_"))


def spare_outputs(recipe: Recipe, model: nn.Module, samples: Samples, task: Task) -> Findings:
    """Outputs that take no part in the task's answers, such as what training needs for its loss."""
    if recipe.outputs or task.decode or not task.has_answers:
        return Findings()
    outputs = flatten(cpu_outputs(model, samples[0]))
    if len(outputs) == 1:
        return Findings()
    task = fit_task(task, model, samples.spread(4))
    spare = [index for index in range(len(outputs)) if index not in task.reads]
    if task.decode or not spare:
        return Findings()
    spare_names = [task.output_names[index] for index in spare]
    spare_size = sum(outputs[index].numel() for index in spare)
    share = spare_size / max(1, sum(output.numel() for output in outputs))
    message = (
        f"The {task.name} answers do not depend on {some(spare_names)},"
        f" which is {share:.0%} of what the model returns."
    )
    needed = json.dumps([task.output_names[index] for index in task.reads], ensure_ascii=False)
    fix = f"If you do not need that either, write outputs: {needed}"
    return Findings([Finding("spare-outputs", "note", message, fix)])
