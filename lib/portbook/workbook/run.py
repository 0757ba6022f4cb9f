"""One notebook's step in a run folder: its job, and the calls that write into the folder."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ..core.findings import Findings, InputError, ModelFault, some
from ..core.keys import FIRST_USED_IN, Recipe
from ..core.recipe import make_recipe, recipe_text
from ..core.verdict import Verdict
from ..job import Job
from ..load.changes import AGAIN, changed_files
from ..save.folder import read_manifest
from ..save.parts import Outcome
from ..targets.advice import what_next
from ..targets.cambricon.board.measured import with_measurement
from . import stored
from .folder import SAVED_RECIPE, read_record, stored_report, update_folder
from .page import figures_of, next_command, write_report
from .report import OPENING_STEP, STEPS, Report
from .reporting import report_of

ONE_JOB = "PORTBOOK_ONE_JOB"  # Set where `portbook run` gives the five notebooks one kernel.


@dataclass(repr=False)
class Run:
    """One notebook's step in a run folder. `open_run` makes it."""

    folder: Path
    step: int
    job: Job
    out: str  # The folder as the user typed it.
    is_demo: bool = False  # The folder had no recipe, and none was given.
    started: float = field(default_factory=time.perf_counter)

    def __repr__(self) -> str:
        # A key stays in the recipe after its parameter goes back to None, so show those in force.
        later_keys = set(FIRST_USED_IN) - {"target"}
        keys = self.recipe.model_dump(include=later_keys, exclude_defaults=True)
        title = f"Step {self.step}: {self.recipe.origin} for {self.job.target.title}"
        for key, value in keys.items():
            title += f", {key} = {value!r}"
        return f"{title}\n{self.whereabouts}"

    @property
    def whereabouts(self) -> str:
        if self.is_demo:
            return f"The run folder {self.out} had no recipe, so this is the demo, not your model."
        return f"The run folder is {self.out}."

    @property
    def recipe(self) -> Recipe:
        return self.job.recipe

    @property
    def offline(self) -> Path:
        return self.folder / "offline"

    def compute(self) -> Findings:
        """Do this step's work, which may take minutes. A fault that ends it raises ModelFault."""
        findings = self.job.findings(self.step)
        if self.step == 4 and not findings.errors:  # For most targets, the trace does not count.
            return self.job.trace.findings
        return findings.or_stop() if self.job.stops(findings) else findings

    def save(self) -> Outcome:
        """Save the offline files, and write the report. A port that fails raises ModelFault."""
        self.current_recipe()
        earlier = Path(self.out, "offline") if os.environ.get(ONE_JOB) else self.offline
        try:
            outcome = self.job.write(self.offline, earlier)
        except ModelFault:
            self.write_report()
            raise
        outcome.folder = f"{self.out}/offline"
        update_folder(self.folder, {SAVED_RECIPE: recipe_text(self.recipe)})
        self.write_report()
        return outcome

    def finish(self) -> Verdict:
        """Write the report up to this step, and return the step's verdict.

        Step 5 first saves the files, if no cell has.
        """
        outcome = self.job.outcome or Outcome()
        if self.step == 5 and not outcome.path and not outcome.findings.errors:
            with suppress(ModelFault):  # The verdict has its findings.
                self.save()
        report = self.write_report()
        figures = figures_of(report, self.job.target) if self.step in (3, 5) else []
        lines = [f"{self.job.title}.", *figures, self.whereabouts]
        if self.step == 5 or self.step not in report.findings:
            return Verdict(f"Steps 1 to {self.step}", report.all, lines)
        return Verdict(f"Step {self.step}", report.counted(self.step), lines)

    def write_report(self) -> Report:
        """Write the job's report. Other steps stay in it, if nothing has changed since they ran."""
        outdated = outdated_steps(self.folder, self.current_recipe())
        earlier = stored_report(self.folder)
        for step in outdated:
            del earlier.findings[step], earlier.entries[step]
        if 3 not in earlier.entries:  # All the other figures go with step 3.
            seconds = {name: x for name, x in earlier.seconds.items() if name in STEPS.values()}
            earlier = Report(earlier.findings, earlier.entries, seconds=seconds)
        # Tracing needs no quantization, which may take minutes.
        steps = (1, 2, 4) if self.step == 4 else range(1, self.step + 1)
        report, drawn = report_of(self.job, steps, earlier)
        report.title, report.out_of_date = f"{self.job.title}, in {self.out}", []
        report.seconds[STEPS[self.step]] = round(time.perf_counter() - self.started, 2)
        write_report(self.folder, self.job.target, report, drawn, loaded=self.job.files)
        return report

    def current_recipe(self) -> Recipe:
        """The folder's recipe. Raises InputError unless it has this job's keys for this step."""
        if os.environ.get(ONE_JOB):
            return self.recipe
        refuse_failed_switch(self.folder)
        recipe = make_recipe(stored.current_keys(self.folder))
        if recipe.digest(self.step) != self.recipe.digest(self.step):
            keys = [key for key, value in recipe if value != getattr(self.recipe, key)]
            message = f"The recipe has changed since this step was opened: {some(keys)}."
            raise InputError(message, AGAIN, "changed-since-loading")
        return recipe

    def keep_widths(self, layer_bits: Mapping[str, int]) -> Verdict:
        """From now on, widen exactly these layers. `job` becomes the job that has them."""
        self.job.refuse_changes()
        keys: dict[str, Any] = {"layer_bits": dict(layer_bits)}
        if self.job.target.arithmetic.has_int16:
            keys["int16_share"] = 0  # Or the search might add others.
        self.job.graph.pinned(layer_bits)  # It refuses unknown names.
        recipe = Job.from_recipe(self.current_recipe(), **keys).recipe
        stored.store(self.folder, recipe, stored.origin_of(self.folder).file)
        self.job = self.job.for_recipe(recipe, self.job.cache)
        return self.finish()

    def board_inputs(self) -> Path:
        """Write the evaluation samples for the board, into board-inputs/ of the run folder."""
        return self.job.board_inputs(self.folder / "board-inputs", self.offline)

    def measure(self, folder: str | Path) -> Verdict:
        """Judge the outputs that `run_model run` wrote into `folder`, and record that verdict."""
        report, target = stored_report(self.folder), self.job.target
        is_reported = report.describes(read_manifest(self.offline))
        before = report.all if is_reported else None
        outcome = self.job.measure(folder, self.offline, before).outcome
        assert outcome and outcome.score
        offline, manifest = f"{self.out}/offline", read_manifest(self.offline)
        if not is_reported:  # The report is about a later port, which was not saved.
            command = what_next(outcome.findings, target.next_command(offline, manifest))
            lines = [f"The port in {offline}.", repr(outcome.score), f"Next: {command}"]
            return Verdict("On the board", outcome.findings, lines)
        found = target.judge(self.job, outcome.score)
        report.findings[5] = with_measurement(report.findings[5], found).under(self.recipe.accept)
        report.metrics = report.entries[5].metrics = outcome.score.as_json()
        report.answers = outcome.score.record
        write_report(self.folder, target, report)
        lines = [report.title, *figures_of(report, target), f"Report: {self.out}/report.html"]
        lines.append(f"Next: {next_command(target, report, manifest, offline)}")
        return Verdict("Steps 1 to 5", report.all, lines)


def outdated_steps(folder: Path, recipe: Recipe) -> list[int]:
    """The steps of the stored report that ran on other files or keys than there are now."""
    record, entries = read_record(folder), stored_report(folder).entries
    move = partial(stored.moved_path, record.get("folder"), folder)
    files = {move(path): stamp for path, stamp in record.get("loaded", {}).items()}
    if "loaded" not in record or changed_files(files):
        return list(entries)
    before = stored.before_move(folder, recipe)
    current = {step: (recipe.digest(step), before.digest(step)) for step in entries}
    return [step for step, entry in entries.items() if entry.recipe not in current[step]]


def refuse_failed_switch(folder: Path) -> None:
    """The folder still has the earlier recipe, and its verdict would pass for the new one's."""
    for error in stored_report(folder).findings.get(OPENING_STEP, Findings()):
        message = f"The latest recipe for this run folder could not be opened: {error.message}"
        raise InputError(message, "Correct that, and run notebook 1 again from the top.")
