"""What an MLU adds to each of the five steps."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ...check.host import Host
from ...core.arithmetic import Arithmetic
from ...core.findings import Finding, Findings
from ...core.keys import Recipe
from ...core.samples import batch_size
from ...core.tensors import Tensors
from ...graph.plan import Port
from ...graph.ranges import Range, spans_of
from ...quantize import Quantization, judge, make_port
from ...quantize.checks.verdict import Fix, misses
from ...quantize.quantizer import Chosen
from ...quantize.work import Work
from ...save.folder import Manifest, is_measured
from ...save.manifest import state_ranges
from ...save.parts import Outcome, Parts, command_in
from ...tasks.score import Score
from ..interface import Target
from .board import measured
from .board.saved import SavedBundle
from .board.write import write_board
from .bundle.batch import check_batch
from .bundle.write import (
    README_TEMPLATE,
    SHIPPED,
    check_real_samples,
    too_large_for_half,
    write_bundle,
)
from .quantizing.built_in import in_vendors_form
from .quantizing.firstconv import pixels_for
from .quantizing.imported import beside_vendor
from .quantizing.levels import choose_level
from .sdk import OFFLINE_MODEL, compile_offline, probe_with_sdk
from .torch13.capture import Torch13
from .torch13.limits import past_limits
from .torch13.unreached import unreached_layers

if TYPE_CHECKING:
    from ...job import Job

KEYS = """
    cut optimize int16_share int16_work extra_traffic half_input firstconv vendor_checkpoint
    vendor_python batch_size
""".split()


class Cambricon(Target):
    arithmetic = Arithmetic(widths=(8, 16), float_depthwise=True)
    runtime = SHIPPED / "runtime.py"
    compiled = ("*.cambricon*", "compile.log", "failure.txt", "failing_model/*", "*/run_model")

    def __init__(self, chip: str, core_counts: tuple[int, ...]) -> None:
        self.title = f"Cambricon {chip}"
        self.rules = Torch13(self.title)
        self.keys = dict.fromkeys(KEYS, ()) | {"core_number": core_counts}

    def host(self, recipe: Recipe) -> Host:
        return probe_with_sdk(recipe.vendor_python)

    def check(self, job: "Job", step: int) -> Findings:
        graph, recipe = job.graph, job.recipe
        if step == 2:
            return unreached_layers(job.loaded.model, job.calibration)
        if step == 5:
            return check_batch(recipe, job.front, graph, job.calibration)
        # Step 2 has the limits that depend on neither half_input nor firstconv.
        pixels = pixels_for(graph, graph.fitting(job.calibration), recipe)
        found = past_limits(graph, recipe.half_input, firstconv=bool(pixels))
        reported = past_limits(graph)
        return Findings(finding for finding in found if finding not in reported)

    def choose(self, work: Work) -> Chosen:
        return choose_level(work)

    def build(self, port: Port, result: Quantization) -> Port:
        return in_vendors_form(port, result)

    def judge(self, job: "Job", score: Score) -> Findings:
        if "board" in score.details:  # No fix can be tried on a board from here.
            found = measured.against_simulation(score)
            fix = measured.FIND_THE_LAYER if found.errors else measured.TRY_INT16
            return Findings(found + judge(score, None, job.recipe, Fix(fix)))
        found = super().judge(job, score)
        if job.vendor_scales:
            found.insert(0, beside_vendor(score, job.cached("own_score", lambda: own_score(job))))
        return Findings(found + in_half(job))

    def write(self, folder: Path, parts: Parts, manifest: Manifest) -> Findings:
        write_bundle(folder, parts, manifest)
        ranges = spans_of([parts.port.graph.example]) if parts.port else {}
        if batch_size(parts.examples.samples[0]):
            batch = manifest["chip"]["batch_size"]
            ranges |= {axis: Range(batch, batch) for axis in ranges if not axis.number}
        state_ranges(manifest, {"model.py": ranges})
        write_board(folder, manifest, parts)
        too_large = too_large_for_half(parts.examples) if parts.recipe.half_input else []
        return Findings(too_large or check_real_samples(folder, parts, manifest))

    def saved_model(self, folder: Path, parts: Parts) -> Callable[[Tensors], Tensors]:
        chip = SavedBundle(folder).simulation

        def run(inputs: Tensors) -> Tensors:
            return chip.finish(chip.simulate(inputs), inputs)

        return run

    def run(self, folder: Path, parts: Parts, simulated: Score) -> Outcome:
        findings, log = compile_offline(folder, parts.recipe.vendor_python)
        if kept := measured.earlier_measurement(parts, folder, simulated):
            findings = measured.with_measurement(findings, Findings())
        return Outcome(findings, log=log, kept=kept, readme=README_TEMPLATE)

    def next_command(self, folder: str, manifest: Manifest) -> str:
        if is_measured(manifest):
            return f"Call the model from your own program, as {folder}/board/README.md shows."
        if OFFLINE_MODEL[0] in manifest.get("checksums", ()):
            return f"Build the program as {folder}/README.md says. On the board: run_model check"
        return f"With the SDK's Python: {command_in(folder, 'python compile.py --mode offline')}"


def own_score(job: "Job") -> Score:
    """What portbook's own quantization makes of a vendor_checkpoint's weights."""
    own = job.quantized_by(job.recipe.model_copy(update={"vendor_checkpoint": None}))
    return own.score or job.simulated(make_port(job.graph, own))


def in_half(job: "Job") -> list[Finding]:
    """A note if the port passes in half precision too."""
    recipe, result = job.recipe, job.quantization
    if "half_input" in recipe.model_fields_set or misses(job.score, recipe):
        return []
    port = make_port(job.graph, replace(result, half=True))
    score = job.cached("half_score", lambda: job.simulated(port))
    too_large = any(finding.code == "half-overflow" for finding in result.findings)
    if misses(score, recipe) or too_large or job.overflows(port):
        return []
    message = f"The port passes in half precision too. {score}"
    advice = "Set half_input: true. It is probably faster on the chip (inferred)."
    return [Finding("half-passes", "note", message, advice)]
