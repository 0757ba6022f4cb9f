"""The batches of a DataLoader or any other iterable: which parts are inputs, and which labels."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from inspect import Parameter
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from ..core.findings import Finding, InputError, Severity
from ..core.running.copies import deep_copy
from ..core.running.standin import Redirect
from ..core.samples import Samples, batch_size, rows_of, treats_rows_alone
from ..core.tensors import SAME, Tensors, flatten, relative_error
from ..tasks.labels.masks import as_classes, is_black_and_white
from .arguments import (
    LABEL_NAMES,
    arguments_of,
    input_arguments,
    names_of_kind,
    pass_by_name,
    required_arguments,
)
from .code import user_code
from .task import cpu_outputs
from .tensors import Sample, are_alike, as_input, as_sample, each_sample, is_array, stored


class Batch(NamedTuple):
    inputs: object
    extras: list[object]  # What forward cannot take, which may be labels.


class BatchLabels(NamedTuple):
    task: str | None  # The task that they suit; "" for none, and None without labels.
    by_item: Sequence[int | Tensor | None]


@dataclass
class Batches:
    """What an iterable held. It is read once, since it may shuffle or run out."""

    samples: Samples
    source: str
    labels_for: str | None  # The task that its labels suit; "" for none, and None without labels.
    drops_inputs: bool = False

    def samples_for(self, task: str) -> Samples:
        """With their labels, if those suit this task."""
        if self.labels_for in (None, task):
            return self.samples
        return replace(self.samples, labels=None)

    def findings_for(self, task: str) -> list[Finding]:
        if self.labels_for is None:
            return []
        if self.drops_inputs:
            message = f"Batches of {self.source} hold more inputs than forward takes."
            fix = (
                "The extra tensors are ignored. If they are samples too, give them all in one list."
            )
            return [Finding("batch-labels", "warning", message, fix)]
        return [about_labels(self.source, task, used=self.labels_for == task)]


def from_iterable(given: Any, source: str, model: nn.Module, task: str | None) -> Batches:
    """Batches become samples of one item each, and what forward cannot take is their label."""
    if not isinstance(given, Iterable) and not hasattr(given, "__getitem__"):
        message = f"{source} is a {type(given).__name__}, which holds no samples."
        raise InputError(message, "Give a DataLoader, a list of batches, or a path.")
    if isinstance(given, np.ndarray):  # One batch, as a tensor is.
        given = [given]
    tasks: set[str | None] = set()
    are_inputs: list[bool] = []  # By batch: whether what is left out looks like more samples.
    black_and_white: list[bool] = []  # By mask.

    def items() -> Iterator[Sample]:
        splits = None  # The first batch of several items decides it for all.
        for index, returned in enumerate(each_sample(given, source, model)):
            if not index:
                read = reader_for(returned, model, task)
            batch = read(returned)
            sample = as_sample(batch.inputs, index, model, source)
            count = batch_size(sample.inputs)
            if splits is None and count > 1:
                splits = can_split(model, sample)
            rows = list(rows_of(sample.inputs)) if splits and count else [sample.inputs]
            labels = as_labels(batch.extras, len(rows))
            tasks.add(labels.task)
            are_inputs.append(len(batch.extras) > 1 and are_alike([*sample.inputs, *batch.extras]))
            if labels.task == "segmentation":
                masks = map(np.asarray, labels.by_item)
                black_and_white.extend(map(is_black_and_white, masks))
            for row, label in zip(rows, labels.by_item, strict=True):
                yield Sample(sample.names, row, label)

    with user_code(f"Reading {source}"), Redirect():
        samples = stored(items(), source)
    if black_and_white and (mask_of := samples.labels):
        is_binary = all(black_and_white)
        samples = replace(samples, labels=lambda name: as_classes(mask_of(name), is_binary))
    return Batches(samples, source, tasks.pop() if len(tasks) == 1 else "", any(are_inputs))


def is_text(value: object) -> bool:
    return isinstance(value, str | PurePath) or (
        isinstance(value, list | tuple) and bool(value) and all(map(is_text, value))
    )


def reader_for(batch: object, model: nn.Module, task: str | None) -> Callable[[object], Batch]:
    """How to part inputs from labels. Where forward has a place for either, it is tried."""
    labels = [name for name in LABEL_NAMES if is_label(name, batch, model, task)]
    if not task:  # Class numbers are labels, unless an optional argument makes use of them.
        bare = without_labels(batch, model, "classification", labels)
        full = without_labels(batch, model, None, labels)
        if len(bare.extras) > len(full.extras) and is_unread(bare, full, model):
            task = "classification"
    return partial(without_labels, model=model, task=task, labels=labels)


def is_unread(bare: Batch, full: Batch, model: nn.Module) -> bool:
    """Whether the model needs only `bare`: with `full` it fails, gives a loss, or does the same."""
    outputs = None
    with suppress(Exception):  # The model may refuse either call in any way.
        outputs = outputs_for(model, as_sample(bare.inputs, 0, model, ""))
        change = relative_error(outputs, outputs_for(model, as_sample(full.inputs, 0, model, "")))
        return not SAME < change < math.inf
    return outputs is not None


def is_label(name: str, batch: object, model: nn.Module, task: str | None) -> bool:
    """Whether an argument with this name takes labels. A generator's `y` is an input."""
    others = [other for other in LABEL_NAMES if other != name]
    bare, full = (without_labels(batch, model, task, names) for names in (LABEL_NAMES, others))
    left_over = [x for x in bare.extras if not any(x is other for other in full.extras)]
    if not left_over or not is_array(left_over[0]) or is_unread(bare, full, model):
        return True
    given = as_input(left_over[0])
    outputs = outputs_for(model, as_sample(full.inputs, 0, model, ""))
    sizes: list[float] = [x.numel() for x in outputs]
    if given.equal(given.round()):  # Class numbers have the output's shape without its classes.
        sizes += [x.numel() / n for x in outputs for n in (*x.shape[1:2], *x.shape[-1:]) if n]
    if given.numel() not in sizes:
        return False
    if as_labels([given], len(given) if given.dim() else 1).task == (task or "classification"):
        return True
    message = f"{name} changes the output and has a label's size, so it may be an input or a label."
    fix = f"If it is a label, set forward_args={{{name!r}: None}}. If not, remove its default."
    raise InputError(message, fix)


def outputs_for(model: nn.Module, sample: Sample) -> Tensors:
    return tuple(flatten(cpu_outputs(taking(model, sample.names), sample.inputs)))


def taking(model: nn.Module, input_names: list[str]) -> nn.Module:
    model = deep_copy(model, lazily=True)
    pass_by_name(model, input_names)
    return model


def has_class_labels(batches: Batches, model: nn.Module) -> bool:
    """Whether each item has a class number, for which the model's first output has a score."""
    samples = batches.samples
    if batches.labels_for != "classification" or not samples.labels:
        return False
    with suppress(Exception):  # Step 1 explains why the model fails.
        first = outputs_for(model, Sample(samples.input_names, samples[0]))[0]
        labels = set(map(samples.labels, samples.names))
        return first.squeeze().dim() <= 1 and labels <= set(range(max(first.numel(), 2)))
    return False


def without_labels(
    batch: object, model: nn.Module, task: str | None, labels: Collection[str]
) -> Batch:
    taken, required = arguments_of(model), required_arguments(model)
    if isinstance(batch, Mapping):
        keys = [key for key in labels if key in batch and key not in required]
        has_place = "mask" in taken or names_of_kind(model, Parameter.VAR_KEYWORD)
        is_mask_a_label = not has_place or (task == "segmentation" and "mask" not in required)
        if "mask" in batch and is_mask_a_label:
            keys.append("mask")
        unread = [key for key in batch if is_text(batch[key]) and key not in taken]  # As a path.
        inputs = {key: value for key, value in batch.items() if key not in keys + unread}
        extras = [batch[key] for key in keys]
        if len(inputs) == 1 and not inputs.keys() & set(taken):  # A lone input may have any key.
            return Batch(list(inputs.values()), extras)
        return Batch(inputs, extras)
    if not isinstance(batch, tuple | list):
        return Batch(batch, extras=[])
    count = len(input_arguments(model, labels) or batch)
    parts = [part for place, part in enumerate(batch) if place < len(required) or not is_text(part)]
    last = len(parts) - 1
    # An optional argument does not take the task's labels. Lengths only look like classes.
    if max(len(required), 1) <= last < count and "len" not in "".join(taken[last : last + 1]):
        items = len(parts[0]) if isinstance(parts[0], Tensor | np.ndarray) and parts[0].ndim else 0
        count = last if as_labels(parts[last:], items).task == task else count
    return Batch(parts[:count], extras=parts[count:])


def can_split(model: nn.Module, sample: Sample) -> bool:
    rows = list(rows_of(sample.inputs))[:2]
    return treats_rows_alone(taking(model, sample.names), rows, or_constant=True)


def as_labels(extras: list[object], count: int) -> BatchLabels:
    """A class number or a mask for each of `count` items, and the task that has such labels."""
    if not extras:
        return BatchLabels(None, [None] * count)
    if len(extras) == 1 and is_array(extras[0]):
        given = as_input(extras[0])
        labels = given.long()
        is_whole = bool((labels == given).all())
        if is_whole and labels.numel() == count:
            return BatchLabels("classification", labels.flatten().tolist())
        if is_whole and labels.dim() > 2 and len(labels) == labels.shape[:-2].numel() == count:
            return BatchLabels("segmentation", list(labels.flatten(0, -3)))
    return BatchLabels("", [None] * count)


def about_labels(source: str, task: str, used: bool) -> Finding:
    message = f"The batches of {source} hold more than forward takes."
    if used:
        message += f" The rest is taken as their labels for {task}."
        return Finding("batch-labels", "note", message, "If they are not, set another task.")
    fix = (
        "To use the extra values as labels, set task='classification' (one class number per item)"
        " or task='segmentation' (one mask of class numbers per item)."
    )
    severity: Severity = "note" if task in ("tensor", "embedding", "image") else "warning"
    return Finding("batch-labels", severity, f"{message} The rest is left out.", fix)
