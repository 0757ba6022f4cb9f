"""A saved bundle, run by its own simulator and host code. Nothing here needs the quantizer."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import torch

from ....core.findings import InputError, first_line
from ....core.folders import finish_replacing
from ....core.tensors import Tensors, flatten
from ....graph.plan import Pixels
from ....save.folder import MANIFEST, read_manifest
from ..bundle.shipped.reading import read

SAVE_AGAIN = "Save the port again. Your edits and compiled files are not lost by that."


class SavedBundle:
    def __init__(self, folder: Path) -> None:
        finish_replacing(folder)
        self.folder = folder
        self.manifest = read_manifest(folder)
        self.chip = self.manifest.get("chip", {})
        if not self.manifest:
            message = f"{folder} has no readable {MANIFEST}, so it holds no saved port."
            raise InputError(message, "Save a port that passes first.")
        if not self.chip:
            raise not_an_mlu(self.manifest["target"])
        if "stamp" not in self.chip:
            message = f"The bundle in {folder} is too old: it has no `run_model run`."
            raise InputError(message, SAVE_AGAIN)
        try:
            self.load()
        except Exception as error:  # The user may have edited or damaged these files in any way.
            message = f"The bundle in {folder} cannot be loaded: {first_line(error)}"
            raise InputError(message, SAVE_AGAIN) from None

    def load(self) -> None:
        state = read(str(self.folder.absolute() / "weights.pth"))
        self.float_samples = torch.load(self.folder / "samples.pt", weights_only=True)
        means = [key for key in state if key.endswith(".input_mean")]
        self.firstconv = None
        if self.chip["firstconv"]:
            self.firstconv = Pixels(state[means[0]], state[means[0].removesuffix("mean") + "std"])
        with importing_from(self.folder):
            self.simulator = importlib.import_module("checks").simulated_model(state)
            has_host = self.manifest["host_code"]
            self.host = importlib.import_module("host").build() if has_host else None

    @torch.no_grad()
    def simulate(self, inputs: Tensors) -> Tensors:
        """The chip's outputs for one batch."""
        if self.firstconv:
            inputs = (self.firstconv.of(inputs[0]),)
        elif self.chip["half_input"]:
            inputs = tuple(x.half().float() if x.is_floating_point() else x for x in inputs)
        return flatten(self.simulator(*inputs))

    @torch.no_grad()
    def finish(self, from_chip: Tensors, inputs: Tensors) -> Tensors:
        """The model's outputs, from the chip's."""
        return flatten(self.host(*from_chip, *inputs)) if self.host else from_chip


def not_an_mlu(target: str) -> InputError:
    message = f"measure is for an MLU's board, and the target is {target}."
    return InputError(message, "Leave it out: saving has tried those files already.")


@contextmanager
def importing_from(folder: Path) -> Iterator[None]:
    """A bundle's files import one another by plain names, which the user's modules may have too."""
    names = [file.stem for file in folder.glob("*.py")]
    others = {name: sys.modules.pop(name) for name in names if name in sys.modules}
    path = [str(folder.absolute()), *sys.path]
    try:
        with mock.patch.multiple(sys, path=path, dont_write_bytecode=True):
            importlib.invalidate_caches()
            yield
    finally:
        for name in names:
            sys.modules.pop(name, None)
        sys.modules.update(others)
