"""The TEST DOUBLE's chip: a bundle's simulated model, on the bytes that double.cpp pipes to it."""

import json
import os
import runpy
import subprocess
import threading
from unittest import mock

import numpy as np
import torch

from portbook.targets.cambricon.bundle.shipped import checks

CHIPS = {"MLU270": 5, "MLU220": 6}
TYPES = {
    "float16": 0x12,
    "float32": 0x13,
    "int32": 0x23,
    "uint8": 0x31,
    "bool": 0x61,
}


def to_board(x):
    x = x.reshape(list(x.shape) + [1] * (4 - x.dim()))
    return x.movedim(1, -1).contiguous().numpy()


def simulated_model(folder):
    with mock.patch.object(checks, "build", runpy.run_path(str(folder / "model.py"))["build"]):
        return checks.simulated_model(torch.load(folder / "weights.pth", weights_only=False))


class Chip:
    """Knows the bundle's weights and samples, as the SDK would, and nothing of board/."""

    def __init__(self, folder, float_type=None, pixel_bytes=4):
        """The last two stand for a compiler that decides otherwise than the manifest expects."""
        self.settings = json.loads((folder / "manifest.json").read_bytes())["chip"]
        self.model = simulated_model(folder)
        self.float_type = float_type or (torch.half if self.settings["half_input"] else torch.float)
        sample = torch.load(folder / "samples.pth", weights_only=False)[0]
        inputs = sample["pixels" if self.settings["firstconv"] else "inputs"]
        batch = [torch.cat([x] * self.settings["copies"]) for x in inputs]
        self.shapes = [x.shape for x in batch]
        self.inputs = [to_board(self.typed(x)) for x in batch]  # The last that it was given.
        if self.settings["firstconv"]:
            self.inputs = [
                np.pad(self.inputs[0], [(0, 0)] * 3 + [(0, pixel_bytes - batch[0].shape[1])])
            ]
        self.outputs = self.compute(self.inputs)

    def typed(self, x):
        """CNML has no int64."""
        if x.is_floating_point():
            return x.to(self.float_type)
        return x.int() if x.dtype == torch.int64 else x

    def simulate(self, inputs):
        """From tensors in PyTorch's layout to others, rounded to the chip's type at both ends."""
        inputs = [self.typed(x).float() if x.is_floating_point() else x.long() for x in inputs]
        with torch.no_grad():
            outputs = self.model(*inputs)
        return [self.typed(x) for x in ([outputs] if torch.is_tensor(outputs) else outputs)]

    def compute(self, arrays):
        inputs = [torch.from_numpy(array.copy()).movedim(-1, 1) for array in arrays]
        if self.settings["firstconv"]:
            inputs = [inputs[0][:, : self.shapes[0][1]].float()]
        inputs = [x.reshape(shape).contiguous() for x, shape in zip(inputs, self.shapes)]
        return list(map(to_board, self.simulate(inputs)))

    def model_file(self, chip=None, cores=None, functions=1, inputs=None, outputs=None, padding=0):
        """What stands for model.cambricon. The arguments make it another model's."""
        chip, cores = chip or self.settings["core_version"], cores or self.settings["core_number"]
        lines = [f"test double {CHIPS[chip]} {cores} {functions}"]
        for arrays in (inputs or self.inputs, outputs or self.outputs):
            lines.append(str(len(arrays)))
            for x in arrays:
                numbers = [TYPES[x.dtype.name], x.nbytes + padding, x.ndim, *x.shape]
                lines.append(" ".join(map(str, numbers)))
        return "\n".join(lines)

    def serve(self, requests, replies, spoil):
        with open(requests, "rb") as requests, open(replies, "wb") as replies:
            while requests.peek(1):
                given = [
                    np.frombuffer(requests.read(x.nbytes), x.dtype).reshape(x.shape)
                    for x in self.inputs
                ]
                if not all(map(np.array_equal, given, self.inputs)):
                    self.inputs, self.outputs = given, self.compute(given)
                for x in self.outputs:
                    replies.write(spoil(x).astype(x.dtype).tobytes())
                replies.flush()

    def run(self, command, cwd, card=None, fail="", spoil=lambda x: x, env=None):
        """Run a program that is linked with the double. `spoil` changes each output."""
        (requests, to_chip), (from_chip, replies) = os.pipe(), os.pipe()
        settings = {
            "DOUBLE_CARD": card or f"1 {CHIPS[self.settings['core_version']]} 4",
            "DOUBLE_FAIL": fail,
            "DOUBLE_PIPES": f"{to_chip} {from_chip}",
        }
        server = threading.Thread(target=self.serve, args=(requests, replies, spoil))
        server.start()
        try:
            return subprocess.run(
                list(map(str, command)),
                cwd=cwd,
                env={**os.environ, **settings, **(env or {})},
                pass_fds=(to_chip, from_chip),
                capture_output=True,
                encoding="utf-8",
                timeout=300,
            )
        finally:
            os.close(to_chip)
            os.close(from_chip)
            server.join()
