"""The Cambricon SDK: a bundle of source and weights, which only its compiler can finish."""

from pathlib import Path
from typing import Any

from torch import nn

from ...core.findings import Findings
from ...core.keys import Recipe
from ...core.samples import Samples
from ...graph import Graph
from ...tasks.score import Score
from ..runtime import Outcome, Parts, Runtime, Written, command_in
from .batch import check_batch
from .board import write_board
from .bundle import too_large_for_half, write_bundle
from .vendor import compile_offline


class Cambricon(Runtime):
    def check_batch(
        self, recipe: Recipe, model: nn.Module, graph: Graph, samples: Samples
    ) -> Findings:
        return check_batch(recipe, model, graph, samples)

    def write(self, folder: Path, parts: Parts) -> Written:
        assert parts.port
        manifest = write_bundle(folder, parts.recipe, parts.port, parts.trace.samples, parts.task)
        written = Written(manifest=manifest)
        if parts.recipe.half_input:
            written.findings += too_large_for_half(parts.trace)
        return written

    def write_from_manifest(self, folder: Path, manifest: dict[str, Any], parts: Parts) -> None:
        write_board(folder, manifest, parts)

    def run(self, folder: Path, parts: Parts, simulated: Score) -> Outcome:
        findings, log = compile_offline(folder, parts.recipe.vendor_python)
        return Outcome(findings, log=log)

    def next_command(self, findings: Findings, folder: str) -> str:
        codes = {finding.code for finding in findings}
        if "measured" in codes:
            return f"Call the model from your own program, as {folder}/board/README.md shows."
        if "compiled" in codes:
            return f"Build the program as {folder}/README.md says. On the board: run_model check"
        return f"With the SDK's Python: {command_in(folder, 'python compile.py --mode offline')}"
