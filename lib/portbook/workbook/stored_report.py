"""A run folder's report, checked against the current model, samples and recipe."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from ..core.files import locked
from ..core.findings import Finding, Findings, InputError, ModelFault
from ..core.keys import Recipe
from ..core.stamps import step_stamp
from ..job import Job
from ..quantize import Quantization
from ..save.folder import holds_files, read_manifest, update_manifest
from ..tasks.score import Score
from .folder import FIGURE
from .page import write_report
from .report import BASELINE_STEP, STEPS, Entry, Report, read_report

NOT_SAVED = Finding(
    "not-saved",
    "warning",
    "offline/ does not hold the port that the report describes.",
    "Run notebook 5 from the top.",
)


def stamps_of(job: Job) -> dict[int, str]:
    """A model that cannot be loaded has its error for a stamp."""
    try:
        with job.working():
            return {step: job.stamp(step) for step in STEPS}
    except (InputError, ModelFault) as error:
        return {step: step_stamp(str(error), job.recipe, step) for step in STEPS}


@dataclass
class StoredReport:
    folder: Path
    recipe: Recipe
    stamps: dict[int, str]  # By step. Empty until the model and the samples are loaded.
    report: Report = field(default_factory=Report)

    def stored(self) -> Report:
        try:
            return read_report(self.folder / "report.json")
        except InputError:
            return Report()

    def read(self) -> Report:
        """Without the steps that are out of date."""
        report = self.stored()
        self.withdraw_outdated(report)
        return report

    def withdraw_outdated(self, report: Report) -> list[int]:
        outdated = [step for step in report.findings if not self.is_current(step, report)]
        for step in outdated:
            report.withdraw(step)
        return outdated

    def is_current(self, step: int, report: Report) -> bool:
        entry = report.entries.get(step, Entry())
        if not self.stamps:
            return not entry.stamp or entry.recipe == self.recipe.digest(step)
        if step == BASELINE_STEP or entry.stamp != self.stamps[step]:
            return False
        if step == 5 and entry.finished:
            return holds_files(self.folder / "offline", entry.stamp)
        return True

    @contextmanager
    def editing(self, title: str) -> Iterator["StoredReport"]:
        """Writes the report afterwards, unless there is nothing to say yet."""
        with locked(self.folder):
            self.report = self.stored()
            self.remove_figures(self.withdraw_outdated(self.report))
            self.report.title = title
            yield self
            has_results = self.report.findings or self.report.out_of_date
            if has_results or (self.folder / "offline").exists():
                write_report(self.folder, self.recipe, self.report)

    def put(
        self,
        step: int,
        findings: Findings,
        readings: Mapping[str, str],
        score: Score | None = None,
        result: Quantization | None = None,
        seconds: float | None = None,
        finished: bool = True,
    ) -> None:
        """Replace this step's part of the report. `readings` are its figures', by file name."""
        report = self.report
        stamp = self.stamps[step]
        if step == 5:
            self.claim_files(stamp)
            if not findings.errors and not holds_files(self.folder / "offline", stamp):
                findings = Findings([*findings, NOT_SAVED])
                finished = False
        metrics = score.as_json() if score else None
        figures = [name for name in readings if (self.folder / "figures" / name).exists()]
        entry = Entry(
            recipe=self.recipe.digest(step),
            stamp=stamp,
            finished=finished,
            figures=figures,
            readings=dict(readings),
            metrics=metrics,
        )
        report.put(step, findings, entry)
        self.remove_figures([step], kept=figures)
        if score and (step == 5 or not report.entries.get(5, Entry()).metrics):
            report.answers = score.record
        if seconds is not None:
            report.seconds[STEPS[step]] = round(seconds, 2)
        if result:
            report.layers = result.layers_as_json()
            report.ladder = [vars(rung) for rung in result.rungs]
            report.levels = [vars(level) for level in result.levels]
            report.cost = result.bill.as_json() if result.bill else None
            report.seconds |= {name: round(seconds, 2) for name, seconds in result.seconds.items()}

    def complete(
        self, step: int, findings: Findings, score: Score | None, result: Quantization | None
    ) -> None:
        """Like `put`, but what the step's own notebook has recorded stays."""
        readings = {}
        if self.report.is_finished(step):
            findings = Findings(self.report.findings[step] + findings)
            readings = self.report.entries[step].all_readings
        self.put(step, findings, readings, score, result)

    def remove_figures(self, steps: Sequence[int], kept: Sequence[str] = ()) -> None:
        for step in steps:
            for file in self.folder.glob(f"figures/{step}-*.png"):
                if FIGURE.fullmatch(file.name) and file.name not in kept:
                    file.unlink()

    def claim_files(self, stamp: str) -> None:
        """Stamp the files that `save_offline` wrote in this step, if they have the judged widths.

        They are known by having no verdict: opening the step gave one to any older files.
        """
        manifest = read_manifest(self.folder / "offline")
        if not manifest or "verdict" in manifest:
            return
        judged = self.report.layer_bits
        if manifest.get("layer_bits", judged) == judged:
            update_manifest(self.folder / "offline", stamp=stamp)
