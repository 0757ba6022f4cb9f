"""A saved bundle, run by its own simulator and host code. Nothing here needs the quantizer."""

from pathlib import Path

import torch

from ....core.findings import InputError, first_line
from ....core.folders import finish_replacing
from ....graph.plan import Pixels
from ....save.folder import MANIFEST, read_manifest
from ....standalone.importing import importing_from
from ..bundle.shipped.reading import read
from ..bundle.shipped.runtime import Chip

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
        with importing_from(self.folder):
            self.simulation = Chip(self.manifest, state)
        self.firstconv = Pixels(*self.simulation.firstconv) if self.simulation.firstconv else None


def not_an_mlu(target: str) -> InputError:
    message = f"measure is for an MLU's board, and the target is {target}."
    return InputError(message, "Leave it out: saving has tried those files already.")
