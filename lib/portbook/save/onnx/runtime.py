"""ONNX Runtime is on this machine, so the saved file itself is measured."""

from pathlib import Path

from ...core.findings import Findings
from ...core.keys import Recipe
from ...graph import Graph
from ...tasks.score import Score
from ..libtorch.cpp import build_and_run, write_cpp
from ..runtime import Outcome, Parts, Runtime, Written
from .measure import measure_onnx
from .qdq import check_onnx, write_quantized


class OnnxRuntime(Runtime):
    def check(self, graph: Graph, recipe: Recipe) -> Findings:
        return check_onnx(graph, recipe.chip)

    def write(self, folder: Path, parts: Parts) -> Written:
        assert parts.port
        write_quantized(parts.port, parts.trace, folder / "model.onnx")
        write_cpp(folder / "cpp", parts.trace)
        return Written()

    def run(self, folder: Path, parts: Parts, simulated: Score) -> Outcome:
        measured = measure_onnx(
            folder, parts.model, parts.trace, parts.samples, parts.task, simulated
        )
        outcome = Outcome(measured.findings, measured.score, measured.table())
        if parts.recipe.build_cpp:
            cpp = build_and_run(folder, "cpu")
            outcome.findings += cpp.findings
            outcome.log = cpp.log
        return outcome

    def next_command(self, findings: Findings, folder: str) -> str:
        return (
            f"Run {folder}/model.onnx with ONNX Runtime. "
            "manifest.json describes its inputs and outputs."
        )
