"""libtorch runs every operator, so the model is saved as it is traced."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from ...core.arithmetic import Arithmetic
from ...core.findings import Findings, InputError, ModelFault
from ...core.stamps import Stamp
from ...graph.exporting import quietly
from ...graph.traced import PROGRAM_FILE, SCRIPT_FILE
from ...save.folder import Manifest
from ...save.manifest import state_ranges
from ...save.onnx.export import ONNX_FILE, OPSET, try_float, write_float
from ...save.parts import Outcome, Parts, command_in
from ...tasks.score import Score
from ..interface import Target
from .cpp import build_and_run, write_cpp

if TYPE_CHECKING:
    from ...job import Job


class Libtorch(Target):
    title = "CUDA through libtorch"
    arithmetic = Arithmetic(widths=(16, 32), simulation_decides=False)
    rules = None
    keys = {"onnx_opset": (), "build_cpp": ()}
    compiled = ("model.*.pt2", "build/run_model")

    def check(self, job: "Job", step: int) -> Findings:
        if step != 2:
            return Findings()
        return as_findings(job.recipe.onnx_opset, partial(try_float, job.front, job.graph.example))

    def write(self, folder: Path, parts: Parts, manifest: Manifest) -> Findings:
        trace = parts.trace
        assert trace
        if trace.has_torchscript:
            (folder / SCRIPT_FILE).write_bytes(trace.module.save_to_buffer())
        if program := trace.program:
            with quietly(), (folder / PROGRAM_FILE).open("wb") as file:
                torch.export.save(program, file)
            # The bytes of these files differ with every save.
            tensors = program.state_dict, program.constants
            manifest["stamp"] = str(Stamp(str(program.graph), tensors))
        write_cpp(folder / "cpp", trace)
        ranges = dict(trace.ranges)

        def export(opset: int) -> None:
            written = write_float(parts.model, trace, folder / ONNX_FILE, opset, trace.search)
            ranges[ONNX_FILE] = written.ranges

        findings = as_findings(parts.recipe.onnx_opset, export)
        state_ranges(manifest, ranges)
        return findings

    def run(self, folder: Path, parts: Parts, simulated: Score) -> Outcome:
        outcome = Outcome(readme="targets/libtorch/templates/README.md.jinja")
        if parts.recipe.build_cpp:
            outcome.findings, outcome.log = build_and_run(folder)
        return outcome

    def next_command(self, folder: str, manifest: Manifest) -> str:
        command = "cmake -S cpp -B build && cmake --build build && build/run_model"
        if PROGRAM_FILE in manifest.get("checksums", ()):
            command = f"python cpp/compile_pt2.py && {command}"
        return command_in(folder, command)


def as_findings(opset: int | None, export: Callable[[int], None]) -> Findings:
    """Export to ONNX, and report a failure.

    The trace is this target's main result, so ONNX fails a port only if the recipe asks.
    """
    try:
        export(opset or OPSET)
    except ModelFault as fault:
        if opset:
            return fault.findings
        return Findings(replace(found, severity="warning") for found in fault.findings)
    except InputError as error:
        if opset:
            raise
        return Findings([replace(error.finding, severity="warning")])
    return Findings()
