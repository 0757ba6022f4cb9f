"""ONNX Runtime is on this machine, so the saved file itself decides the verdict."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ...core.arithmetic import Arithmetic
from ...core.findings import Finding, Findings, ModelFault, some
from ...core.samples import probes
from ...core.tensors import shapes_of
from ...graph import Graph
from ...graph.capture import Rules
from ...graph.plan import Port
from ...graph.search import Search, Trials, WrongSize
from ...graph.support import Uses, modules_at
from ...quantize import Quantization, judge
from ...quantize.quantizer import Chosen
from ...quantize.work import Work
from ...save.folder import Manifest
from ...save.manifest import state_ranges
from ...save.onnx.export import ONNX_FILE, OPSET, Session
from ...save.parts import Outcome, Parts, command_in
from ...save.predicting import predict_command
from ...tasks.score import Score
from ...trace.sizes import between_samples, differing_line, narrowing_lines
from ..interface import Target
from .levels import choose_floats
from .measure import GRAPH_FILE, FileScorer, measure_onnx
from .qdq import check_onnx, is_float, write_in_float, write_plainly, write_quantized
from .tables import round_tables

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
    keys = {
        "optimize": (),
        "onnx_opset": (None, *range(13, 21)),
    }  # 13 has a scale for each channel.
    runtime = Path(__file__).with_name("runtime.py")
    # Without VNNI, ONNX Runtime adds two products in 16 bits, so weights above 63 overflow.
    arithmetic = Arithmetic(
        weight_levels=63, affine=True, integer_between_layers=True, simulation_decides=False
    )

    def check(self, job: "Job", step: int) -> Findings:
        if step != 2:
            return Findings()
        # The capture has left these out. A line of the model may be the cause.
        others = [x for x in probes(*job.groups) if not job.graph.accepts(shapes_of(x))]
        lines = (differing_line(job.front, job.graph.example, sample) for sample in others[:3])
        if line := next(filter(None, lines), None):
            return Findings([line.finding("error", "Your samples lie on both sides of it.")])
        return check_onnx(job.graph, job.recipe.onnx_opset or OPSET)

    def choose(self, work: Work) -> Chosen:
        return choose_floats(work)

    def build(self, port: Port, result: Quantization) -> Port:
        if not is_float(port):
            round_tables(port)
        return port

    def judge(self, job: "Job", score: Score) -> Findings:
        fix = None
        if score.basis == "measured" and job.needs_fix(score):
            parts = job.graph, job.parts.examples, job.simulated.in_float, job.task, job.recipe
            fix = job.fix(FileScorer(*parts))
        return judge(score, job.quantization, job.recipe, fix)

    def write(self, folder: Path, parts: Parts, manifest: Manifest) -> Findings:
        assert parts.port and parts.port.original
        graph, examples, path = parts.port.original, parts.examples, folder / ONNX_FILE
        samples = [sample for sample in examples.samples if graph.accepts(shapes_of(sample))]
        like = Search(Trials(parts.model, samples), graph, graph.guards)
        try:
            like.ranges()  # Where the graph itself is wrong, no exporter helps.
        except WrongSize as wrong:
            raise ModelFault(between_samples(like.trials, wrong.inputs)) from None
        opset, written = parts.recipe.onnx_opset or OPSET, None
        if is_float(parts.port):
            written = write_plainly(
                parts.model, replace(examples, samples=samples), path, opset, like
            )
        written = written or write_in_float(graph, examples, path, opset, like)
        if not is_float(parts.port):
            if parts.scratch:  # It is timed beside the int8 file.
                shutil.move(path, parts.scratch / GRAPH_FILE)
            write_quantized(parts.port, examples, path, written)
        manifest["needs"].append("onnxruntime")
        state_ranges(manifest, {ONNX_FILE: written.ranges})
        return Findings(
            narrowing_lines(written.search or like, written.ranges, examples.input_names)
        )

    def run(self, folder: Path, parts: Parts, simulated: Score) -> Outcome:
        measured = measure_onnx(folder, parts, simulated)
        return Outcome(measured.findings, measured.score, measured.table(), readme=README)

    def saved_model(self, folder: Path, parts: Parts) -> Session:
        return Session(folder / ONNX_FILE)

    def next_command(self, folder: str, manifest: Manifest) -> str:
        return command_in(folder, predict_command(manifest))
