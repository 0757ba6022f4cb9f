"""The C++ project that runs the TorchScript file: write it for this model, build it and run it."""

import re
import shutil
import sys
import tempfile
from pathlib import Path

import torch

from ...core.findings import Finding, Findings, InputError
from ...core.gpu import has_gpu
from ...core.programs import run_program
from ...core.tensors import dtype_text, shape_text
from ...core.traced import Trace
from ..templates import TEMPLATES

FIXES = {
    "Configuring": "It needs CMake 3.18, a C++ compiler, and the libtorch inside this PyTorch.",
    "Building": "It needs a C++20 compiler that suits this PyTorch.",
    "Running": "Run `portbook explain` on that text. To rule the GPU out, try `run_model cpu`.",
}


def c_string(text: str) -> str:
    return (
        '"'
        + "".join(
            chr(b) if re.fullmatch(rb"[\w .-]", bytes([b])) else f"\\{b:03o}" for b in text.encode()
        )
        + '"'
    )


def cmake_string(text: str) -> str:
    return '"' + re.sub(r'([\\"$;])', r"\\\1", text) + '"'


def write_cpp(folder: Path, trace: Trace) -> None:
    inputs = [
        {
            "variable": f"in{index}_" + re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_"),
            "note": f"{dtype_text(x.dtype)}, such as {shape_text([x.shape])}",
        }
        for index, (name, x) in enumerate(zip(trace.input_names, trace.samples[0], strict=True))
    ]
    # pip keeps libtorch inside the package, and conda beside it in the environment.
    roots = " ".join(
        cmake_string(root.as_posix()) for root in (Path(torch.__file__).parent, Path(sys.prefix))
    )
    folder.mkdir()
    for name in ("main.cpp", "CMakeLists.txt"):
        template = TEMPLATES.get_template(f"libtorch/templates/{name}.jinja")
        source = template.render(
            inputs=inputs, output_names=map(c_string, trace.output_names), roots=roots
        )
        (folder / name).write_text(source, encoding="utf-8")


def build_and_run(folder: str | Path) -> tuple[Findings, str]:
    """Build `folder/cpp` elsewhere and run it, on CUDA if this machine has it.

    Returns the program's output too.
    """
    if not shutil.which("cmake"):
        raise InputError(
            "build_cpp needs CMake, which is not on PATH.", "Install cmake and a C++20 compiler."
        )
    device = "cuda" if has_gpu() else "cpu"
    with tempfile.TemporaryDirectory() as build:
        commands: list[list[str | Path]] = [
            ["cmake", "-S", Path(folder, "cpp"), "-B", build],
            ["cmake", "--build", build],
            [Path(build, "run_model"), device, folder],
        ]
        for doing, command in zip(("Configuring", "Building", "Running"), commands, strict=True):
            done = run_program(command)
            if done.returncode:
                message = f"{doing} the C++ runner failed: {done.stdout.strip()[-600:]}"
                return Findings(
                    [Finding("cpp-failed", "error", message, FIXES[doing])]
                ), done.stdout
    return Findings(
        [Finding("cpp-ran", "note", f"Measured from C++ on {device}: the outputs match.")]
    ), done.stdout
