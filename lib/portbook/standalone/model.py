"""A saved folder as one callable: prepare the input, run the model, and decode."""

import importlib
import json
import sys
from collections import OrderedDict, namedtuple
from operator import attrgetter
from pathlib import Path
from typing import Any, Callable, Mapping

import numpy as np

from . import Refusal, answers, decoding, inputs, photos
from .answers import DECODED_TASKS
from .importing import folders_for, import_file, importing_from
from .returns import rebuilt

PACKAGE = sys.modules[Refusal.__module__]
# For one file: the upright photo or None, the model's inputs, its outputs by name, and the answer.
Result = namedtuple("Result", "photo inputs outputs answer")


def find_decode(spec: str) -> Callable:
    """The function that FILE.py:callable names."""
    file, _, name = spec.rpartition(":")
    if not Path(file).is_file():
        raise Refusal("{} names no file.".format(spec), "Write --decode FILE.py:callable.")
    sys.path[:0] = folders_for(Path(file).absolute())
    try:
        return attrgetter(name)(import_file(Path(file).absolute()))
    except (ImportError, AttributeError, SyntaxError) as error:
        fix = "Check that name, and Python's version. Put what the file imports on PYTHONPATH."
        raise Refusal("{} cannot be loaded: {}.".format(spec, error), fix) from None


class Model:
    """Call it with a file's path, a Pillow image, or a dict of NumPy arrays, to get the answer.

    `decode` is a function or FILE.py:callable, and takes the place of the folder's decoding.
    `threshold` is the score from which a box counts. `device` matters only to a folder for CUDA.
    """

    def __init__(
        self, folder: Any, decode: Any = None, threshold: Any = None, device: Any = None
    ) -> None:
        folder = Path(str(folder))
        self.manifest = json.loads((folder / "manifest.json").read_text(encoding="utf-8"))
        self.task, self.steps = self.manifest["task"], self.manifest["preprocessing"]
        self.described = dict(self.manifest["decoding"] or {})
        if threshold is not None:
            if self.task != "detection":
                raise Refusal(
                    "The threshold is for boxes, and this model has none.", "Leave it out."
                )
            self.described["confidence"] = threshold
        with importing_from(folder):
            sys.modules["standalone"] = PACKAGE  # So that the runtime raises the same Refusal.
            self.runtime = importlib.import_module("runtime").Runtime(folder, self.manifest, device)
        if not decode and self.described.get("file"):
            decode = str(folder / self.described["file"])
        self.decode = find_decode(decode) if isinstance(decode, str) else decode
        # Then the answer is the model's outputs.
        self.lacks_decode = self.described.get("kind") == "own" and not self.decode

    def __call__(self, source: Any) -> Any:
        return self.result(source).answer

    def prepare(self, photo: Any) -> list:
        """The model's inputs for a photo, exactly as calibration made them."""
        return self.read(photo)[1]

    def read(self, source: Any) -> tuple:
        """The upright photo or None, and the model's inputs."""
        if isinstance(source, np.ndarray):
            source = {"arr_0": source}
        elif isinstance(source, (str, Path)) and str(source).lower().endswith((".npz", ".npy")):
            source = inputs.read_arrays(str(source))
        if isinstance(source, Mapping):
            return None, inputs.in_order(source, self.manifest["inputs"])
        if not self.steps:
            message = "The model's samples were tensors, so this folder cannot prepare a photo."
            raise Refusal(message, "Give an .npz with the inputs that README.md lists.")
        photo = inputs.read_photo(source, self.steps)
        return photo, [photos.prepare(photo, self.manifest["inputs"][0]["shape"], self.steps)]

    def result(self, source: Any) -> Result:
        """For several items, the answer is a list of theirs; but arrays are joined."""
        photo, given = self.read(source)
        runs = [self.runtime(sample) for sample in inputs.samples_in(given, self.manifest)]
        outputs = joined([spec["name"] for spec in self.manifest["outputs"]], runs)
        if self.lacks_decode or not (self.decode or self.task in DECODED_TASKS):
            return Result(photo, given, outputs, outputs)
        found = [answer for run in runs for answer in self.answers(run, photo and photo.size)]
        if self.task not in DECODED_TASKS:
            names = ["answer_{}".format(index) for index in range(len(found[0]))]
            return Result(photo, given, outputs, joined(names, found))
        return Result(photo, given, outputs, found[0] if len(found) == 1 else found)

    def answers(self, outputs: list, photo_size: Any = None) -> list:
        """For each item in one sample's outputs. With the photo's size, they are on the photo."""
        if not self.decode and outputs[0].ndim != len(self.manifest["outputs"][0]["shape"]):
            message = "For this input, the model drops or adds an axis: its output has shape {}."
            raise Refusal(message.format(outputs[0].shape), "Use the sizes that README.md shows.")
        if self.decode:
            found = [self.decoded(outputs)]
        else:
            found = answers.stock_answers(self.task, outputs, self.described)
        view = photo_size and answers.view_of(photo_size, self.manifest)
        names = self.described.get("names", [])
        return [answers.presented(self.task, answer, names, view) for answer in found]

    def decoded(self, outputs: list) -> Any:
        import torch  # As in the port, decode gets what forward returns.

        tensors = (torch.from_numpy(np.array(x)) for x in outputs)
        try:
            with torch.no_grad():
                returned = self.decode(rebuilt(self.manifest["returns"], tensors))
            if self.task in DECODED_TASKS:
                return answers.own_answer(self.task, returned, self.described)
            return decoding.as_arrays(returned)
        except Exception as error:  # The author's decode may raise anything.
            message = "decode gives no answer for {} ({!r}).".format(self.task, error)
            raise Refusal(message, "Check that it is this model's decode.") from error


def joined(names: list, runs: list) -> dict:
    """Each array of several runs, along the batch axis. Those that differ in shape get numbers."""
    arrays = OrderedDict()  # type: dict
    for name, parts in zip(names, zip(*runs)):
        if len(parts) == 1:
            arrays[name] = parts[0]
        elif len({x.shape for x in parts}) > 1:
            arrays.update(("{}.{}".format(name, item), x) for item, x in enumerate(parts))
        else:
            arrays[name] = np.concatenate(parts) if parts[0].shape[:1] == (1,) else np.stack(parts)
    return arrays
