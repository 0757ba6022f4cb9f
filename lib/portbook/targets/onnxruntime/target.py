"""ONNX Runtime is on this machine, so the saved file itself decides the verdict."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ...core.arithmetic import Arithmetic
from ...core.findings import Finding, Findings, some
from ...graph import Graph
from ...graph.capture import Rules
from ...graph.support import Uses, modules_at
from ...quantize import judge
from ...save.folder import Manifest
from ...save.parts import Outcome, Parts
from ...tasks.score import Score
from ..interface import Target
from .measure import measure_onnx, score_as_file
from .qdq import check_onnx, write_quantized

if TYPE_CHECKING:
    from ...job import Job

README = "targets/onnxruntime/README.md.jinja"
STAY_FLOAT = "conv3d conv_transpose1d conv_transpose2d conv_transpose3d lstm gru".split()


class OnnxRules(Rules):
    def doubts(self, graph: Graph, uses: Uses) -> list[Finding]:
        findings = []
        for found, places in uses.items():
            if found.operator in STAY_FLOAT:
                modules = some(modules_at(places))
                message = f"{found.operator} stays in float, so it gains nothing: {modules}."
                findings.append(Finding("stays-float", "note", message, "", *places[0]))
        return findings


class OnnxRuntime(Target):
    title = "ONNX Runtime on a CPU"
    rules = OnnxRules()
    # Without VNNI, ONNX Runtime adds two products in 16 bits, so weights above 63 overflow.
    arithmetic = Arithmetic(
        weight_levels=63, affine=True, integer_between_layers=True, simulation_decides=False
    )

    def check(self, job: "Job", step: int) -> Findings:
        return check_onnx(job.graph) if step == 2 else Findings()

    def judge(self, job: "Job", score: Score) -> Findings:
        fix = None
        if score.basis == "measured" and job.needs_fix(score):
            fix = job.fix(partial(score_as_file, job.parts))
        return judge(score, job.quantization, job.recipe, fix)

    def write(self, folder: Path, parts: Parts, manifest: Manifest) -> Findings:
        assert parts.port
        write_quantized(parts.port, parts.examples, folder / "model.onnx")
        return Findings()

    def run(self, folder: Path, parts: Parts, simulated: Score) -> Outcome:
        measured = measure_onnx(folder, parts, simulated)
        return Outcome(measured.findings, measured.score, measured.table(), readme=README)

    def next_command(self, folder: str, manifest: Manifest) -> str:
        return f"Run {folder}/model.onnx with ONNX Runtime, as {folder}/README.md shows."
