"""Samples from a folder of images, an .npz or a callable."""

import tempfile
import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import nn

from ..core.findings import Finding, Findings, InputError, first_line, some
from ..core.keys import Recipe
from ..core.samples import Samples, Shapes
from ..core.tensors import Tensors, shapes_of
from ..core.text import noting_code_pages
from ..models import demo
from ..preprocessing.images import check_depth, find_files, input_shape, open_image, preprocess
from ..tasks import Task, task_of
from ..tasks.labels.masks import masks_among
from .arguments import (
    arguments_filled,
    arguments_of,
    in_order,
    pass_by_name,
    positional_names,
)
from .batches import Batches
from .task import class_names
from .tensors import MAX_SAMPLES, as_input, from_callable

FEWEST_TO_SPLIT = 8
MOST_RESCORED = 96  # Calibration samples. Only a clear miss counts there, and this many show one.
UNPACKED = "portbook-unpacked-"  # How the temporary folder of an .npz begins.


class SampleSets(NamedTuple):
    """A job's samples, and what there is to know about them."""

    calibration: Samples
    evaluation: Samples
    findings: Findings


def load_samples(
    recipe: Recipe, model: nn.Module, given: Mapping[str, Batches] | None = None
) -> SampleSets:
    """Open the recipe's samples and labels. From a single set, some are held out to evaluate.

    Args:
        recipe: It names the samples, the labels and how images are prepared.
        model: The arguments of its forward give the inputs their names and their order.
        given: Samples that take the place of the recipe's `calibration` or `evaluation`.

    Returns:
        The `calibration` samples, the `evaluation` samples, and `findings` about them.
    """
    findings = Findings()
    groups = []
    source = None  # The path of the last group, from which the evaluation samples come.
    for key in ("calibration", "evaluation"):
        if given and key in given:
            groups.append(given[key].samples_for(recipe.task))
            findings += given[key].findings_for(recipe.task)
            source = None
        elif getattr(recipe, key):
            source = getattr(recipe, key)
            groups.append(open_samples(source, recipe, model))
    groups = groups or [noise(recipe, model)]
    depths = groups[0].depths | groups[-1].depths
    is_bgr, normalised = recipe.channel_order == "bgr", (recipe.mean, recipe.std)
    groups = [replace(x, is_bgr=is_bgr, normalised=normalised, depths=depths) for x in groups]
    calibration, evaluation = groups[0], groups[-1]
    if len(groups) == 1:
        calibration, evaluation, notes = hold_out(calibration)
        findings += notes
    if len(evaluation.input_names) != len(calibration.input_names):
        message = "calibration and evaluation give the model different inputs."
        raise InputError(message, "Make them alike.")
    with noting_code_pages() as code_pages:
        task = replace(task_of(recipe), class_names=class_names(recipe, model))
        if recipe.labels:
            evaluation, found = with_labels(evaluation, source, task, recipe)
            findings += found
        if len(groups) == 1 and len(groups[0]) >= FEWEST_TO_SPLIT:
            rest = calibration.spread(MOST_RESCORED)
            with suppress(InputError):  # The labels need cover only the evaluation samples.
                rest = with_labels(rest, source, task, recipe)[0] if recipe.labels else rest
                evaluation = replace(evaluation, held_out_from=rest)
    findings += code_pages
    if calibration.is_noise:
        message = "The recipe has no calibration samples, so portbook uses random ones."
        fix = "That serves checks. Saving an integer port needs real samples."
        findings.append(Finding("noise-samples", "note", message, fix))
    pass_by_name(model, calibration.input_names)
    return SampleSets(calibration, evaluation, findings)


def with_labels(
    samples: Samples, source: str | None, task: Task, recipe: Recipe
) -> tuple[Samples, Findings]:
    """Only those samples that have a label. `source` is the path that they come from."""
    images = find_files(Path(source)) if source and Path(source).is_dir() else {}
    labels = task.read_labels(recipe, samples.names, images)
    findings = Findings(labels.findings)
    if missing := sorted(set(samples.names) - set(labels.names)):
        message = (
            f"{len(missing)} evaluation samples have no label and are left out: {some(missing)}."
        )
        fix = "Add their labels. For a detector, an empty file means no objects."
        findings.append(Finding("unlabelled-samples", "warning", message, fix))
    return replace(samples, names=labels.names, labels=labels.read), findings


def hold_out(samples: Samples) -> SampleSets:
    """Calibration and evaluation samples from one set, and a note that says how."""
    if len(samples) < FEWEST_TO_SPLIT:
        message = (
            f"With only {len(samples)} samples, none is held out: the same ones calibrate and"
            " judge."
        )
        fix = f"Give evaluation samples, or at least {FEWEST_TO_SPLIT} calibration samples."
        return SampleSets(samples, samples, Findings([Finding("held-out", "note", message, fix)]))
    calibration, evaluation = samples.split(every=4)
    message = f"Held out {len(evaluation)} calibration samples for evaluation."
    return SampleSets(calibration, evaluation, Findings([Finding("held-out", "note", message)]))


def open_samples(source: str, recipe: Recipe, model: nn.Module) -> Samples:
    path = Path(source)
    if source.startswith("demo:") and (seeds := demo.SEEDS.get(source.removeprefix("demo:"))):
        names = [str(seed) for seed in seeds]
        samples = from_images(names, lambda name: demo.picture(int(name)), recipe, model)
        samples = replace(samples, photo=demo.write_picture, depths=frozenset(["8 bits"]))
        if recipe.task == "classification":
            return replace(samples, labels=lambda name: demo.label(int(name)))
        return samples
    if path.is_dir():
        if not (files := find_files(path)):
            fix = "Put JPEG or PNG files there, or give an .npz or FILE.py:callable."
            raise InputError(f"{path} holds no images.", fix)
        for name in masks_among(files, recipe.task):
            del files[name]
        depths = frozenset(check_depth(files.values(), recipe))
        samples = from_images(list(files), lambda name: open_image(files[name]), recipe, model)
        return replace(samples, photo=lambda name, _: files[name], depths=depths)
    if path.is_file() and path.suffix.lower() != ".py":
        return from_npz(path, model)
    return from_callable(source, recipe, model)


def from_images(
    names: list[str], picture: Callable[[str], Image.Image], recipe: Recipe, model: nn.Module
) -> Samples:
    def read(name: str) -> Tensors:
        return (preprocess(picture(name), recipe),)

    shape = (1, *input_shape(recipe)[1:])
    shapes: dict[str, Shapes] = dict.fromkeys(names, (shape,))
    return Samples(names, read, shapes, input_names=positional_names(model, 1))


def from_npz(path: Path, model: nn.Module) -> Samples:
    # Unpacked, so that arrays can stay on disk.
    scratch = tempfile.TemporaryDirectory(prefix=UNPACKED, ignore_cleanup_errors=True)
    try:
        files = {path.stem: str(path)}
        if path.suffix.lower() != ".npy":
            with zipfile.ZipFile(path) as archive:
                files = {
                    name.removesuffix(".npy"): archive.extract(name, scratch.name)
                    for name in archive.namelist()
                }
        arrays = {
            name: np.load(file, mmap_mode="r", allow_pickle=False) for name, file in files.items()
        }
        counts = {name: len(array) for name, array in arrays.items()}
        first = tuple(as_input(array[:1]) for array in arrays.values())
    except (zipfile.BadZipFile, ValueError, TypeError, EOFError) as error:
        fix = "Give a folder of images, or write numeric arrays with numpy.savez(path, image=...)."
        raise InputError(f"{path} is not an .npz of samples ({first_line(error)}).", fix) from None
    if len(set(counts.values())) != 1 or not 0 < max(counts.values()) <= MAX_SAMPLES:
        fix = f"The first axis of every array counts the samples, from 1 to {MAX_SAMPLES:,}."
        raise InputError(f"The arrays in {path} hold these numbers of samples: {counts}.", fix)
    by_position = len(arrays) == 1 or all(name.startswith("arr_") for name in arrays)
    keys = list(arrays) if by_position else in_order(model, list(arrays), str(path))
    shape = dict(zip(arrays, shapes_of(first), strict=True))

    # The folder is deleted when nothing refers to it any more, so `read` holds on to it.
    def read(name: str, keep_alive: object = scratch) -> Tensors:
        return tuple(as_input(arrays[key][int(name)][None]) for key in keys)

    names = [str(index) for index in range(max(counts.values()))]
    inputs = keys
    if by_position and not set(arguments_filled(keys)) <= set(arguments_of(model)):
        inputs = positional_names(model, len(keys))
    shapes = dict.fromkeys(names, tuple(shape[key] for key in keys))
    return Samples(names, read, shapes, inputs)


def noise(recipe: Recipe, model: nn.Module) -> Samples:
    if not recipe.input_shape:
        fix = "Add calibration: a folder of images, an .npz or FILE.py:callable."
        raise InputError("The recipe has no samples.", fix)
    generator = torch.Generator().manual_seed(0)
    samples = Samples.of((torch.rand(recipe.input_shape, generator=generator),) for _ in range(2))
    return replace(samples, input_names=positional_names(model, 1), is_noise=True)
