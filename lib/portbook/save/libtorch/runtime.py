"""libtorch: the float trace, with a C++ project that runs it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...core.findings import Findings, InputError, ModelFault
from ...core.keys import Recipe
from ...graph import Graph
from ...graph.eager import EagerGraph
from ...graph.traced import PROGRAM_FILE
from ...tasks.score import Score
from ..onnx.export import OPSET, try_float, write_float
from ..runtime import Outcome, Parts, Runtime, Written, command_in
from .cpp import build_and_run, write_cpp


class Libtorch(Runtime):
    def check(self, graph: Graph, recipe: Recipe) -> Findings:
        assert isinstance(graph, EagerGraph)
        return as_findings(recipe.onnx_opset, partial(try_float, graph.original, graph.example))

    def write(self, folder: Path, parts: Parts) -> Written:
        write_cpp(folder / "cpp", parts.trace)
        export = partial(write_float, parts.model, parts.trace, folder / "model.onnx")
        return Written(as_findings(parts.recipe.onnx_opset, export))

    def run(self, folder: Path, parts: Parts, simulated: Score) -> Outcome:
        if not parts.recipe.build_cpp:
            return Outcome()
        cpp = build_and_run(folder)
        return Outcome(cpp.findings, log=cpp.log)

    def next_command(self, findings: Findings, folder: str) -> str:
        command = "cmake -S cpp -B build && cmake --build build && build/run_model"
        if not any(found.message.startswith(f"{PROGRAM_FILE} is left out") for found in findings):
            command = f"python cpp/compile_pt2.py && {command}"
        return command_in(folder, command)


def as_findings(opset: int | None, export: Callable[[int], None]) -> Findings:
    """The trace is this runtime's main result, so ONNX fails a port only if the recipe asks."""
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
