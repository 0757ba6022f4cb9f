"""Runs this bundle on the CPU, with the chip's rounding, for predict.py. For Python 3.5 and later.

With a card, `to_board` and `from_board` stand on either side of CNRT's call:

    model = predict.load()
    inputs = model.prepare(photo)
    outputs = ...  # What CNRT returns for model.runtime.to_board(inputs), in order.
    answer = model.answers(model.runtime.from_board(outputs, inputs), photo.size)[0]
"""

import importlib
from typing import Any, Sequence

import numpy as np
import torch


class Chip:
    """The chip's simulation and the host's tail, on tensors. It imports its bundle's files."""

    def __init__(self, manifest: dict, state: dict) -> None:
        self.manifest, self.checks = manifest, importlib.import_module("checks")
        self.simulator = self.checks.simulated_model(state)
        self.host = importlib.import_module("host").build() if manifest["host_code"] else None
        self.firstconv = None  # Its mean and deviation.
        for key in state:
            if key.endswith(".input_mean"):
                self.firstconv = state[key], state[key[: -len("mean")] + "std"]

    def as_fed(self, inputs: Sequence) -> list:
        """With firstconv, raw pixels. With half_input, rounded to that."""
        if self.firstconv:
            mean, deviation = self.firstconv
            return [(inputs[0] * deviation + mean).round().clamp(0, 255)]
        half = self.manifest["chip"]["half_input"]
        return [x.half().float() if half and x.is_floating_point() else x for x in inputs]

    def simulate(self, inputs: Sequence) -> tuple:
        """The chip's outputs for one batch."""
        with torch.no_grad():
            return tuple(self.checks.as_list(self.simulator(*self.as_fed(inputs))))

    def finish(self, from_chip: Sequence, inputs: Sequence) -> tuple:
        """The model's outputs, from the chip's."""
        if not self.host:
            return tuple(from_chip)
        with torch.no_grad():
            return tuple(self.checks.as_list(self.host(*from_chip, *inputs)))


class Runtime(Chip):
    """The same on NumPy arrays."""

    title = "Simulated: this rounds on the CPU as the chip does. It uses no card."

    def __init__(self, folder: Any, manifest: dict, device: Any = None) -> None:
        super().__init__(manifest, importlib.import_module("reading").read("weights.pth"))
        self.refusal = importlib.import_module("standalone").Refusal

    def __call__(self, inputs: list) -> list:
        shapes = [list(x.shape) for x in inputs]
        compiled = [spec["shape"] for spec in self.manifest["chip_inputs"]]
        if shapes != compiled:
            message = "The inputs have the shapes {}, and the chip takes only {}."
            raise self.refusal(message.format(shapes, compiled), "Resize or pad them.")
        tensors = [torch.tensor(x) for x in inputs]
        try:
            return [x.numpy() for x in self.finish(self.simulate(tensors), tensors)]
        except (IndexError, RuntimeError) as error:
            message = "The model refuses these inputs: {}".format(error)
            raise self.refusal(message, "Prepare them as the model's samples were.") from None

    def to_board(self, inputs: list) -> list:
        """The model's inputs as the chip takes them: NHWC, and in its types."""
        arrays = []
        for x, spec in zip(
            self.as_fed(list(map(torch.tensor, inputs))), self.manifest["chip_inputs"]
        ):
            x = np.moveaxis(x.numpy(), 1, -1) if x.dim() > 1 else x.numpy()
            if self.firstconv:  # It takes four bytes for each pixel.
                x = np.pad(x, [(0, 0)] * 3 + [(0, 4 - x.shape[3])], "constant")
            arrays.append(x.astype(spec["dtype"], order="C"))
        return arrays

    def from_board(self, outputs: list, inputs: list) -> list:
        """The model's outputs, from the chip's NHWC outputs for one sample."""
        from_chip = []
        for values, spec in zip(outputs, self.manifest["chip_outputs"]):
            shape = spec["shape"]
            x = np.asarray(values).reshape(shape[:1] + shape[2:] + shape[1:2])
            x = np.moveaxis(x, -1, 1) if x.ndim > 1 else x
            kind = np.float32 if x.dtype.kind == "f" else np.int64
            from_chip.append(torch.from_numpy(x.astype(kind, order="C")))
        return [x.numpy() for x in self.finish(from_chip, list(map(torch.tensor, inputs)))]
