"""Samples from a folder of images, an .npz or a callable."""

import hashlib
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..core.files import checksum
from ..core.findings import Finding, Findings, InputError, first_line, some
from ..core.keys import Recipe
from ..core.samples import Samples, Shapes
from ..core.standin import Redirect
from ..core.tensors import Tensors, shapes_of
from ..models import demo
from .arguments import arguments_of, in_order, pass_by_name, positional_names
from .code import find_callable, user_code
from .images import find_files, input_shape, open_image, preprocess
from .labels import load_labels

MAX_SAMPLES = 100_000
FEWEST_TO_SPLIT = 8


def load_samples(recipe: Recipe, model: nn.Module) -> tuple[Samples, Samples, Findings]:
    """The calibration samples, the evaluation samples, and what to know about them."""
    findings = Findings()
    source = recipe.calibration or recipe.evaluation
    calibration = open_samples(source, recipe, model) if source else noise(recipe, model)
    if recipe.calibration and recipe.evaluation:
        source, evaluation = recipe.evaluation, open_samples(recipe.evaluation, recipe, model)
        if len(evaluation.input_names) != len(calibration.input_names):
            raise InputError(
                "calibration and evaluation give the model different inputs.", "Make them alike."
            )
    elif len(calibration) >= FEWEST_TO_SPLIT:
        calibration, evaluation = calibration.split(every=4)
        findings.append(
            Finding(
                "held-out",
                "note",
                f"Held out {len(evaluation)} calibration samples for evaluation.",
            )
        )
    else:
        evaluation = calibration
        message = (
            f"With only {len(calibration)} samples, none is held out: the same ones calibrate and"
            " judge."
        )
        findings.append(
            Finding(
                "held-out",
                "note",
                message,
                f"Give evaluation samples, or at least {FEWEST_TO_SPLIT}.",
            )
        )
    if recipe.labels:
        images = find_files(Path(source)) if source and Path(source).is_dir() else {}
        labelled, label = load_labels(recipe, evaluation.names, images)
        if missing := sorted(set(evaluation.names) - set(labelled)):
            message = (
                f"{len(missing)} evaluation samples have no label and are left out:"
                f" {some(missing)}."
            )
            findings.append(Finding("unlabelled-samples", "warning", message, "Add their labels."))
        evaluation = replace(evaluation, names=labelled, labels=label)
    if not source:
        message = "The recipe has no calibration samples, so portbook uses random ones."
        findings.append(
            Finding(
                "noise-samples",
                "note",
                message,
                "That serves checks; quantizing needs real samples.",
            )
        )
    pass_by_name(model, calibration.input_names)
    return calibration, evaluation, findings


def open_samples(source: str, recipe: Recipe, model: nn.Module) -> Samples:
    path = Path(source)
    if source.startswith("demo:") and (seeds := demo.SEEDS.get(source[5:])):
        samples = from_images(
            [str(seed) for seed in seeds], lambda name: demo.picture(int(name)), recipe, model
        )
        return (
            replace(samples, labels=lambda n: demo.label(int(n)))
            if recipe.task == "classification"
            else samples
        )
    if path.is_dir():
        if not (files := find_files(path)):
            raise InputError(
                f"{path} holds no images.",
                "Put JPEG or PNG files there, or name an .npz or FILE.py:callable.",
            )
        samples = from_images(list(files), lambda name: open_image(files[name]), recipe, model)
        return replace(
            samples, digest=lambda: "".join(name + checksum(file) for name, file in files.items())
        )
    if path.is_file() and path.suffix.lower() != ".py":
        return from_npz(path, model)
    return from_callable(source, recipe, model)


def from_images(
    names: list[str], picture: Callable[[str], Any], recipe: Recipe, model: nn.Module
) -> Samples:
    shapes: dict[str, Shapes] = dict.fromkeys(names, ((1, *input_shape(recipe)[1:]),))
    return Samples(
        names, lambda name: (preprocess(picture(name), recipe),), shapes, positional_names(model, 1)
    )


def as_input(value: Any) -> Tensor:
    tensor = (
        value.detach().cpu() if isinstance(value, Tensor) else torch.from_numpy(np.array(value))
    )
    return (tensor.float() if tensor.is_floating_point() else tensor).clone(
        memory_format=torch.contiguous_format
    )


def from_npz(path: Path, model: nn.Module) -> Samples:
    # Unpacked, so that arrays can stay on disk.
    scratch = tempfile.TemporaryDirectory(prefix="portbook-")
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
        fix = "Name a folder of images, or write numeric arrays with numpy.savez(path, image=...)."
        raise InputError(f"{path} is not an .npz of samples ({first_line(error)}).", fix) from None
    if len(set(counts.values())) != 1 or not 0 < max(counts.values()) <= MAX_SAMPLES:
        fix = f"The first axis of every array counts the samples, from 1 to {MAX_SAMPLES:,}."
        raise InputError(f"The arrays in {path} hold these numbers of samples: {counts}.", fix)
    by_position = len(arrays) == 1 or all(name.startswith("arr_") for name in arrays)
    keys = list(arrays) if by_position else in_order(model, list(arrays), str(path))
    shape = dict(zip(arrays, shapes_of(first), strict=True))

    def read(name: str, keep_alive: object = scratch) -> Tensors:
        return tuple(as_input(arrays[key][int(name)][None]) for key in keys)

    names = [str(index) for index in range(max(counts.values()))]
    inputs = (
        keys
        if set(keys) <= set(arguments_of(model)) or not by_position
        else positional_names(model, len(keys))
    )
    shapes = dict.fromkeys(names, tuple(shape[key] for key in keys))
    return Samples(names, read, shapes, inputs, digest=lambda: checksum(path))


def from_callable(source: str, recipe: Recipe, model: nn.Module) -> Samples:
    scratch = tempfile.TemporaryDirectory(prefix="portbook-")  # A generator can be read only once.
    shapes, inputs, digest = {}, list[str](), hashlib.sha256()
    make = find_callable(source, recipe.import_paths)
    with user_code(f"Calling {source}"), Redirect():
        for index, sample in enumerate(each_sample(make())):
            if isinstance(sample, Mapping):
                names = in_order(model, list(sample), source)
                sample = [sample[name] for name in names]
            else:
                sample = sample if isinstance(sample, tuple | list) else [sample]
                names = positional_names(model, len(sample))
            if index == MAX_SAMPLES or names != (inputs or names) or not all(map(is_array, sample)):
                fix = (
                    f"Return at most {MAX_SAMPLES:,} samples, each a tuple with one tensor per"
                    " argument of forward."
                )
                raise InputError(f"Sample {index} of {source} is not usable.", fix)
            inputs, tensors = names, tuple(map(as_input, sample))
            shapes[str(index)] = shapes_of(tensors)
            torch.save(tensors, file := Path(scratch.name, str(index)))
            digest.update(file.read_bytes())
    if not shapes:
        raise InputError(f"{source} returned no samples.", "Return a list of input tuples.")
    return Samples(
        list(shapes),
        lambda name: torch.load(Path(scratch.name, name)),
        shapes,
        inputs,
        digest=digest.hexdigest,
    )


def is_array(value: Any) -> bool:
    return isinstance(value, Tensor | np.ndarray | int | float)


def each_sample(returned: Any) -> Iterator[Any]:
    """A tensor, a dict or a tuple of tensors is one sample; anything else holds several."""
    single = isinstance(returned, Tensor | Mapping) or (
        isinstance(returned, tuple) and all(map(is_array, returned))
    )
    return iter([returned] if single else returned)


def noise(recipe: Recipe, model: nn.Module) -> Samples:
    if not recipe.input_shape:
        raise InputError(
            "The recipe has no samples.",
            "Add calibration: a folder of images, an .npz or FILE.py:callable.",
        )
    generator = torch.Generator().manual_seed(0)
    samples = Samples.of((torch.rand(recipe.input_shape, generator=generator),) for _ in range(2))
    return replace(samples, input_names=positional_names(model, 1))
