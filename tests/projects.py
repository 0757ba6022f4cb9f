"""A user's project on disk, whose model depends on each kind of thing that people edit."""

import json
import runpy
from pathlib import Path

import numpy as np
import torch
from torch import nn

MODEL = """
import json, os
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        import helper
        from elsewhere import SHIFT

        self.activation, self.shift = helper.activation, SHIFT
        with open(os.path.join(os.path.dirname(__file__), "config.json")) as file:
            self.gain = json.load(file)["gain"]
        self.first, self.last = nn.Linear(6, 8), nn.Linear(8, 3)
        self.unused = nn.Dropout()

    def forward(self, x):
        x = self.activation(self.first(x))
        x = x * 1.0  # The line that tests edit.
        return self.last(x + self.shift) * self.gain


def build():
    return Net().eval()
"""
EDITED_LINE = MODEL.splitlines().index("        x = x * 1.0  # The line that tests edit.") + 1


class Project:
    EDITS = ("checkpoint", "helper", "config", "library", "source", "samples")

    def __init__(self, folder: Path):
        self.folder, self.library = folder / "project", folder / "library"
        self.recipe, self.out = self.folder / "recipe.yaml", folder / "out"
        self.folder.mkdir()
        self.library.mkdir()  # A test puts it on sys.path.
        self.recipe.write_text("model: model.py:build\ncheckpoint: w.pth\ncalibration: x.npz\n")
        for kind in self.EDITS:
            self.edit(kind, 0)

    def edit(self, kind, version):
        getattr(self, f"write_{kind}")(version)

    def write_checkpoint(self, version):
        torch.manual_seed(version)
        layers = nn.ModuleDict({"first": nn.Linear(6, 8), "last": nn.Linear(8, 3)})
        torch.save(layers.state_dict(), self.folder / "w.pth")

    def write_helper(self, version):
        (self.folder / "helper.py").write_text(f"def activation(x): return x.relu() - {version}")

    def write_config(self, version):
        (self.folder / "config.json").write_text(json.dumps({"gain": 1.0 + version}))

    def write_library(self, version):
        (self.library / "elsewhere.py").write_text(f"SHIFT = {version / 8}")

    def write_source(self, version):
        self.write_line(f"x = x * {1.0 + version}")

    def write_line(self, line):
        (self.folder / "model.py").write_text(MODEL.replace("x = x * 1.0", line))

    def build_on_gpu(self, on_gpu=True):
        """A line that draws a note in step 1, and changes nothing else."""
        file = self.folder / "model.py"
        source = file.read_text().replace("Net().cuda()", "Net()")
        file.write_text(source.replace("Net()", "Net().cuda()") if on_gpu else source)

    def write_samples(self, version):
        rows = np.random.default_rng(version).normal(size=(32, 6)).astype(np.float32)
        np.savez(self.folder / "x.npz", x=rows)

    def report(self):
        return json.loads((self.out / "report.json").read_text())

    def manifest(self):
        return json.loads((self.out / "offline/manifest.json").read_text())

    def codes(self):
        return [f["code"] for f in self.report()["findings"] if f["severity"] != "note"]


def simulated_bundle(folder):
    """The bundle in the chip's arithmetic, by its own compile.py."""
    script = runpy.run_path(str(folder / "compile.py"))["simulated_model"]
    script.__globals__["build"] = runpy.run_path(str(folder / "model.py"))["build"]
    return script(torch.load(folder / "weights.pth", weights_only=False))
