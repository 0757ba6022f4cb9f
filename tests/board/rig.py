"""Builds offline/board against the test double of CNRT in tests/doubles, never against the SDK."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from portbook import Job, port
from portbook.targets.cambricon.board.write import PROJECT
from tests.doubles.cnrt.chip import Chip
from tests.helpers import ROOT, with_samples, write_offline, yolov5n_keys

DOUBLE = ROOT / "tests/doubles/cnrt"
STRICT = ["-std=c++11", "-pedantic", "-Wall", "-Wextra", "-Werror"]
ARM_COMPILER = "aarch64-linux-gnu-g++"
QEMU = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
SANITIZED = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def call(*command, cwd=None, env=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def neuware_double(home, compiler="g++", flags=()):
    """A folder that NEUWARE_HOME can name."""
    (home / "include").mkdir(parents=True)
    (home / "lib64").mkdir()
    (home / "include/cnrt.h").write_bytes((DOUBLE / "cnrt.h").read_bytes())
    library = home / "lib64/libcnrt.so"
    call(compiler, *STRICT, *flags, "-shared", "-fPIC", DOUBLE / "double.cpp", "-o", library)
    return home


class SanitizedBuilds:
    """All programs share their ordinary sources, so those are compiled only once."""

    def __init__(self, folder):
        self.flags = [*STRICT, *SANITIZED, f"-I{PROJECT / 'src'}", f"-I{DOUBLE}"]
        self.objects = {}
        groups = {"src": PROJECT / "src", "app": PROJECT / "app", "double": DOUBLE}
        for name, sources in groups.items():
            joined = folder / f"{name}.cpp"  # The standard headers are then read once.
            joined.write_text("".join(f'#include "{source}"\n' for source in sources.glob("*.cpp")))
            self.objects[name] = joined.with_suffix(".o")
            call("g++", *self.flags, "-c", joined, "-o", self.objects[name])

    def link(self, program, *sources, groups=("src", "app", "double")):
        program.parent.mkdir(exist_ok=True)
        for config in [path for path in sources if Path(path).name == "model_config.cpp"]:
            sources += (config.with_name("own_decode.cpp"),)
        call("g++", *self.flags, *sources, *(self.objects[name] for name in groups), "-o", program)
        return program


class ArmBuilds:
    """One bundle's project, cross-compiled as its README says. Other programs reuse its parts."""

    def __init__(self, folder, bundle):
        self.home, self.build = neuware_double(folder / "neuware", ARM_COMPILER), folder / "build"
        options = "-DCMAKE_TOOLCHAIN_FILE=aarch64.cmake", f"-DNEUWARE_HOME={self.home}"
        quicker = "-DCMAKE_UNITY_BUILD=ON"
        self.build.mkdir()
        call("cmake", *options, quicker, bundle / "board", cwd=self.build)
        assert "warning" not in call("cmake", "--build", self.build)
        self.command = [*QEMU, self.build / "run_model"]

    def link(self, program, source):
        folders = f"-I{PROJECT / 'src'}", f"-L{self.build}"
        libraries = "-lboard", self.home / "lib64/libcnrt.so"
        call(ARM_COMPILER, *STRICT, "-O3", *folders, source, *libraries, "-o", program)
        return [*QEMU, program]


@dataclass
class Board:
    """A saved bundle on the double's chip."""

    folder: Path
    chip: Chip
    command: list

    def run(self, *arguments, status=0, **mood):
        done = self.chip.run([*self.command, *arguments], self.folder.parent, **mood)
        assert done.returncode == status, done.stdout + done.stderr
        # Anything else is a sanitizer's report, or the double's.
        assert re.fullmatch(r"run_model: \[.*\n  Fix: .*\n" if status else "", done.stderr), (
            done.stderr
        )
        return done.stderr if status else done.stdout


def saved(job, folder):
    """The bundle, and what stands for its offline model."""
    write_offline(job, folder)
    return on_double(folder)


def on_double(folder, **otherwise):
    chip = Chip(folder, **otherwise)
    (folder / "model.cambricon").write_text(chip.model_file())
    return Board(folder, chip, [folder / "board/build/run_model"])


def by_the_double(offline, inputs, outputs, spoil=lambda number, x: x):
    """What `run_model run` does, without the seconds that building it takes."""
    chip = Chip(offline)
    outputs.mkdir(exist_ok=True)
    for number in range(len(list(inputs.glob("*.0.bin")))):
        arrays = [
            np.fromfile(inputs / f"{number}.{index}.bin", x.dtype).reshape(x.shape)
            for index, x in enumerate(chip.inputs)
        ]
        for index, x in enumerate(chip.compute(arrays)):
            spoil(number, x).astype(x.dtype).tofile(outputs / f"{number}.{index}.bin")
    shutil.copy(inputs / "stamp", outputs)
    return outputs


def write_photos(folder, sizes, seed=0):
    """Blotches of colour, which survive shrinking."""
    folder.mkdir(exist_ok=True)
    generator, paths = np.random.default_rng(seed), []
    for number, size in enumerate(sizes):
        blotches = Image.fromarray(generator.integers(0, 256, (3, 6, 3), dtype=np.uint8))
        paths.append(folder / f"{number}.ppm")
        blotches.resize(size, Image.Resampling.BICUBIC).save(paths[-1])
    return paths


def photo_job(model, folder, shape, **keys):
    write_photos(folder, [(40, 30)] * 8, seed=1)
    keys = {"input_shape": [1, *shape], "optimize": False} | keys
    return port(model.eval(), folder, folder, **keys)


def yolov5n_job(data, **keys):
    job = Job.from_recipe(yolov5n_keys(data) | {"optimize": False} | keys)
    photos = job.groups[0].spread(2)
    return with_samples(job, photos, photos)


def boxes_in(printed):
    """For each photo, rows of x1, y1, x2, y2, score and class."""
    found = []
    for part in re.split(r"(?m)^\S.*\n", printed)[1:]:
        rows = re.findall(
            r"(?m)^  (\S+)  x1 +(\S+)  y1 +(\S+)  x2 +(\S+)  y2 +(\S+)  class (\d+)", part
        )
        rows = torch.tensor([list(map(float, row)) for row in rows]).reshape(-1, 6)
        found.append(rows[:, [1, 2, 3, 4, 0, 5]])
    return found
