"""libtorch: the float trace, with a C++ project that runs it."""

from dataclasses import replace
from pathlib import Path

from ...core.findings import Findings, ModelFault
from ...core.samples import Samples
from ...core.score import Score
from ..onnx.export import write_float
from ..runtime import Outcome, Parts, Runtime, Written
from .cpp import build_and_run, write_cpp


class Libtorch(Runtime):
    def write(self, folder: Path, parts: Parts) -> Written:
        write_cpp(folder / "cpp", parts.trace)
        try:
            write_float(parts.model, parts.trace, folder / "model.onnx")
        except ModelFault as fault:  # The trace is this runtime's main result, and is sound.
            return Written(Findings(replace(found, severity="warning") for found in fault.findings))
        return Written()

    def run(self, folder: Path, parts: Parts, evaluation: Samples, simulated: Score) -> Outcome:
        if not parts.recipe.build_cpp:
            return Outcome()
        findings, log = build_and_run(folder)
        return Outcome(findings, log=log)

    def next_command(self, findings: Findings) -> str:
        return "In offline/: cmake -S cpp -B build && cmake --build build && build/run_model"
