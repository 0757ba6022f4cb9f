"""One notebook's view of the run folder: its job, and a place to record what the job finds."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from torch import Tensor, nn

from ..core.files import replacing
from ..core.findings import Finding, Findings, InputError, ModelFault, first_line
from ..core.keys import FIRST_USED_IN, Recipe
from ..core.samples import Samples
from ..core.verdict import Verdict
from ..graph.plan import Port
from ..job import Job
from ..load import read_vendor_scales, try_model
from ..quantize import Quantization
from ..save.runtime import Outcome
from ..tasks.score import Score
from ..views.picture import Picture
from .cache import function_stamp, read_cache, write_cache
from .kernel import FROM_THE_TOP
from .ledger import Ledger
from .report import Report
from .stored import StoredRecipe

T = TypeVar("T")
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
        self.recipe = recipe
        self.step = step
        self.own_job = job or Job(recipe)
        self.own_job.remember = self.remember
        self.stored = stored or StoredRecipe(folder / "recipe.yaml")
        self.out = out or str(folder)  # As the user typed it.
        self.fell_back = False  # To the demo, for want of a recipe.
        self.in_kernel = False
        self.is_headless = False  # One `portbook run` ports the model as it was at the start.
        self.uses_job = False  # If so, the job's findings count, whichever cells have run.
        self.subject: str | None = None  # The stamp that the report was last held against.
        self.is_outdated = False  # The notebook's variables hold a model that has changed since.
        self.cell = ""
        self.start_again()

    def start_again(self) -> None:
        self.added: dict[str, Findings] = {}  # By cell.
        self.raised: dict[str, Findings] = {}
        self.figures: dict[str, str] = {}  # Each one's reading, by file name.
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
    def whereabouts(self) -> str:
        if self.fell_back:
            return f"The run folder {self.out} had no recipe, so this is the demo, not your model."
        return f"The run folder is {self.out}."

    @property
    def job(self) -> Job:
        self.uses_job = True
        return self.own_job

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
        name = f"{self.step}-{picture.name}.png"
        path = self.folder / "figures" / name
        if picture.says_more:
            with replacing(path) as new:
                new.write_bytes(picture.png)
        else:
            path.unlink(missing_ok=True)
        self.figures[name] = picture.reading
        return picture

    def save(self) -> Outcome:
        """Run and record whatever is missing of steps 1 to 4, and save the offline files."""
        with self.recording_failure():
            self.uses_job = True
            self.follow_edits()
            self.record_earlier_steps()
            outcome = self.job.write(self.offline)
        self.write_step()
        return outcome

    def finish(self) -> Verdict:
        """Record the whole step, whichever cells have run, and return its verdict."""
        self.uses_job = True
        self.record()
        report = self.report()
        lines = [f"{self.job.title}.", self.whereabouts]
        if self.step == 5:
            return Verdict("Steps 1 to 5", report.all, lines)
        return Verdict(f"Step {self.step}", report.findings[self.step], lines)

    def record(self, score: Score | None = None, result: Quantization | None = None) -> str:
        """Replace this step's part of the report.

        Args:
            score: The port's score, in a notebook that does not use the job.
            result: Its quantization, likewise.

        Returns:
            The step's verdict: pass, warn or fail.
        """
        self.follow_edits()
        if self.uses_job and self.step == 5 and not self.job.outcome:
            self.save()
        return self.write_step(score, result)

    def write_step(self, score: Score | None = None, result: Quantization | None = None) -> str:
        findings = self.findings
        job = self.own_job
        if self.uses_job:
            with self.recording_failure():
                findings = job.findings(self.step)
            findings = Findings(chain(findings, *self.added.values()))
            if self.step == 3 and job.has("score"):
                score = job.score
                result = job.quantization
            elif self.step == 5 and job.outcome:
                score = job.outcome.score
        if self.stored.is_taken_back and not findings.errors:
            self.stored.write(self.recipe)
        self.stored.earlier = None  # The keys have been accepted.
        with self.ledger() as ledger:
            ledger.put(self.step, findings, self.figures, score, result, self.seconds)
        self.is_recorded = True
        return ledger.report.findings[self.step].verdict

    def keep_widths(self, layer_bits: Mapping[str, int]) -> Verdict:
        """From now on, widen exactly these layers, and judge the port that has them."""
        self.refuse_changes()
        keys = self.recipe.model_dump(exclude_unset=True)
        keys["layer_bits"] = dict(layer_bits)
        if self.recipe.chip.has_int16:
            keys["int16_share"] = 0  # Or the search might add others.
        self.adopt(self.own_job.replace(**keys))
        self.stored.write(self.recipe)
        return self.finish()

    def report(self) -> Report:
        """The report so far, without the steps that are out of date."""
        return Ledger(self.folder, self.recipe, self.subject).read()

    # For notebooks that call the steps' functions themselves.

    def load(self) -> tuple[nn.Module, Samples, Samples]:
        """The model, the calibration samples and the evaluation samples."""
        job = self.own_job
        self.withdraw_outdated()
        with self.recording_failure():
            model = job.model
            one_of_each = [group.spread(1) for group in job.groups]
            try_model(model, *one_of_each, task=job.load_task())
        return job.model, job.calibration, job.evaluation

    def vendor_scales(self, model: nn.Module) -> dict[str, dict[str, Tensor]] | None:
        """Read what the recipe's `vendor_checkpoint` holds beside the weights.

        Args:
            model: Its layers give the names.

        Returns:
            The vendor's tensors by layer, or None if the recipe names no such file.
        """
        if not self.recipe.vendor_checkpoint:
            return None
        return read_vendor_scales(model, self.recipe.vendor_checkpoint)

    def cached(self, name: str, compute: Callable[[], T]) -> T:
        """Compute a result, unless the run folder has it already.

        Args:
            name: Names the file in the cache.
            compute: Makes the result.

        Returns:
            `compute()`, or its result from a time when it, and all that it reads, was the same.
        """
        if not self.own_job.has("subject"):
            return compute()
        stamp = function_stamp(compute)
        if not stamp:
            return compute()
        path = self.folder / ".cache" / f"{name}.own.pt"
        step_stamp = self.own_job.stamp(3)
        if (result := read_cache(path, f"{step_stamp} {stamp}")) is not None:
            return self.reused(result)
        result = compute()
        write_cache(path, f"{step_stamp} {function_stamp(compute)}", result)
        return result

    def quantized(
        self, model: nn.Module, calibration: Samples, evaluation: Samples
    ) -> tuple[Port | None, Score | None]:
        """Run step 3 on what `load` returned, and record the earlier steps that are missing.

        Args:
            model: The float model.
            calibration: The samples that set the scales.
            evaluation: The samples to score on.

        Returns:
            The port and its simulated score. Both are None for cuda.
        """
        job = self.own_job
        with self.recording_failure():
            job.groups  # noqa: B018  For step 1's findings, if `load` has not run.
            job.take(model, calibration, evaluation)
            port = job.port
            score = job.score
            self.record_earlier_steps(go_on=True)
        if not self.recipe.chip.captured:
            return None, None
        return port, score

    # Staying current.

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.started

    @contextmanager
    def ledger(self) -> Iterator[Ledger]:
        self.recipe = self.stored.in_force(self.recipe, self.step)
        self.subject = subject_of(self.own_job)
        title = f"{self.own_job.title}, in {self.out}"
        with Ledger(self.folder, self.recipe, self.subject).editing(title) as ledger:
            yield ledger

    def withdraw_outdated(self) -> None:
        """As soon as the model and samples are known, drop the results of any others."""
        if self.subject != subject_of(self.own_job):
            with self.ledger():
                pass  # Opening the ledger withdraws them.

    def record_earlier_steps(self, go_on: bool = False) -> None:
        job = self.own_job
        found = job.by_step(range(1, self.step), go_on)
        with self.ledger() as ledger:
            for step, findings in found.items():
                if step == 3 and job.has("score"):
                    ledger.complete(step, findings, job.score, job.quantization)
                else:
                    ledger.complete(step, findings, score=None, result=None)

    def remember(self, name: str, compute: Callable[[], T]) -> T:
        """The job's way to keep step 3's results between notebooks."""
        path = self.folder / ".cache" / f"{name}.pt"
        stamp = self.own_job.stamp(3)
        if (result := read_cache(path, stamp)) is not None:
            return self.reused(result)
        result = compute()
        write_cache(path, stamp, result)
        return result

    def reused(self, result: Any) -> Any:
        if self.step == 3 and isinstance(result, Quantization):
            self.add([REUSED])
            return replace(result, seconds=dict.fromkeys(result.seconds, 0.0))
        return result

    def adopt(self, job: Job) -> None:
        self.own_job.become(job)
        self.recipe = job.recipe
        self.start_again()

    def refuse_changes(self) -> None:
        self.recipe = self.stored.in_force(self.recipe, self.step)
        if self.is_outdated:
            message = "The model or its samples have changed since this notebook loaded them."
            raise InputError(message, FROM_THE_TOP)

    def start_cell(self, cell: str, look_for_edits: bool) -> None:
        """A cell that runs again replaces its findings."""
        self.refuse_changes()
        if look_for_edits:
            self.follow_edits()
        self.cell = cell
        self.added.pop(cell, None)
        self.raised.pop(cell, None)

    def follow_edits(self) -> None:
        """Load everything again, and start anew if it is not what the results were made from."""
        self.refuse_changes()
        as_loaded = self.own_job.as_loaded or self.subject
        if as_loaded is None or self.is_headless:
            return
        fresh = Job(self.recipe)
        if subject_of(fresh) == as_loaded:
            self.own_job.follow_weights()
            return
        self.adopt(fresh)
        self.withdraw_outdated()
        self.is_outdated = not self.uses_job
        self.refuse_changes()
        print("The model or its samples have changed, so they were loaded again.")

    def stop(self, error: Exception) -> None:
        """A step that stopped belongs in the report too. Later trials of a recorded one do not."""
        if self.is_recorded or self.is_outdated:
            return
        self.raised[self.cell] = findings_of(error)
        with suppress(InputError, OSError):  # The folder has another recipe by now, or is full.
            with self.ledger() as ledger:
                ledger.put(self.step, self.findings, self.figures, finished=False)
            if isinstance(error, InputError) and self.stored.take_back():
                print(f"The changed keys were not stored in {self.out}.")

    @contextmanager
    def recording_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self.in_kernel:  # There, every cell is watched.
                self.stop(error)
            raise


def subject_of(job: Job) -> str:
    """A model that cannot be loaded has its error for a stamp."""
    try:
        return job.subject
    except (InputError, ModelFault) as error:
        return str(error)


def findings_of(error: Exception) -> Findings:
    if isinstance(error, ModelFault):
        return error.findings
    if isinstance(error, InputError):
        return Findings([error.finding])
    message = f"The step stopped with {first_line(error)}"
    return Findings([Finding("stopped", "error", message, "Run its notebook again to see where.")])
