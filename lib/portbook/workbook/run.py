"""One notebook's view of the run folder: its job, and a place to record what the job finds."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from ..core.findings import Finding, Findings, InputError, ModelFault, first_line
from ..core.keys import FIRST_USED_IN, Recipe
from ..core.verdict import Verdict
from ..job import Job
from ..quantize import Quantization
from ..save.runtime import Outcome
from ..tasks.score import Score
from ..views.picture import Picture
from ..views.widgets import Panel
from .cache import read_cache, write_cache
from .figures import Figures
from .page import figures_of
from .report import Report
from .stored import StoredRecipe
from .stored_report import StoredReport, stamps_of

T = TypeVar("T")
ONE_JOB = "PORTBOOK_ONE_JOB"  # Set where `portbook run` gives the five notebooks one kernel.
FROM_THE_TOP = "Run this notebook again from the top."
REUSED = Finding(
    "reused", "note", "Nothing has changed since the last run, so its quantization is reused."
)


class Run:
    """One notebook's step in a run folder. `open_run` makes it.

    Args:
        folder: The run folder.
        recipe: The recipe in force.
        step: The notebook's number, from 1 to 5.
        job: By default a new one, for this recipe.
        stored: The folder's copy of the recipe.
        out: The folder as the user typed it, for messages.
    """

    def __init__(
        self,
        folder: Path,
        recipe: Recipe,
        step: int,
        job: Job | None = None,
        stored: StoredRecipe | None = None,
        out: str = "",
    ) -> None:
        self.folder = folder
        self.step = step
        self.own_job = job or Job(recipe)
        self.own_job.remember = self.remember
        self.stored = stored or StoredRecipe(folder / "recipe.yaml")
        self.out = out or str(folder)
        self.whereabouts = f"The run folder is {self.out}."
        self.refusal: InputError | None = None  # Why the step cannot go on.
        self.stamps: dict[int, str] = {}  # The report was last checked against these.
        self.figures = Figures(folder, step)
        self.widgets: list[tuple[Panel, Callable[[], Panel]]] = []
        self.cell = ""
        self.start_again()

    def start_again(self) -> None:
        self.added: dict[str, Findings] = {}  # By cell.
        self.raised: dict[str, Findings] = {}
        self.figures.outdate()
        self.is_recorded = False
        self.started = time.perf_counter()

    def __repr__(self) -> str:
        # A key stays in the recipe after its parameter goes back to None, so show those in force.
        later_keys = set(FIRST_USED_IN) - {"target"}
        keys = self.recipe.model_dump(include=later_keys, exclude_defaults=True)
        title = f"Step {self.step}: {self.recipe.origin} for {self.recipe.chip.title}"
        for key, value in keys.items():
            title += f", {key} = {value!r}"
        return f"{title}\n{self.whereabouts}"

    @property
    def job(self) -> Job:
        return self.own_job

    @property
    def recipe(self) -> Recipe:
        return self.own_job.recipe

    @property
    def offline(self) -> Path:
        return self.folder / "offline"

    @property
    def findings(self) -> Findings:
        """What this step's cells have found so far."""
        return Findings(chain(*self.added.values(), *self.raised.values()))

    # What the cells call.

    def add(self, findings: Iterable[Finding], stop: bool = True) -> Findings:
        """Keep findings for the report.

        Args:
            findings: What the running cell has found.
            stop: Whether an error among them stops the notebook, by raising ModelFault.

        Returns:
            The same findings, to display.
        """
        findings = Findings(findings)
        self.withdraw_outdated()
        self.added[self.cell] = Findings([*self.added.get(self.cell, ()), *findings])
        return findings.or_stop() if stop else findings

    def keep(self, picture: Picture) -> Picture:
        """Put a figure into the report too; only its reading, if it says no more than that.

        Args:
            picture: A figure from `portbook.views`.

        Returns:
            The same picture, to display.
        """
        self.withdraw_outdated()
        self.figures.keep(picture)
        return picture

    def live(self, make: Callable[[], Panel]) -> Panel:
        """The widget that `make` gives. It is made again when `keep_widths` changes the port."""
        self.widgets.append((panel := make(), make))
        return panel

    def save(self) -> Outcome:
        """Run and record whatever is missing of steps 1 to 4, and save the offline files."""
        with self.recording_failure():
            self.follow()
            self.record_earlier_steps()
            outcome = self.job.write(self.offline)
        outcome.folder = f"{self.out}/offline"
        self.record_job()
        return outcome

    def finish(self) -> Verdict:
        """Record the whole step, whichever cells have run, and return its verdict."""
        self.follow()
        if self.step == 5 and not self.job.outcome:
            self.save()
        elif self.step == 5:
            self.record_earlier_steps()
        self.record_job()
        report = self.report()
        figures = figures_of(report, self.recipe) if self.step in (3, 5) else []
        lines = [f"{self.job.title}.", *figures, self.whereabouts]
        if self.step == 5:
            return Verdict("Steps 1 to 5", report.all, lines)
        return Verdict(f"Step {self.step}", report.findings[self.step], lines)

    def board_inputs(self) -> Path:
        """Write the evaluation samples for the board, into board-inputs/ of the run folder."""
        self.saved_report()
        return self.own_job.board_inputs(self.folder / "board-inputs")

    def measure(self, folder: str | Path) -> Verdict:
        """Judge the outputs that `run_model run` wrote into `folder`, and record that verdict."""
        report, job = self.saved_report(), self.own_job
        job.outcome = job.outcome or Outcome(report.findings[5], folder=f"{self.out}/offline")
        job.measure(folder)
        self.figures.readings = report.entries[5].all_readings
        return self.finish()

    def saved_report(self) -> Report:
        """The report, if offline/ holds the port of this very model, samples and recipe."""
        self.follow()
        self.withdraw_outdated()
        if not (report := self.report()).is_finished(5):
            message = f"{self.out} holds no saved port of this model, samples and recipe."
            raise InputError(
                message, f"Run it again: portbook run {self.out}/recipe.yaml -o {self.out}"
            )
        return report

    def keep_widths(self, layer_bits: Mapping[str, int]) -> Verdict:
        """From now on, widen exactly these layers, and judge the port that has them."""
        self.follow(reload=False)
        keys: dict[str, Any] = {"layer_bits": dict(layer_bits)}
        if self.recipe.chip.has_int16:
            keys["int16_share"] = 0  # Or the search might add others.
        recipe = Job.from_recipe(self.recipe, **keys).recipe
        self.stored.write(recipe)
        self.own_job.follow(recipe)
        self.start_again()
        self.withdraw_outdated()
        verdict = self.finish()
        for panel, make in self.widgets:
            panel.children = make().children
        return verdict

    def report(self) -> Report:
        """The report so far, without the steps that are out of date."""
        return StoredReport(self.folder, self.recipe, self.stamps).read()

    # Following changes. The job decides what they make stale.

    def follow(self, reload: bool = True) -> None:
        """Take up what has changed in the recipe and, with `reload`, in the model's files."""
        if self.refusal:
            raise self.refusal
        if os.environ.get(ONE_JOB):  # It ports the model as it was at the start.
            return
        recipe = self.recipe
        if self.stored.path.exists() and not self.is_taken_back:
            recipe = self.stored.current()
            self.stored.write(recipe)
        self.take_up(recipe, reload)

    def take_up(self, recipe: Recipe, reload: bool) -> None:
        has_new_keys = recipe.digest(self.step) != self.recipe.digest(self.step)
        self.own_job.follow(recipe, reload)
        held = self.stamps.get(self.step)
        if has_new_keys or (held and held != stamps_of(self.own_job)[self.step]):
            self.start_again()
            self.withdraw_outdated()
            self.announce_change()

    def announce_change(self) -> None:
        print("The recipe, the model or its samples have changed, so they were loaded again.")

    @property
    def is_taken_back(self) -> bool:
        """Whether the folder has the earlier recipe again, since this one's keys were rejected."""
        return bool(self.stored.earlier) and self.stored.holds(self.stored.earlier)

    def start_cell(self, cell: str, is_retry: bool) -> None:
        """A cell that runs again replaces its findings. Only then is reloading worth the wait."""
        self.follow(reload=is_retry)
        self.cell = cell
        self.added.pop(cell, None)
        self.raised.pop(cell, None)

    def owns(self, variables: Mapping[str, object]) -> bool:
        """Whether a call with these local variables does this run's work, and not another job's."""
        return variables.get("self") is self or variables.get("job") is self.own_job

    # Recording.

    @contextmanager
    def stored_report(self) -> Iterator[StoredReport]:
        self.stamps = stamps_of(self.own_job)
        title = f"{self.own_job.title}, in {self.out}"
        with StoredReport(self.folder, self.recipe, self.stamps).editing(title) as stored_report:
            yield stored_report

    def withdraw_outdated(self) -> None:
        """As soon as the model and samples are known, drop the results of any others."""
        if self.stamps != stamps_of(self.own_job):
            with self.stored_report():
                pass  # Opening the report withdraws them.

    def record_job(self) -> None:
        job = self.own_job
        with self.recording_failure():
            findings = Findings(chain(job.found_in(self.step), *self.added.values()))
        if not job.stops(findings):
            self.figures.redraw(job)
        if self.step == 3 and job.has("score"):
            self.write_step(findings, job.score, job.quantization)
        else:
            self.write_step(findings, job.outcome.score if self.step == 5 and job.outcome else None)

    def write_step(
        self, findings: Findings, score: Score | None, result: Quantization | None = None
    ) -> None:
        if self.is_taken_back and not findings.errors:
            self.stored.write(self.recipe)
        if not self.is_taken_back:
            self.stored.earlier = None  # The keys have been accepted.
        with self.stored_report() as stored_report:
            seconds = time.perf_counter() - self.started
            stored_report.put(self.step, findings, self.figures.readings, score, result, seconds)
        self.is_recorded = True

    def record_earlier_steps(self, go_on: bool = False) -> None:
        job = self.own_job
        found = job.by_step(range(1, self.step), go_on)
        with self.stored_report() as stored_report:
            for step, findings in found.items():
                if step == 3 and job.has("score"):
                    stored_report.complete(step, findings, job.score, job.quantization)
                else:
                    stored_report.complete(step, findings, score=None, result=None)

    def remember(self, name: str, compute: Callable[[], T]) -> T:
        """The job's way to keep step 3's results between notebooks."""
        path = self.folder / ".cache" / f"{name}.pt"
        stamp = self.own_job.stamp(3)
        if (result := read_cache(path, stamp)) is None:
            result = compute()
            write_cache(path, stamp, result)
        elif isinstance(result, Quantization):  # The job decides whether a score may be reused.
            result = replace(result, seconds=dict.fromkeys(result.seconds, 0.0), score=None)
            if self.step == 3:
                self.add([REUSED])
        return result

    def stop(self, error: Exception) -> None:
        """A step that stopped belongs in the report too. Later trials of a recorded one do not."""
        if self.is_recorded or self.refusal:
            return
        self.raised[self.cell] = findings_of(error)
        with suppress(InputError, OSError):  # The disk is full, or the folder is read-only.
            with self.stored_report() as stored_report:
                stored_report.put(self.step, self.findings, self.figures.readings, finished=False)
            if isinstance(error, InputError) and self.stored.earlier and not self.is_taken_back:
                self.stored.write(self.stored.earlier)
                print(f"The changed keys were not stored in {self.out}.")

    @contextmanager
    def recording_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Any failure belongs in the report. It is raised again.
            self.stop(error)
            raise


def findings_of(error: Exception) -> Findings:
    if isinstance(error, ModelFault):
        return error.findings
    if isinstance(error, InputError):
        return Findings([error.finding])
    message = f"The step stopped with {first_line(error)}"
    return Findings([Finding("stopped", "error", message, "Run its notebook again to see where.")])
