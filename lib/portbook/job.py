"""One model on its way to one target: the five steps in order, and their verdict."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from torch import Tensor, nn

from . import check, load, quantize, save, trace
from .cache import graph_stamp, keys_stamp, read_cache, write_cache
from .check.host import Host
from .check.operators import Operators
from .check.preprocessing import check_preprocessing
from .check.unused import unused_keys
from .core.findings import Finding, Findings, InputError, ModelFault
from .core.folders import replacing_folder
from .core.keys import IN_MEMORY, Recipe
from .core.recipe import make_recipe, read_recipe, recipe_notes
from .core.running.copies import deep_copy
from .core.running.known import Known
from .core.running.memory import free_copies
from .core.running.progress import log_step, showing
from .core.running.seeds import plain_torch
from .core.samples import Samples
from .core.stamps import Stamp, library_stamp, model_stamps, samples_stamp
from .core.tensors import nested_like, nested_outputs
from .core.verdict import Verdict, without_forecast
from .graph import Graph, capture
from .graph.capture import FrontGraph
from .graph.front import Split
from .graph.plan import Port
from .graph.traced import Trace, examples_of
from .load import changes
from .load.arguments import pass_by_name
from .load.batches import from_iterable, has_class_labels
from .load.model import Loaded, copy_of
from .load.outputs import spare_outputs
from .load.samples import SampleSets
from .load.task import fit_task, load_task
from .load.tensors import as_input, flat_inputs
from .load.untrained import untrained_weights
from .quantize import Quantization
from .quantize.advice import Advisor
from .quantize.checks.classes import unseen_classes
from .quantize.checks.overflow import check_half
from .quantize.checks.readings import ask_for_task
from .quantize.checks.sanity import check_calibration, no_samples
from .quantize.checks.verdict import Fix, needs_fix
from .quantize.evaluation import Evaluator
from .save.folder import read_manifest, refuse_other_files
from .save.manifest import write_verdict
from .save.offline import causes_in_log, plan_offline, write_files
from .save.parts import Outcome, Parts
from .targets import TARGETS, Target, compiled_files, target_for
from .targets.advice import figure_lines, what_next
from .targets.cambricon.board.jobs import board_trip, measure_job
from .tasks import Task
from .tasks.score import Score

T = TypeVar("T")
STEPS = range(1, 6)
KEYS_OF: dict[str, int] = {}  # By result: the last step whose recipe keys it reads.
# With one of these, a capture or a trace could only fail again, further from the cause.
FATAL = ("hard-coded-device", "random-output")
SAVING = "Step 5 of 5: saving and trying"
UNTIL_SAVING = "Checks and quantizing go on. To save the port, add checkpoint to the recipe."
REUSED = Finding(
    "reused", "note", "Nothing has changed since the last run, so its quantization is reused."
)


def result(keys: int, doing: str = "") -> Callable[[Callable[["Job"], T]], "cached_property[T]"]:
    """A property that is computed once. It may use only results with the same `keys` or earlier."""

    def decorate(compute: Callable[["Job"], T]) -> "cached_property[T]":
        @wraps(compute)
        def computed(job: "Job") -> T:
            log_step(doing, job.logged)
            with plain_torch(), showing(doing), job.first_cause(compute.__name__):
                found = compute(job)
            if doing and job.has("loaded"):
                free_copies(job.loaded.model)
            return found

        KEYS_OF[compute.__name__] = keys
        return cached_property(computed)

    return decorate


@dataclass(frozen=True, eq=False, repr=False)
class Job:
    """A port that never changes. Its results, in docs/api.md, are computed when first used.

    Make one with `portbook.port` or `Job.from_recipe`.
    """

    recipe: Recipe
    given: dict[str, Any] = field(default_factory=dict)  # What is in memory, in place of a key.
    source: Path | None = None  # The recipe's file.
    cache: Path | None = None  # A folder for step 3's results.
    files: changes.Files = field(default_factory=dict)  # Those that step 1 has read.
    outcomes: list[Outcome] = field(default_factory=list)  # Of each save and measurement.
    logged: set[str] = field(default_factory=set)  # The steps that a log has been told of.

    def __post_init__(self) -> None:
        target_for(self.recipe)  # It refuses keys that do not suit the target.

    @property
    def target(self) -> Target:
        return TARGETS[self.recipe.target]

    @classmethod
    def from_recipe(cls, recipe: Recipe | Mapping[str, Any] | str | Path, **keys: Any) -> "Job":
        """The job for a recipe, its keys or its file. `keys` change it."""
        if isinstance(recipe, str | os.PathLike):
            return cls(read_recipe(recipe, **keys), source=Path(recipe).absolute())
        if isinstance(recipe, Recipe):
            recipe = recipe.model_dump(exclude_unset=True)
        return cls(make_recipe({**recipe, **keys}))

    def replace(self, **keys: Any) -> "Job":
        """A job with these keys changed. It shares the results that they do not affect."""
        if fixed := self.given.keys() & keys.keys():
            message = f"{min(fixed)} was given in memory, and cannot be replaced."
            raise InputError(message, "Call portbook.port again.")
        return self.for_recipe(Job.from_recipe(self.recipe, **keys).recipe)

    def for_recipe(self, recipe: Recipe, cache: Path | None = None) -> "Job":
        self.refuse_edits()
        # No result depends on what is accepted.
        before = self.recipe.model_copy(update={"accept": recipe.accept})
        same = [step for step in STEPS[:-1] if recipe.digest(step) == before.digest(step)]
        job = Job(recipe, self.given, self.source, cache, dict(self.files) if same else {})
        vars(job).update({name: x for name, x in vars(self).items() if KEYS_OF.get(name) in same})
        return job

    def has(self, result: str) -> bool:
        """Whether it has been computed."""
        return result in vars(self)

    # Step 1: load. Every result is made from `loaded.model`, which no caller gets to edit.

    @result(1, "Step 1 of 5: loading the model")
    def loaded(self) -> Loaded:
        with changes.noting_files(self.files, changes.recipe_files(self.recipe)):
            loaded = load.load_model(self.recipe, self.given.get("model"))
        if "model" not in self.given:
            changes.note_classes(self.files, loaded.model)
        return loaded

    @result(1, "Step 1 of 5: opening the samples")
    def samples(self) -> SampleSets:
        model = self.loaded.model
        with changes.noting_files(self.files):
            return load.load_samples(self.recipe, model, self.given)

    @cached_property
    def handed_out(self) -> tuple[nn.Module, dict[str, str]]:
        """The caller's copy of the model, and its stamps before any edit."""
        model = deep_copy(self.loaded.model, lazily=True)
        with suppress(InputError):  # A model can be looked at without samples.
            pass_by_name(model, self.calibration.input_names)
        return model, model_stamps(model)

    @property
    def model(self) -> nn.Module:
        return self.handed_out[0]

    @property
    def calibration(self) -> Samples:
        return self.samples.calibration

    @property
    def evaluation(self) -> Samples:
        return self.samples.evaluation

    @property
    def groups(self) -> tuple[Samples, Samples]:
        return self.calibration, self.evaluation

    def load_task(self) -> Task:
        return load_task(self.recipe, self.loaded.model, self.calibration, self.given)

    @result(1, "Step 1 of 5: running the model on every sample")
    def outputs(self) -> dict[str, Tensor]:
        """Those of the first sample, once the model has run on them all."""
        model, groups = self.loaded.model, self.groups
        with changes.noting_files(self.files):
            return load.try_model(model, *groups, task=self.load_task(), known=self.known)

    @result(1)
    def known(self) -> Known | None:
        """The model's outputs, if the saved files will be compared with them."""
        arithmetic = self.target.arithmetic
        return Known() if arithmetic.integer and not arithmetic.simulation_decides else None

    def run_on_samples(self) -> dict[str, Tensor]:
        """Raise ModelFault if the model fails on a sample."""
        return self.outputs

    @result(1)
    def spare_outputs(self) -> Findings:
        return spare_outputs(self.recipe, self.loaded.model, self.calibration, self.load_task())

    @result(1)
    def untrained(self) -> Findings:
        return untrained_weights(self.loaded.model, self.calibration[0])

    @result(3, "Step 1 of 5: reading the outputs")
    def task(self) -> Task:
        """What the outputs mean, with the recipe's `threshold` and `decode`."""
        task = fit_task(self.load_task(), self.loaded.model, *self.groups)
        if not self.split:
            return task
        return self.split.task_for_front(task, self.graph.fitting(self.calibration))

    # Step 2: check.

    @result(5)  # It reads vendor_python.
    def host(self) -> Host:
        return self.target.host(self.recipe)

    @result(2, "Step 2 of 5: rehearsing another device")
    def rehearsal(self) -> Findings:
        """What breaks on another device, and what makes two calls differ."""
        moved = check.rehearse(self.loaded.model, self.calibration, self.target)
        return Findings(moved + check.check_state(self.loaded.model, *self.groups))

    @result(3, "Step 2 of 5: checking the preprocessing")  # The task reads `threshold`.
    def preprocessing(self) -> Findings:
        """Whether another order of channels or another scaling suits the model far better."""
        return check_preprocessing(self.front, *self.groups, self.recipe, self.task)

    @result(2, "Step 2 of 5: capturing the graph")
    def graph(self) -> Graph:
        cut, task = self.recipe.cut, self.recipe.task
        return capture(self.loaded.model, *self.groups, target=self.target, cut=cut, task=task)

    @property
    def split(self) -> Split | None:
        """Where what follows the recipe's `cut` cannot be captured."""
        return self.graph.split if self.recipe.cut and isinstance(self.graph, FrontGraph) else None

    @property
    def front(self) -> nn.Module:
        """As much of the model as is traced and saved: all of it, unless it is split."""
        return self.split.front if self.split else self.loaded.model

    @result(2, "Step 2 of 5: checking the operators")
    def operators(self) -> Operators:
        """The graph's operators against the target, with all that the capture found."""
        table, doubtful = check.check_operators(self.graph, self.target)
        own = self.target.check(self, 2)
        return Operators(table, Findings(self.graph.findings + doubtful + own))

    # Step 3: quantize.

    @result(3)
    def limits(self) -> Findings:
        """The target's limits that depend on keys of step 3. `operators` has the rest."""
        return self.target.check(self, 3)

    @result(3, "Step 3 of 5: checking the samples")
    def sample_check(self) -> Findings:
        is_integer = self.target.arithmetic.integer
        found = check_calibration(self.front, *self.groups, self.task, is_integer)
        return Findings(self.preprocessing.errors + found)  # Then calibration is useless.

    @result(1)
    def vendor_scales(self) -> dict[str, Any] | None:
        path = self.recipe.vendor_checkpoint
        return load.read_vendor_scales(self.loaded.model, path) if path else None

    @result(3, "Step 3 of 5: reading the samples")
    def cache_stamp(self) -> str:
        """Of all that step 3 is made from."""
        stamp = Stamp(library_stamp(), keys_stamp(self.recipe), graph_stamp(self.graph))
        groups = filter(None, [*self.groups, self.evaluation.held_out_from])
        stamp.add(list(map(samples_stamp, groups)), self.vendor_scales, self.task.class_names)
        # The user's code that runs in step 3 is in no graph. It counts by the files that it reads.
        if self.runs_users_code or not self.target.rules:
            stamp.add(list(self.outputs), sorted(self.files.values()))
            stamp.add(sorted(model_stamps(self.loaded.model).items()))
            named = self.recipe.model, self.recipe.decode, self.recipe.metric
            stamp.add([os.path.basename(name or "") for name in named], self.recipe.model_args)
        return str(stamp)

    @property
    def runs_users_code(self) -> bool:
        """Whether a score depends on the user's `decode` or `metric`, or on what follows a cut."""
        return bool(self.task.decode or self.task.own_metric)

    def cached(self, name: str, compute: Callable[[], T]) -> T:
        """A result of step 3, from the cache if that has it."""
        if not self.cache or (name != "quantization" and self.runs_users_code):
            return compute()
        entry = self.cache / f"{name}.pt", self.cache_stamp, self.graph
        found = read_cache(*entry)
        if found is None:
            found = compute()
            write_cache(*entry, found)
        elif isinstance(found, Quantization):
            found.seconds = dict.fromkeys(found.seconds, 0.0)
            found.findings.append(REUSED)
            found.score = None  # It has an entry of its own.
        return found

    @result(3, "Step 3 of 5: quantizing")
    def quantization(self) -> Quantization:
        return self.cached("quantization", lambda: self.quantized_by(self.recipe))

    def quantized_by(self, recipe: Recipe) -> Quantization:
        scales = self.vendor_scales if recipe.vendor_checkpoint else None
        parts = self.graph, self.calibration, recipe, scales
        return quantize.quantize(*parts, task=self.task, evaluation=self.evaluation)

    @result(3)
    def port(self) -> Port:
        """The quantized model, exactly as it will be saved."""
        return quantize.make_port(self.graph, self.quantization)

    @plain_torch()
    def quantized(self, *inputs: Any, **named: Any) -> Any:
        """Call the simulated port as you would call the model.

        A tuple of inputs gives a flat tuple.
        """
        if len(inputs) == 1 and isinstance(inputs[0], tuple | list):
            return self.port(self.graph.checked([as_input(x) for x in inputs[0]]))
        outputs = self.quantized(flat_inputs(self.calibration.input_names, inputs, named))
        if self.split:
            return self.split.rest(outputs)
        return nested_like(nested_outputs(self.loaded.model, self.calibration[0]), outputs)

    @result(3)
    def final_operators(self) -> Operators:
        """The operators of the port, with what quantization has added."""
        return check.check_operators(self.port.graph, self.target)

    @result(3)
    def simulated(self) -> Evaluator:
        """Gives the score of any port of this graph."""
        return Evaluator(self.graph, self.evaluation, self.task)

    @result(3, "Step 3 of 5: scoring the port")
    def score(self) -> Score:
        """The task's metric and every output's, on the evaluation samples, simulated."""
        quantization = self.quantization
        return self.cached("score", lambda: quantization.score or self.simulated(self.port))

    @result(3, "Step 3 of 5: judging the port")
    def judgement(self) -> Findings:
        """The score against the recipe's limits. These errors fail a port, and let step 4 run."""
        causes = self.overflows(self.port)
        if self.target.arithmetic.integer:
            causes += unseen_classes(self.graph, self.calibration, self.score, self.task)
        found = self.target.judge(self, self.score)
        if self.calibration.is_noise:  # More of it would decide nothing.
            return Findings(causes + found.errors)
        return Findings(causes + found)

    @result(3, "Step 3 of 5: reading the outputs as other tasks")
    def other_tasks(self) -> Findings:
        """An error if no task is set, and the port would fail under one that it seems to have."""
        is_open = "task" not in self.recipe.model_fields_set and not self.runs_users_code
        if not is_open or not self.target.arithmetic.integer or self.judgement.errors:
            return Findings()

        def score_as(task: Task) -> Score:
            return replace(self.simulated, task=task)(self.port)

        return ask_for_task(tuple(self.outputs.values()), score_as, self.recipe)

    def needs_fix(self, score: Score) -> bool:
        """On made-up samples, a search for a better port would only waste time."""
        return needs_fix(score, self.recipe) and not self.calibration.is_noise

    def overflows(self, port: Port) -> Findings:
        worst = self.evaluation.only(self.score.worst_first[:8])
        return check_half(port, chain(worst, self.graph.fitting(self.calibration).spread(8)))

    def fix(self, score_of: Callable[[Samples, Port], Score] | None = None) -> Fix:
        """A change with which the port passes. `score_of` takes the simulation's place."""

        def simulated(samples: Samples, port: Port) -> Score:
            return replace(self.simulated, samples=samples)(port)

        parts = self.graph, self.calibration, self.recipe, self.task, self.quantization
        with showing("Searching for a port that passes"):
            advisor = Advisor(*parts, self.evaluation, score_of or simulated, self.quantized_by)
            return self.cached("fix", advisor.fix)

    # Step 4: trace.

    @result(2, "Step 4 of 5: tracing")
    def trace(self) -> Trace:
        """The float model's recordings.

        It is part of the verdict only for a target that saves it.
        """
        try:
            return trace.trace_model(self.front, *self.groups)
        except (ModelFault, InputError) as fault:
            if not self.target.rules:
                raise
            found = fault.findings if isinstance(fault, ModelFault) else Findings([fault.finding])
            examples = examples_of(self.front, *self.groups)
            return Trace(**vars(examples), module=None, errors=[], findings=found)

    # Step 5: save.

    @result(5)
    def batch_check(self) -> Findings:
        return self.target.check(self, 5)

    @property
    def unsavable(self) -> Findings:
        """Errors that stop only the saving: weights or scales that come from random numbers."""
        is_made_up = self.calibration.is_noise and self.target.arithmetic.integer
        return Findings(self.untrained + (no_samples() if is_made_up else []))

    @property
    def outcome(self) -> Outcome | None:
        """What the latest save or measurement has shown."""
        return self.outcomes[-1] if self.outcomes else None

    @property
    def parts(self) -> Parts:
        samples = self.graph.fitting(self.evaluation)
        if not self.target.rules:
            trace = self.trace.where_right()
            return Parts(self.recipe, self.front, trace, None, trace, self.task, samples)
        examples = examples_of(self.front, *self.groups)
        parts = Parts(self.recipe, self.front, examples, self.port, None, self.task, samples)
        return replace(parts, known=self.known or Known())

    def save(self, folder: str | Path) -> "Job":
        """Write the offline files with their verdict, and try them. Returns this job.

        `folder` must be new, empty, or from an earlier save. A port that fails raises ModelFault,
        and leaves the folder as it was.
        """
        # An earlier measurement on a board may fail it.
        self.write(Path(folder).expanduser()).findings.or_stop(self.recipe.accept)
        if sys.stderr.isatty():  # A notebook displays the job, and a log needs no advice.
            print(*self.verdict.lines[-2:], sep="\n", file=sys.stderr)
        return self

    @plain_torch()
    def write(self, folder: Path, earlier: Path | None = None) -> Outcome:
        """Save the files. They take the place of those in `earlier`, by default the same folder."""
        refuse_other_files(folder)  # Before the slow part.
        self.refuse_changes()
        self.outcomes.clear()
        self.findings().or_stop()
        log_step(SAVING, self.logged)
        with showing(SAVING), replacing_folder(folder) as new:
            with tempfile.TemporaryDirectory(prefix="portbook-") as scratch:
                parts = replace(self.parts, earlier=earlier or folder, scratch=Path(scratch))
                outcome = self.tried(new, parts)
            self.outcomes.append(outcome)
            self.findings().or_stop()
            if outcome.kept:
                outcome.score = outcome.kept
                outcome.findings += self.target.judge(self, outcome.kept)
            findings, score = self.findings(), outcome.score or self.score
            write_verdict(new, new, findings, score, outcome.readme, self.target.tried(findings))
            plan_offline(new, folder, compiled_files())
        outcome.folder, outcome.path = str(folder), folder.absolute()
        return outcome

    def tried(self, folder: Path, parts: Parts) -> Outcome:
        """Write the files into an empty folder, and run them as far as this machine can."""
        try:
            found = write_files(folder, parts, self.target)
        except ModelFault as fault:
            return Outcome(fault.findings)
        found += save.verify_offline(folder, parts)
        if self.target.runtime and not found.under(self.recipe.accept).errors:
            found += save.try_predict(folder, parts, self.target.saved_model(folder, parts))
        if found.under(self.recipe.accept).errors:
            return Outcome(found)
        outcome = self.target.run(folder, parts, self.score)
        judged = self.target.judge(self, outcome.score) if outcome.score else []
        outcome.findings = Findings(found + causes_in_log(outcome) + outcome.findings + judged)
        return outcome

    # Measuring on a board.

    def board_inputs(self, folder: str | Path, offline: str | Path | None = None) -> Path:
        """Write the evaluation samples as `run_model run` reads them. Returns the folder.

        `offline` is the saved bundle. By default it is the one that this job has saved.
        """
        with board_trip(self, offline) as trip, showing("Writing the board's inputs"):
            trip.write_inputs(Path(folder).expanduser())
        return Path(folder).expanduser()

    def measure(
        self, folder: str | Path, offline: str | Path | None = None, before: Findings | None = None
    ) -> "Job":
        """Judge the outputs that `run_model run` wrote into `folder`. Returns this job.

        The measured verdict becomes this job's, and that of the manifest and README in `offline`.
        `before` are the findings that the bundle was saved with, if its manifest lists none.
        """
        self.outcomes.append(measure_job(self, Path(folder).expanduser(), offline, before))
        return self

    # The verdict.

    def checks(self, step: int) -> Iterator[Iterable[Finding]]:
        """What each step does, in order."""
        if step == 1:
            yield recipe_notes(self.source)
            yield self.loaded.findings
            yield self.samples.findings
            self.run_on_samples()
            yield self.spare_outputs
            yield [replace(found, severity="note", fix=UNTIL_SAVING) for found in self.untrained]
        elif step == 2:
            yield self.host.findings
            yield self.rehearsal
            self.raise_if_fatal()
            yield self.preprocessing
            yield self.operators.findings
        elif step == 3:
            yield self.sample_check.or_stop(self.recipe.accept)
            yield self.limits
            yield self.quantization.findings
            yield self.judgement
            yield self.other_tasks
        elif step == 4:
            yield [] if self.target.rules else self.trace.findings
        elif step == 5:
            yield self.unsavable
            yield self.batch_check
            yield self.outcome.findings if self.outcome else []
        else:
            raise InputError(f"There is no step {step}.", "The steps are 1 to 5.")
        yield unused_keys(self.recipe, step, self.target.keys)

    def by_step(self, steps: Iterable[int], go_on: bool = False) -> dict[int, Findings]:
        """Up to the first fault. With `go_on`, past it where later steps still mean something."""
        self.refuse_changes()
        found = {}
        for step in steps:
            findings: list[Finding] = []
            try:
                for more in self.checks(step):
                    findings += more
            except ModelFault as fault:
                findings += fault.findings
            found[step] = Findings(findings).under(self.recipe.accept)
            is_fatal = any(step == 1 or error.code in FATAL for error in found[step].errors)
            if is_fatal or (self.stops(found[step]) and not go_on):
                break
        self.refuse_changes()  # The steps may have taken minutes.
        return found

    def stops(self, findings: Findings) -> bool:
        judged = self.judgement + self.other_tasks if self.has("judgement") else []
        counted = Findings(judged).under(self.recipe.accept)
        return any(error not in counted for error in findings.errors)

    def findings(self, step: int | None = None) -> Findings:
        """Those of one step; or of all, up to the first fault. Step 5 has most after `save`."""
        if step is None and self.outcome and self.outcome.is_whole:
            self.refuse_changes()
            return self.outcome.findings.under(self.recipe.accept)
        found = self.by_step(STEPS if step is None else [step])
        if 3 in found and self.outcome and self.outcome.score:  # It takes the simulation's place.
            found[3] = without_forecast(found[3])
        return Findings(chain(*found.values()))

    def refuse_changes(self) -> None:
        """Raise InputError if the job's files, or `job.model`, differ from what was loaded."""
        changes.refuse_changed_files(self.files)
        self.refuse_edits()

    def refuse_edits(self) -> None:
        if self.has("handed_out"):
            changes.refuse_edits(*self.handed_out, self.loaded.model, lambda: self.calibration[0])

    @contextmanager
    def first_cause(self, name: str) -> Iterator[None]:
        """If computing this result fails, raise what an earlier step knows of the cause."""
        try:
            yield
        except Exception as error:  # Whatever it is, it is raised again.
            changes.refuse_changed_files(self.files)
            if KEYS_OF[name] > 1 and not isinstance(error, InputError):
                self.run_on_samples()
                if name != "rehearsal":
                    self.raise_if_fatal()
            raise

    def raise_if_fatal(self) -> None:
        if any(error.code in FATAL for error in self.rehearsal.errors):
            raise ModelFault(*self.rehearsal) from None

    @property
    def title(self) -> str:
        """Names the model's class and its weights."""
        kind = type(self.loaded.model).__name__ if self.has("loaded") else "The model"
        return f"{kind} ({self.recipe.origin}) for {self.target.title}"

    @property
    def verdict(self) -> Verdict:
        findings, outcome = self.findings(), self.outcome or Outcome()
        lines = [self.title]
        if outcome.is_whole and outcome.score:
            lines.append(repr(outcome.score))
        elif self.has("score"):
            bill, levels = self.quantization.bill, len(self.quantization.levels)
            metrics = (outcome.score or self.score).as_json()
            tried = self.target.tried(findings)
            lines += figure_lines(metrics, bill.as_json() if bill else None, levels, tried)
        if outcome.path:
            command = self.target.next_command(outcome.folder, read_manifest(outcome.path))
            lines += [f"Saved in {outcome.folder}.", f"Next: {what_next(findings, command)}"]
        else:
            lines.append("Nothing is saved yet.")
        return Verdict("Verdict", findings, lines)

    def __repr__(self) -> str:
        """The title alone. It computes nothing, since a debugger or a log may ask at any time."""
        return f"<Job: {self.title}>"

    def __str__(self) -> str:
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
        message = f"{min(keys)} is for building a model, and yours is built."
        raise InputError(message, "Leave it out.")
    groups = {"calibration": calibration, "evaluation": evaluation}
    paths = {key: source for key, source in groups.items() if isinstance(source, str | os.PathLike)}
    given: dict[str, Any] = {"model": copy_of(model)[0]}
    if callable(recipe_keys.get("decode")):
        given["decode"] = recipe_keys.pop("decode")
    if callable(recipe_keys.get("metric")):
        given["metric"], recipe_keys["metric"] = recipe_keys["metric"], IN_MEMORY
    job = Job(make_recipe({"model": IN_MEMORY, **paths, **recipe_keys}), given)
    is_open = not (job.recipe.model_fields_set | given.keys()) & {"task", "metric", "decode"}
    task = None if is_open else job.recipe.task
    for key, samples in groups.items():
        if samples is not None and key not in paths:
            job.given[key] = from_iterable(samples, key, job.loaded.model, task)
    judged = job.given.get("calibration" if evaluation is None else "evaluation")
    if is_open and judged and has_class_labels(judged, job.loaded.model):
        return job.replace(task="classification")
    return job
