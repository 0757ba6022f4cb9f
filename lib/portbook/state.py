"""The one owner of staleness: results that are computed once, and kept while they still hold."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import wraps
from pathlib import Path
from typing import Any, Self, TypeVar

from torch import nn

from . import load
from .core.findings import Findings, InputError, ModelFault
from .core.keys import Recipe
from .core.running.copies import deep_copy
from .core.running.progress import showing
from .core.running.seeds import plain_torch
from .core.samples import Samples
from .core.stamps import (
    Stamp,
    edit_stamp,
    library_stamp,
    model_stamp,
    samples_stamp,
    step_stamp,
    weights_stamp,
)
from .load.arguments import pass_by_name
from .load.model import Loaded
from .load.samples import SampleSets
from .load.task import load_task, task_stamp
from .save.runtime import Outcome
from .tasks import Task

T = TypeVar("T")
KEYS_OF: dict[str, int] = {}  # By result: the last step whose recipe keys it reads; 0 is loading.
MODEL_KEYS = """
    model model_args forward_args outputs checkpoint weights_key vendor_checkpoint import_paths
""".split()


def once(keys: int, doing: str = "") -> Callable[[Callable[[Any], T]], T]:
    """A property that is computed on first use, and again after its model has been edited.

    It may use only results with the same `keys` or earlier ones; a test holds that.
    """

    def decorate(compute: Callable[[Any], T]) -> Any:
        name = compute.__name__
        KEYS_OF[name] = keys

        @wraps(compute)
        def result(job: "JobState") -> T:
            if name in job.results and not keys:
                return job.results[name]
            with job.working():
                if name not in job.results:
                    job.results[name] = job.computed(compute, keys, doing)
                return job.results[name]

        return property(result)

    return decorate


class JobState:
    """A recipe with its model and samples, and the results that were made from them."""

    def __init__(self, recipe: Recipe, given: Mapping[str, Any] | None = None) -> None:
        """`given` holds what is in memory in place of a key: model, calibration or evaluation."""
        self.recipe = recipe
        self.given = dict(given or {})
        self.source: Path | None = None  # The recipe's file, if it has one.
        self.results: dict[str, Any] = {}
        self.outcome: Outcome | None = None  # Of step 5, once the files are saved.
        self.is_working = False
        # Takes a slow result's name and the function that computes it. A run folder caches them.
        self.remember: Callable[[str, Callable[[], Any]], Any] = lambda name, compute: compute()

    def has(self, result: str) -> bool:
        """Whether it has been computed."""
        return result in self.results

    @contextmanager
    def working(self) -> Iterator[None]:
        """A call from outside first looks for edits of the model. The calls inside it need not."""
        if self.is_working:
            yield
            return
        self.is_working = True
        try:
            self.follow()
            with plain_torch():
                yield
        finally:
            self.is_working = False

    def computed(self, compute: Callable[[Any], T], keys: int, doing: str) -> T:
        # The stamps come before the result, so that any later change shows.
        if keys and compute.__name__ != "as_used":
            _ = self.source_stamp if keys > 1 else self.as_used
        if not doing:
            return compute(self)
        with showing(doing):
            return compute(self)

    # What the results are made from.

    @once(0, "Step 1 of 5: loading the model")
    def original(self) -> Loaded:
        """Never handed out, so that a change of its files can be told from an edit of `model`."""
        return load.load_model(self.recipe, self.given.get("model"))

    @once(0)
    def loaded(self) -> Loaded:
        return Loaded(deep_copy(self.original.model), self.original.findings)

    @once(0, "Step 1 of 5: opening the samples")
    def samples(self) -> SampleSets:
        return self.given.get("samples") or load.load_samples(self.recipe, self.model, self.given)

    @property
    def model(self) -> nn.Module:
        return self.loaded.model

    @property
    def calibration(self) -> Samples:
        return self.samples.calibration

    @property
    def evaluation(self) -> Samples:
        return self.samples.evaluation

    @property
    def groups(self) -> tuple[Samples, Samples]:
        return self.calibration, self.evaluation

    @once(0)
    def vendor_scales(self) -> dict[str, Any] | None:
        path = self.recipe.vendor_checkpoint
        return load.read_vendor_scales(self.model, path) if path else None

    def load_task(self) -> Task:
        return load_task(self.recipe, self.model, self.calibration, self.given)

    # Their stamps.

    @once(1)
    def as_used(self) -> str:
        """The model's `edit_stamp` before its first result. It is quick to take again."""
        return edit_stamp(self.model)

    @once(1, "Step 1 of 5: reading the samples")
    def source_stamp(self) -> str:
        """The stamp of the model and the samples."""
        samples = [samples_stamp(group) for group in self.groups]
        behaviour = model_stamp(self.model, *self.groups)
        task = task_stamp(self.load_task(), self.model, self.evaluation)
        parts = weights_stamp(self.model), behaviour, samples, task, self.vendor_scales
        return str(Stamp(library_stamp(), *parts))

    def stamp(self, step: int) -> str:
        """Of all that this step's results are made from."""
        source_stamp = self.source_stamp
        if step == 1:  # A correction such as .eval() changes only what loading finds.
            source_stamp = str(Stamp(source_stamp, self.loaded.findings, self.samples.findings))
        return step_stamp(source_stamp, self.recipe, step)

    # What follows from a change.

    def current(self, recipe: Recipe | None = None, reload: bool = False) -> Self:
        """The job for `recipe` as it is now. It shares each of these results that still holds.

        With `reload`, the files are read again. An edit of `model` stays, unless they have changed.
        """
        new = copy.copy(self)
        new.recipe = recipe or self.recipe
        new.given = dict(self.given)
        new.results = {}
        new.outcome = None
        new.is_working = True
        if self.has("loaded") and model_keys(new.recipe) == model_keys(self.recipe):
            with suppress(InputError, ModelFault), plain_torch():
                # If loading fails now, nothing is shared, and the next use says why.
                if self.reloaded_as(new) if reload else self.shared_with(new):
                    self.hand_on(new)
        new.is_working = False
        return new

    def shared_with(self, new: Self) -> bool:
        """Give `new` the model and, if it has the same keys, the samples. Do the results hold?"""
        if new.recipe.digest(1) != self.recipe.digest(1):
            loaded = Loaded(deep_copy(self.model), self.loaded.findings)
            new.results = {"original": self.original, "loaded": loaded}
            return False
        new.results = {name: result for name, result in self.results.items() if not KEYS_OF[name]}
        return self.has("as_used") and self.results["as_used"] == edit_stamp(self.model)

    def reloaded_as(self, new: Self) -> bool:
        """Give `new` the model, if its files still give the same one. Do the results hold?"""
        stamps = set()
        for model in (self.original.model, new.original.model):
            pass_by_name(model, new.calibration.input_names)
            stamps.add((weights_stamp(model), model_stamp(model, *new.groups)))
        if len(stamps) > 1:
            return False
        pass_by_name(self.model, new.calibration.input_names)
        new.results["loaded"] = Loaded(self.model, new.original.findings)
        return self.has("source_stamp") and self.results["source_stamp"] == new.source_stamp

    def hand_on(self, new: Self) -> None:
        holds = {keys: new.recipe.digest(keys) == self.recipe.digest(keys) for keys in range(1, 6)}
        new.results |= {
            name: result for name, result in self.results.items() if holds.get(KEYS_OF[name])
        }
        new.outcome = self.outcome if holds[5] else None

    def follow(self, recipe: Recipe | None = None, reload: bool = False) -> None:
        """Become `current`, in place, so that a notebook's `job` stays the right one."""
        new = self.current(recipe, reload)
        self.recipe, self.results, self.outcome = new.recipe, new.results, new.outcome

    def take(self, model: nn.Module, calibration: Samples, evaluation: Samples) -> None:
        """Go on with these, in place of what the recipe names."""
        loaded = self.results.get("original", Loaded(model, Findings()))
        samples = self.results.get("samples", SampleSets(calibration, evaluation, Findings()))
        if samples[:2] != (calibration, evaluation) or not self.has("samples"):
            samples = self.given["samples"] = SampleSets(calibration, evaluation, samples.findings)
        self.results = {
            "original": loaded,
            "loaded": loaded._replace(model=model),
            "samples": samples,
        }
        self.outcome = None


def model_keys(recipe: Recipe) -> dict[str, Any]:
    keys = recipe.model_dump(include=set(MODEL_KEYS))
    # YOLOv5's head may be wider than its classes only where there is a decode.
    return keys | {"decode": recipe.model == "yolov5" and bool(recipe.decode)}
