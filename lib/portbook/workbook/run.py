"""One notebook's view of the run folder: the recipe, the model, and a place to record results."""

import hashlib
import os
import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from IPython import get_ipython
from torch import nn

from ..core.files import replacing, write_text
from ..core.findings import Finding, Findings, InputError, ModelFault
from ..core.keys import Recipe
from ..core.metrics import Score
from ..core.recipe import DEMO, make_recipe, read_keys, recipe_text, refuse_unknown
from ..core.samples import Samples
from ..graph import capture
from ..graph.plan import Port
from ..load import load_model, load_samples, read_vendor_scales
from ..quantize import Quantization, check_samples, evaluate, judge, make_port, quantize
from ..views.picture import Picture
from .cache import cached, fingerprint
from .folder import HEADER, finish_move, locked, refuse_foreign
from .report import STEPS, Report, read_report, write_report

T = TypeVar("T")
# Set by the driver: where the notebooks write until the whole run is done.
STAGING = "PORTBOOK_STAGING"
FIRST_USED_IN = dict.fromkeys(
    ("optimize", "int16_share", "layer_bits", "tolerance", "min_sqnr_db"), 3
)
FIRST_USED_IN |= dict.fromkeys(("core_number", "batch_size", "half_input", "build_cpp"), 5)
# A stored report may have counted these in every step's digest, so either digest is good.
ALSO_LATER = {"target": 2, "cut": 2, "vendor_python": 5}


def digest_for(
    recipe: Recipe, step: int, first_used_in: dict[str, int] = FIRST_USED_IN | ALSO_LATER
) -> str:
    """Of the keys that this step's results depend on."""
    later = {key for key, first in first_used_in.items() if first > step}
    keys = repr(recipe.model_dump(exclude=later, exclude_defaults=True))
    return hashlib.sha256(keys.encode(errors="replace")).hexdigest()[:16]


@dataclass(repr=False)
class Run:
    folder: Path
    recipe: Recipe
    step: int
    findings: Findings = field(default_factory=Findings)
    started: float = field(default_factory=time.perf_counter)
    fingerprint: str = ""

    def __repr__(self) -> str:
        # A key stays in the run's recipe after its parameter is set back to None, so show those
        # that are in force.
        keys = self.recipe.model_dump(include={"cut", *FIRST_USED_IN}, exclude_defaults=True)
        title = (
            f"Step {self.step}: {self.recipe.model.rpartition('/')[2]} for {self.recipe.chip.title}"
        )
        return ", ".join([title, *(f"{key} = {value!r}" for key, value in keys.items())])

    @property
    def offline(self) -> Path:
        return self.folder / "offline"

    def load(self) -> tuple[nn.Module, Samples, Samples]:
        """The model and both sets of samples, as notebook 1 loaded them."""
        model = load_model(self.recipe)[0]
        calibration, evaluation, _ = load_samples(self.recipe, model)
        if self.step in (3, 5):
            self.fingerprint = fingerprint(
                digest_for(self.recipe, 3), self.recipe, model, calibration, evaluation
            )
        return model, calibration, evaluation

    def vendor_scales(self, model: nn.Module) -> dict[str, Any] | None:
        """What the recipe's `vendor_checkpoint` holds beside the weights, if it names one."""
        return (
            read_vendor_scales(model, self.recipe.vendor_checkpoint)
            if self.recipe.vendor_checkpoint
            else None
        )

    def add(self, findings: Iterable[Finding], stop: bool = True) -> Findings:
        """Keep these findings for the report, and return them to be shown.

        An error stops the notebook.
        """
        findings = Findings(findings)
        self.findings = Findings(self.findings + findings)
        return findings.or_stop() if stop else findings

    def keep(self, picture: Picture) -> Picture:
        """Put a figure into the report too."""
        with replacing(self.folder / "figures" / f"{self.step}-{picture.name}.png") as new:
            new.write_bytes(picture.png)
        return picture

    def cached(self, name: str, compute: Callable[[], T]) -> T:
        """`compute()`, or its earlier result for the same recipe, code, weights and samples."""
        if not self.fingerprint:  # Nothing is known of what the result depends on.
            return compute()
        result, reused = cached(self.folder / ".cache" / f"{name}.pt", self.fingerprint, compute)
        if reused and self.step == 3 and isinstance(result, Quantization):
            message = "Nothing has changed since the last run, so its quantization is reused."
            self.add([Finding("reused", "note", message)])
            return replace(result, seconds=dict.fromkeys(result.seconds, 0.0))  # type: ignore[return-value]
        return result

    def quantized(
        self, model: nn.Module, calibration: Samples, evaluation: Samples
    ) -> tuple[Port | None, Score | None]:
        """Notebook 3's model and its simulated score, made now if that notebook has not run.

        None for cuda.
        """
        recipe = self.recipe
        if not recipe.chip.integer:
            return None, None
        graph = capture(
            model, calibration, evaluation, target=recipe.chip, cut=recipe.cut, task=recipe.task
        )
        result = self.cached(
            "quantization", lambda: quantize(graph, calibration, recipe, self.vendor_scales(model))
        )
        port = make_port(graph, result)
        score = self.cached("score", lambda: evaluate(graph, port, evaluation, recipe.task))
        if 3 not in self.report().findings:
            third = Run(self.folder, recipe, 3)
            findings = check_samples(model, calibration, evaluation, recipe) + result.findings
            third.add(findings + judge(score, result, recipe), stop=False)
            third.record(score, result)
        return port, score

    def report(self) -> Report:
        """The report so far, without the steps that ran under another recipe."""
        try:
            report = read_report(self.folder / "report.json")
        except InputError:
            return Report()
        for step, digest in list(report.made_with.items()):
            if digest not in (
                digest_for(self.recipe, step),
                digest_for(self.recipe, step, FIRST_USED_IN),
            ):
                del report.findings[step]
        if 3 not in report.findings:
            report.metrics, report.layers, report.ladder = None, [], []
        return report

    def record(self, score: Score | None = None, result: Quantization | None = None) -> str:
        """Replace this step's part of the report. Returns its verdict: pass, warn or fail."""
        report = self.report()
        report.findings[self.step], report.made_with[self.step] = (
            self.findings,
            digest_for(self.recipe, self.step),
        )
        report.seconds[STEPS[self.step]] = round(time.perf_counter() - self.started, 2)
        if score:
            before, report.metrics = report.metrics, score.as_json()
            if before and score.basis == "measured":
                report.metrics["simulated"] = before.get("simulated", before["quantized"])
        if result:
            report.layers, report.ladder = (
                result.layers_as_json(),
                [vars(rung) for rung in result.rungs],
            )
            report.seconds |= {name: round(seconds, 2) for name, seconds in result.seconds.items()}
        write_report(self.folder, self.recipe, report)
        return self.findings.verdict

    def after_cell(self, outcome: Any) -> None:
        if isinstance(outcome.error_in_exec, ModelFault):
            self.add(outcome.error_in_exec.findings, stop=False)
            self.record()


def open_run(out: str | Path, step: int, recipe: str | Path | None = None, **keys: Any) -> Run:
    """Start a step in the folder `out`.

    Keys that are not None change the recipe, for the later steps too.

    The recipe is the file `recipe`; or the keys alone, if they name a model; or the folder's; or
    the demo's.
    """
    folder = Path(os.environ.get(STAGING) or out).expanduser().absolute()
    shell, stored = get_ipython(), folder / "recipe.yaml"
    if shell:
        refuse_unknown(
            name for name in injected_parameters(shell) if name not in ("out", "recipe_file")
        )
    changes = {key: value for key, value in keys.items() if value is not None}
    if (folder / ".next").exists():
        with locked(folder):
            finish_move(folder)
    anew = recipe or "model" in changes or not stored.exists()
    if anew:
        refuse_foreign(folder)
        given = read_keys(Path(recipe)) if recipe else {} if "model" in changes else DEMO
    else:
        given = read_keys(stored)
    try:
        run = Run(folder, make_recipe(given | changes), step)
    except InputError as error:
        if anew:
            raise
        fix = (
            f"{error.finding.fix} Keys from earlier runs of any notebook stay in {stored}, where"
            " you can edit them."
        )
        raise InputError(error.finding.message, fix) from None
    if anew or changes:
        write_text(stored, HEADER + recipe_text(run.recipe))
    if shell:  # A fault that stops the notebook belongs in the report too.
        hooks = shell.events.callbacks["post_run_cell"]
        hooks[:] = [
            hook for hook in hooks if not isinstance(getattr(hook, "__self__", None), Run)
        ] + [run.after_cell]
    return run


def injected_parameters(shell: Any) -> list[str]:
    """papermill only warns about a parameter that the notebook lacks, and then ignores it."""
    cells = [cell for cell in shell.user_ns.get("In", []) if cell.startswith("# Parameters\n")]
    return re.findall(r"(?m)^(\w+) = ", "\n".join(cells))
