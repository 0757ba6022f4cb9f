"""Put predict.py into a saved folder, run it in a fresh process, and compare with the job."""

import json
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from .. import standalone
from ..core.findings import Finding, Findings
from ..core.running.programs import run_program
from ..core.samples import rows_of
from ..core.tensors import SAME, Tensors, relative_error, run_copy, shapes_of
from ..standalone import answers, decoding, inputs
from .folder import Manifest, read_manifest
from .own_decode import decode_source
from .parts import Parts

PREDICT = "predict.py"


def write_predict(folder: Path, runtime: Path) -> None:
    shutil.copyfile(Path(__file__).with_name(PREDICT), folder / PREDICT)
    shutil.copyfile(runtime, folder / "runtime.py")
    (folder / "standalone").mkdir()
    for file in Path(standalone.__file__).parent.glob("*.py"):
        shutil.copyfile(file, folder / "standalone" / file.name)


def predict_command(manifest: Manifest) -> str:
    described = manifest.get("decoding") or {}
    command = f"python {PREDICT} {'photo.jpg' if manifest.get('preprocessing') else 'inputs.npz'}"
    if described.get("kind") == "own" and not described.get("file") and "cut" not in described:
        command += f" --decode {shlex.quote(described['decode'] or 'FILE.py:callable')}"
    return command


def one_sample(parts: Parts, folder: Path) -> tuple[Tensors, Path]:
    """A real sample, and its file for predict.py: its photo, or an .npz written into this folder.

    For a detector it has many boxes, since any code can find none.
    """
    samples, usual = parts.samples, shapes_of(parts.examples.samples[0])
    samples = (
        samples.only(name for name in samples.names if samples.shapes[name] == usual) or samples
    )
    name = samples.names[0]
    if parts.task.name == "detection":
        few = samples.spread(4)
        found = [parts.task.answers(run_copy(parts.model, sample))[0] for sample in few]
        name = few.names[int(np.argmax([rows[:, 4].square().sum() for rows in found]))]
    sample = samples.read(name)
    if samples.photo:
        return sample, samples.photo(name, folder)
    if parts.port and parts.port.graph.separable:
        sample = next(rows_of(sample))
    np.savez(folder / "sample.npz", *(x.numpy() for x in sample))
    return sample, folder / "sample.npz"


def run_predict(folder: Path, parts: Parts, file: Path, *options: str | Path) -> tuple[int, str]:
    """The exit status, and what it printed. It gets the job's `decode`, if the folder lacks it."""
    source = decode_source(parts)
    if source and not read_manifest(folder)["decoding"].get("file"):
        options += ("--decode", "{}:{}".format(*source))
    paths = [*parts.recipe.import_paths, os.environ.get("PYTHONPATH", "")]
    # The last bits of a result depend on the number of threads.
    env = {"OMP_NUM_THREADS": str(torch.get_num_threads()), "PYTHONIOENCODING": "utf-8"}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    command = [sys.executable, "-P", "-W", "ignore", folder / PREDICT, file, *options]
    done = run_program(command, env=dict(os.environ) | env)
    return done.returncode, done.stdout


def try_predict(folder: Path, parts: Parts, saved: Callable[[Tensors], Tensors]) -> Findings:
    """On a real sample. `saved` computes, in this process, what the saved model must."""
    with tempfile.TemporaryDirectory(prefix="portbook-") as scratch:
        sample, file = one_sample(parts, Path(scratch))
        options = "--json", "--outputs", "--device", "cpu", "--out", scratch
        status, log = run_predict(folder, parts, file, *options)
        if status:
            lines = [line for line in log.splitlines() if not line.startswith("Fix: ")]
            # Only the error's own line. A traceback would put the user's source into the README.
            fault = f"fails in a fresh process: {''.join(lines[-1:])[:400]}"
        else:
            printed = json.loads([line for line in log.splitlines() if line[:2] == '{"'][-1])
            outputs = tuple(map(torch.from_numpy, inputs.read_arrays(printed["outputs"]).values()))
            fault = ""
            if (error := relative_error(saved(sample), outputs)) > SAME:
                fault = f"gives outputs that are {error:.2g} away from the job's."
            elif not is_jobs_answer(printed["answer"], outputs, parts, read_manifest(folder), file):
                fault = "gives another answer than the job."
    if not fault:
        message = f"In a fresh process, {PREDICT} gives the job's answer for a real sample."
        return Findings([Finding("predicted", "note", message)])
    if decode_source(parts):  # It is the user's code, which the saved model does not need.
        fix = "Let decode read only the model's result, by key, position or attribute."
        message = f"With your decode, {PREDICT} {fault}"
        return Findings([Finding("predict-differs", "warning", message, fix)])
    fix = "This is a fault of portbook or of its installation. Please report it."
    return Findings([Finding("predict-differs", "error", f"{PREDICT} {fault}", fix)])


def is_jobs_answer(
    printed: Any, outputs: Tensors, parts: Parts, manifest: Manifest, file: Path
) -> bool:
    """From the same outputs, so that no score near a threshold can fall the other way."""
    task, steps, view = parts.task, manifest["preprocessing"], None
    if not decode_source(parts) and (task.decode or task.name not in answers.DECODED_TASKS):
        return True  # The outputs are the answer.
    if parts.samples.photo:
        view = answers.view_of(inputs.read_photo(str(file), steps).size, manifest)
    expected = task.answers(outputs)
    pairs = zip(expected, printed if len(expected) > 1 else [printed], strict=False)
    return all(is_same(task, *pair, view) for pair in pairs)


def is_same(task: Any, expected: Any, printed: Any, view: Any) -> bool:
    if task.name == "classification":
        return printed[0]["class"] == expected
    if task.name == "text":
        return printed == task.readable(expected)
    if task.name == "detection":
        rows = decoding.best_first(expected[:, :6].numpy(), task.confident)
        boxes = answers.presented(task.name, rows, task.class_names, view)
        return len(boxes) == len(printed) and all(map(has_entries, printed, boxes))
    if task.name == "segmentation":
        with Image.open(printed) as file:
            mask = np.asarray(file)
        expected = answers.presented(task.name, expected.numpy(), (), view)
        return np.array_equal(expected.astype(mask.dtype), mask)
    arrays = inputs.read_arrays(printed).values()
    return relative_error(expected, task.as_answer(tuple(arrays))) <= SAME


def has_entries(printed: dict, expected: dict) -> bool:
    return all(printed[key] == value for key, value in expected.items())
