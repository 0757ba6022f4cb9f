"""libtorch runs every operator, so the model is saved as it is traced."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ...core.arithmetic import Arithmetic
from ...core.findings import Findings, InputError, ModelFault
from ...core.stamps import Stamp
from ...graph.traced import PROGRAM_FILE, SCRIPT_FILE
from ...save.folder import Manifest
from ...save.manifest import state_ranges
from ...save.offline import with_real_samples
from ...save.onnx.export import ONNX_FILE, OPSET, try_float, write_float
from ...save.parts import Outcome, Parts, command_in
from ...tasks.score import Score
from ..interface import Target
from .cpp import build_and_run, needs_torchvision, write_cpp
from .stripping import save_program, save_script

if TYPE_CHECKING:
    from ...job import Job


class Libtorch(Target):
    title = "CUDA through libtorch"
    arithmetic = Arithmetic(widths=(16, 32), simulation_decides=False)
    rules = None
    runtime = Path(__file__).with_name("runtime.py")
    keys = {"onnx_opset": (), "build_cpp": ()}
    compiled = ("model.*.pt2", "build/run_model")

    def check(self, job: "Job", step: int) -> Findings:
        if step != 2:
            return Findings()
        return as_findings(job.recipe.onnx_opset, partial(try_float, job.front, job.graph.example))

    def write(self, folder: Path, parts: Parts, manifest: Manifest) -> Findings:
        trace = parts.trace
        assert trace
        ranges = dict(trace.ranges)

        def export(opset: int) -> None:
            written = write_float(parts.model, trace, folder / ONNX_FILE, opset, trace.search)
            ranges[ONNX_FILE] = written.ranges

        # First, since it needs the most memory, and saving a trace copies that trace's weights.
        findings = as_findings(parts.recipe.onnx_opset, export)
        if trace.has_torchscript:
            save_script(trace.module, folder / SCRIPT_FILE)
        if program := trace.program:
            save_program(program, parts.tests[0], folder / PROGRAM_FILE)
            # The bytes of these files differ with every save.
            tensors = program.state_dict, program.constants
            manifest["stamp"] = str(Stamp(str(program.graph), tensors))
        write_cpp(folder / "cpp", trace)
        manifest["needs"] += ["torch", "torchvision"] if needs_torchvision(trace) else ["torch"]
        state_ranges(manifest, ranges)
        return findings

    def run(self, folder: Path, parts: Parts, simulated: Score) -> Outcome:
        outcome = Outcome(readme="targets/libtorch/templates/README.md.jinja")
        if parts.recipe.build_cpp:
            with with_real_samples(folder, parts) as samples:
                outcome.findings, outcome.log = build_and_run(folder, samples=samples)
        return outcome

    def tried(self, findings: Findings) -> str:
        codes = {finding.code for finding in findings}
        runs = {
            "the saved files in Python, on a CPU": "reloaded" in codes or "predicted" in codes,
            "the model on a stand-in device": "rehearsed" in codes,
            "the model on a GPU": "ran-on-gpu" in codes,
            "the C++ program on a CPU": "cpp-ran" in codes,
            "the saved files on a GPU, from C++": "cpp-ran-on-gpu" in codes,
        }
        if "cpp-ran-on-gpu" in codes:
            del runs["the C++ program on a CPU"]
        ran = "; ".join(name for name in runs if runs[name]) or "nothing"
        not_run = "; ".join(name for name in runs if not runs[name]) or "nothing"
        return f"The model stays in float32. Has run correctly: {ran}. Has not: {not_run}."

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
