"""One model on its way to one target: its steps in order, their verdict, and saving."""

import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from . import check, save
from .check.unused import unused_keys
from .core.findings import Finding, Findings, InputError, ModelFault, some
from .core.keys import IN_MEMORY, Recipe
from .core.recipe import make_recipe, read_recipe, recipe_notes
from .core.running.progress import showing
from .core.running.seeds import plain_torch
from .core.stamps import edit_stamp
from .core.tensors import nested_like, nested_outputs
from .core.verdict import Verdict, without_forecast
from .load.arguments import arguments_filled
from .load.model import copy_of
from .load.tensors import as_input, as_inputs, from_iterable, is_array
from .results import FATAL, Results
from .save.advice import figure_lines, what_next
from .save.cambricon.measure import BoardTrip, against_simulation
from .save.folder import holds_files, refuse_other_files, saving_into
from .save.manifest import write_verdict
from .save.offline import RUNTIMES, write_files
from .save.runtime import Outcome, Parts

# Findings that a new measurement makes untrue.
REPLACED = ("ready-to-compile", "measured", "board-differs")


class Job(Results):
    """A port, whose results are computed when they are first used. docs/api.md lists them.

    Make one with `portbook.port` or `Job.from_recipe`.
    """

    @classmethod
    def from_recipe(cls, recipe: Recipe | Mapping[str, Any] | str | Path, **keys: Any) -> "Job":
        """The job for a recipe, its keys or its file. `keys` change it."""
        if isinstance(recipe, str | os.PathLike):
            job = cls(read_recipe(recipe, **keys))
            job.source = Path(recipe).absolute()
            return job
        if isinstance(recipe, Recipe):
            recipe = recipe.model_dump(exclude_unset=True)
        return cls(make_recipe({**recipe, **keys}))

    def replace(self, **keys: Any) -> "Job":
        """A job with these keys changed. It shares the results that they do not affect."""
        if fixed := self.given.keys() & keys.keys():
            message = f"{min(fixed)} was given in memory, and cannot be replaced."
            raise InputError(message, "Call portbook.port again.")
        rebuilding = keys.keys() & {"forward_args", "outputs"}
        if rebuilding and self.has("loaded") and self.is_edited:
            message = f"job.model has been edited, and {min(rebuilding)} would build it anew."
            raise InputError(message, "Pass the edited model to portbook.port, with that key.")
        job = Job(self.recipe, self.given)
        job.source, job.results = self.source, self.results
        return job.current(Job.from_recipe(self.recipe, **keys).recipe)

    @property
    def is_edited(self) -> bool:
        return edit_stamp(self.model) != edit_stamp(self.original.model)

    @plain_torch()
    def quantized(self, *inputs: Any, **named: Any) -> Any:
        """Call the simulated port as you would call the model.

        A tuple of inputs gives a flat tuple.
        """
        if len(inputs) == 1 and isinstance(inputs[0], tuple | list):
            with self.working():
                return self.port(self.graph.checked([as_input(x) for x in inputs[0]]))
        names = self.calibration.input_names
        arguments = dict(zip(arguments_filled(names), inputs, strict=False)) | named
        given = as_inputs(arguments)
        fits = len(arguments) == len(inputs) + len(named) and given.keys() == set(names)
        if not fits or not all(map(is_array, given.values())):
            message = f"The port takes a tensor for each of {some(names, 8)}."
            raise InputError(message, "Pass those, and nothing else.")
        outputs = self.quantized([given[name] for name in names])
        if self.split:
            return self.split.rest(outputs)
        return nested_like(nested_outputs(self.model, self.calibration[0]), outputs)

    # The verdict.

    def checks(self, step: int) -> Iterator[Iterable[Finding]]:
        """What each step does, in order."""
        if step == 1:
            yield recipe_notes(self.source)
            yield self.loaded.findings
            yield self.samples.findings
            self.outputs  # noqa: B018  It raises what it finds.
            yield self.spare_outputs
        elif step == 2:
            yield self.host.findings
            yield self.rehearsal
            self.raise_if_fatal()
            yield self.preprocessing
            yield self.operators.findings
        elif step == 3:
            yield self.sample_check.or_stop()
            yield self.limits
            yield self.quantization.findings
            yield self.judgement
        elif step == 4:
            yield self.trace.findings
        elif step == 5:
            yield self.batch_check
            yield self.in_half
            yield self.outcome.findings if self.outcome else []
        else:
            raise InputError(f"There is no step {step}.", "The steps are 1 to 5.")
        yield unused_keys(self.recipe, step)

    def findings(self, step: int | None = None) -> Findings:
        """Those of one step; or of all, up to the first fault. Step 5 has most after `save`."""
        found = self.by_step([step] if step is not None else range(1, 6))
        return final_findings(found, self.outcome)

    def found_in(self, step: int) -> Findings:
        findings: list[Finding] = []
        try:
            with self.working():
                for found in self.checks(step):
                    findings += found
        except ModelFault as fault:
            findings += fault.findings
        return Findings(findings)

    def by_step(self, steps: Iterable[int], go_on: bool = False) -> dict[int, Findings]:
        """With `go_on`, past an error too, wherever the later steps still mean something."""
        found = {}
        for step in steps:
            found[step] = self.found_in(step)
            is_fatal = any(step == 1 or error.code in FATAL for error in found[step].errors)
            if is_fatal or (self.stops(found[step]) and not go_on):
                break
        return found

    def stops(self, findings: Findings) -> bool:
        judged = self.judgement if self.has("judgement") else []
        return any(error not in judged for error in findings.errors)

    @property
    def title(self) -> str:
        """Names the model's class and its weights."""
        kind = type(self.model).__name__ if self.has("loaded") else "The model"
        return f"{kind} ({self.recipe.origin}) for {self.recipe.chip.title}"

    @property
    def figures(self) -> list[str]:
        """The accuracy and the cost, in words."""
        metrics = self.score.with_final(self.outcome.score if self.outcome else None)
        bill, levels = self.quantization.bill, len(self.quantization.levels)
        return figure_lines(metrics, bill.as_json() if bill else None, levels, self.recipe)

    @property
    def verdict(self) -> Verdict:
        findings = self.findings()
        lines = [self.title]
        if self.has("score"):
            lines += self.figures
        if self.outcome and self.outcome.folder:
            folder = self.outcome.folder
            lines += [f"Saved in {folder}.", f"Next: {what_next(self.recipe, findings, folder)}"]
        else:
            lines.append("Nothing is saved yet.")
        return Verdict("Verdict", findings, lines)

    def __repr__(self) -> str:
        return repr(self.verdict)

    def _repr_html_(self) -> str:
        return self.verdict._repr_html_()

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        """Jupyter would ask for the text and for the HTML, and print an error for each."""
        try:
            shown: Verdict | Findings = self.verdict
        except InputError as error:
            shown = Findings([error.finding])
        return {"text/plain": repr(shown), "text/html": shown._repr_html_()}

    # Saving.

    def save(self, folder: str | Path) -> "Job":
        """Write the offline files with their verdict, and try them. Returns this job.

        `folder` must be new, empty, or from an earlier save. A fault raises ModelFault and leaves
        it as it was. A port that only loses too much is saved, marked as failed, with a warning.
        """
        refuse_other_files(Path(folder).expanduser())  # Before the slow part.
        self.follow(reload=True)
        self.write(Path(folder).expanduser())
        if (findings := self.findings()).errors:
            warnings.warn(f"{folder} is saved with the verdict {findings.summary}.", stacklevel=2)
        if sys.stderr.isatty():  # A notebook displays the job, and a log needs no advice.
            print(*self.verdict.lines[-2:], sep="\n", file=sys.stderr)
        return self

    def write(self, folder: Path) -> Outcome:
        refuse_other_files(folder)
        self.outcome = None
        before = self.findings()
        if self.stops(before):
            raise ModelFault(*before)
        port = self.port if self.recipe.chip.captured else None
        samples = self.graph.fitting(self.evaluation)
        parts = Parts(self.recipe, self.front, self.trace, port, self.task, samples)
        with self.working(), showing("Step 5 of 5: saving and trying"), saving_into(folder) as new:
            written = write_files(new, parts)
            reloaded = save.verify_offline(new)
            outcome = Outcome() if reloaded.errors else self.run_files(new, parts)
            outcome.findings = Findings(written + reloaded + outcome.findings)
            self.put_verdict(new, before, outcome)
        outcome.folder, outcome.path = str(folder), folder.absolute()
        self.outcome = outcome
        return outcome

    def put_verdict(self, folder: Path, before: Findings, outcome: Outcome) -> None:
        findings = Findings(
            (without_forecast(before) if outcome.score else before) + outcome.findings
        )
        metrics = self.score.with_final(outcome.score)
        write_verdict(folder, findings, metrics, [1, 2, 3, 4, 5], self.stamp(5))

    def run_files(self, folder: Path, parts: Parts) -> Outcome:
        outcome = RUNTIMES[self.recipe.chip.runtime].run(folder, parts, self.score)
        if outcome.findings.errors:
            known = {finding.code for finding in outcome.findings}
            causes = [
                cause for cause in check.explain(outcome.log, "en") if cause.code not in known
            ]
            outcome.findings = Findings(causes + outcome.findings)
        if outcome.score:
            outcome.findings += self.judged(outcome.score)
        return outcome

    # Measuring on a board.

    def board_inputs(self, folder: str | Path) -> Path:
        """Write the evaluation samples as `run_model run` reads them. Returns the folder."""
        self.follow(reload=True)
        with self.working(), showing("Writing the board's inputs"):
            self.trip().write_inputs(Path(folder).expanduser())
        return Path(folder).expanduser()

    def measure(self, folder: str | Path) -> "Job":
        """Judge the outputs that `run_model run` wrote into `folder`. Returns this job.

        Its verdict is then the measured one. So is the manifest's, if this job has saved one.
        """
        self.follow(reload=True)
        with self.working(), showing("Scoring the board's outputs"):
            score = self.trip().score(Path(folder).expanduser(), self.task)
            found = against_simulation(score, self.score) + self.judged(score)
            outcome = self.outcome or Outcome(folder="")
            kept = [
                finding
                for finding in without_forecast(outcome.findings)
                if finding.code not in REPLACED
            ]
            outcome = self.outcome = replace(outcome, findings=Findings(kept + found), score=score)
            if outcome.path and holds_files(outcome.path, self.stamp(5)):
                self.put_verdict(outcome.path, self.findings(), outcome)
        return self

    def trip(self) -> BoardTrip:
        if not self.recipe.chip.is_mlu:
            message = f"measure is for an MLU's board, and the target is {self.recipe.target}."
            raise InputError(message, "Leave it out: saving has tried those files already.")
        return BoardTrip(self.recipe, self.graph, self.port, self.graph.fitting(self.evaluation))


def final_findings(by_step: dict[int, Findings], outcome: Outcome | None) -> Findings:
    """A measured score takes the place of step 3's simulated one."""
    findings: list[Finding] = []
    for step, found in by_step.items():
        findings += without_forecast(found) if step == 3 and outcome and outcome.score else found
    return Findings(findings)


@plain_torch()
def port(model: nn.Module, calibration: Any, evaluation: Any = None, **recipe_keys: Any) -> Job:
    """Start a port of a model in memory. The job works on a copy of the model as it is now.

    Args:
        model: Your module. It is not changed.
        calibration: Samples to choose the scales with: a path, or any iterable of tensors, tuples
            or dicts with a batch axis, such as a DataLoader.
        evaluation: Samples to judge by, in the same forms. By default, a quarter of calibration.
        **recipe_keys: Those of docs/recipe.md. `decode` and `metric` may be functions.

    Returns:
        The job. Display it for its verdict, or call its `save`.
    """
    if keys := recipe_keys.keys() & {"model_args", "import_paths"}:
        raise InputError(
            f"{min(keys)} is for building a model, and yours is built.", "Leave it out."
        )
    groups = {"calibration": calibration, "evaluation": evaluation}
    paths = {key: source for key, source in groups.items() if isinstance(source, str | os.PathLike)}
    given: dict[str, Any] = {"model": copy_of(model)[0]}
    if callable(recipe_keys.get("decode")):
        given["decode"] = recipe_keys.pop("decode")
    if callable(recipe_keys.get("metric")):
        given["metric"], recipe_keys["metric"] = recipe_keys["metric"], IN_MEMORY
    job = Job(make_recipe({"model": IN_MEMORY, **paths, **recipe_keys}), given)
    for key, samples in groups.items():
        if samples is not None and key not in paths:
            job.given[key] = from_iterable(samples, key, job.model, job.recipe.task)
    return job
