"""What each step computes, and from what. A result is computed once, when it is first used."""

from collections.abc import Callable, Mapping
from functools import cached_property, wraps
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from . import check, load, quantize, trace
from .check.host import Host
from .check.operators import Operators
from .check.preprocessing import check_preprocessing
from .core.findings import Findings, InputError, ModelFault
from .core.keys import Recipe
from .core.samples import Samples
from .core.stamps import Stamp, library_stamp, model_stamp, samples_stamp, step_stamp, weights_stamp
from .graph import Graph, capture
from .graph.capture import FrontGraph
from .graph.front import Split
from .graph.plan import Port
from .graph.traced import Trace
from .load.model import Loaded
from .load.outputs import spare_outputs
from .load.samples import SampleSets
from .load.task import fit_task, load_task, task_stamp
from .quantize import Quantization
from .quantize.checks.classes import unseen_classes
from .quantize.checks.overflow import check_half
from .quantize.checks.sanity import check_calibration
from .quantize.vendor.imported import beside_vendor
from .save.offline import RUNTIMES
from .save.runtime import Outcome
from .tasks import Task
from .tasks.score import Score

T = TypeVar("T")
STEP_OF: dict[str, int] = {}  # By result: the step whose recipe keys it depends on; 0 is loading.
# With one of these, a capture or a trace could only fail again, further from the cause.
FATAL = ("hard-coded-device", "random-output")


def once(step: int) -> Callable[[Callable[["Results"], T]], "cached_property[T]"]:
    """A result that is computed on first use. If that fails, an earlier step may know why."""

    def decorate(compute: Callable[["Results"], T]) -> "cached_property[T]":
        @wraps(compute)
        def with_first_cause(job: "Results") -> T:
            if step > 1:
                job.stamp(step)  # Before the result, so that `save` notices any later change.
            try:
                with torch.inference_mode(False):  # The caller's would break ranking and rehearsal.
                    return compute(job)
            except InputError:
                raise
            except Exception:
                if step > 1:
                    job.outputs  # noqa: B018  This raises if the model fails on a sample.
                if step > 1 and compute.__name__ != "rehearsal":
                    job.raise_if_fatal()
                raise

        STEP_OF[compute.__name__] = step
        return cached_property(with_first_cause)

    return decorate


class Results:
    """A recipe, a model and its samples, and each step's results. `Job` adds the verdict."""

    def __init__(self, recipe: Recipe, given: Mapping[str, Any] | None = None) -> None:
        """`given` holds what is in memory in place of a key: model, calibration or evaluation."""
        self.recipe = recipe
        self.given = dict(given or {})
        self.source: Path | None = None  # The recipe's file, if it has one.
        self.as_loaded: str | None = None  # The first `subject`, before any change in memory.
        self.outcome: Outcome | None = None  # Of step 5, once the files are saved.
        # Takes a slow result's name and the function that computes it. A run folder caches them.
        self.remember: Callable[[str, Callable[[], Any]], Any] = lambda name, compute: compute()

    def has(self, result: str) -> bool:
        """Whether it has been computed."""
        return result in vars(self)

    # Step 1: load.

    @once(0)
    def loaded(self) -> Loaded:
        return load.load_model(self.recipe, self.given.get("model"))

    @once(0)
    def samples(self) -> SampleSets:
        return load.load_samples(self.recipe, self.model, self.given)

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

    @once(1)
    def weights(self) -> str:
        """The stamp of the model's tensors, which is quick to take again."""
        return weights_stamp(self.model)

    @once(1)
    def behaviour(self) -> str:
        return model_stamp(self.model, *self.groups)

    @once(1)
    def subject(self) -> str:
        """The stamp of the model and the samples."""
        samples = [samples_stamp(group) for group in self.groups]
        task = task_stamp(self.load_task(), self.model, self.evaluation)
        parts = self.weights, self.behaviour, samples, task, self.vendor_scales
        stamp = str(Stamp(library_stamp(), *parts))
        self.as_loaded = self.as_loaded or stamp
        return stamp

    @once(1)
    def outputs(self) -> dict[str, Tensor]:
        """Those of the first sample, once the model has run on them all."""
        return load.try_model(self.model, *self.groups, task=self.load_task())

    @once(3)
    def task(self) -> Task:
        """What the outputs mean, with the recipe's `threshold` and `decode`."""
        task = fit_task(self.load_task(), self.model, *self.groups)
        if not self.split:
            return task
        return self.split.task_for_front(task, self.graph.fitting(self.calibration))

    @once(1)
    def spare_outputs(self) -> Findings:
        return spare_outputs(self.recipe, self.model, self.calibration, self.load_task())

    def load_task(self) -> Task:
        return load_task(self.recipe, self.model, self.calibration, self.given.get("decode"))

    # Step 2: check.

    @once(5)  # It reads vendor_python.
    def host(self) -> Host:
        return check.probe_host(self.recipe)

    @once(2)
    def rehearsal(self) -> Findings:
        """What breaks on another device, and what makes two calls differ."""
        moved = check.rehearse(self.model, self.calibration, self.recipe.chip)
        return Findings(moved + check.check_state(self.model, *self.groups))

    @once(2)
    def preprocessing(self) -> Findings:
        """Whether another order of channels or another scaling suits the model far better."""
        return check_preprocessing(self.front, *self.groups, self.recipe, self.task)

    @once(2)
    def graph(self) -> Graph:
        recipe = self.recipe
        # With the user's own `decode`, nothing says that the model's tail decodes boxes.
        task = "tensor" if recipe.decode or "decode" in self.given else recipe.task
        return capture(self.model, *self.groups, target=recipe.chip, cut=recipe.cut, task=task)

    @property
    def split(self) -> Split | None:
        """Where what follows the recipe's `cut` cannot be captured."""
        return self.graph.split if self.recipe.cut and isinstance(self.graph, FrontGraph) else None

    @property
    def front(self) -> nn.Module:
        """As much of the model as is traced and saved: all of it, unless it is split."""
        return self.split.front if self.split else self.model

    @once(2)
    def operators(self) -> Operators:
        """The graph's operators against the target, with all that the capture found."""
        target = self.recipe.chip
        idle = check.unreached_layers(self.model, self.calibration, target)
        table, doubtful = check.check_operators(self.graph, target)
        unwritable = RUNTIMES[target.runtime].check(self.graph, self.recipe)
        return Operators(table, Findings(idle + self.graph.findings + doubtful + unwritable))

    # Step 3: quantize.

    @once(3)
    def sample_check(self) -> Findings:
        found = check_calibration(self.front, *self.groups, self.recipe, self.task)
        return Findings(self.preprocessing.errors + found)  # Calibration would be in vain.

    @once(3)
    def quantization(self) -> Quantization:
        def compute() -> Quantization:
            labelled = bool(self.evaluation.labels)
            scales = self.vendor_scales
            return quantize.quantize(
                self.graph, self.calibration, self.recipe, scales, labelled, self.task
            )

        return self.remember("quantization", compute)

    @once(3)
    def port(self) -> Port:
        """The quantized model, exactly as it will be saved."""
        return quantize.make_port(self.graph, self.quantization)

    @once(3)
    def final_operators(self) -> Operators:
        """The operators of the port, with what quantization has added."""
        return check.check_operators(self.port.graph, self.recipe.chip)

    @once(3)
    def score(self) -> Score:
        """The task's metric and every output's, on the evaluation samples, simulated."""

        def compute() -> Score:
            return quantize.evaluate(self.graph, self.port, self.evaluation, self.task)

        return compute() if self.task.decode else self.remember("score", compute)

    @once(3)
    def judgement(self) -> Findings:
        """The score against the recipe's limits. These errors fail a port, and do not stop it."""
        score, graph = self.score, self.graph
        worst = self.evaluation.only(score.worst_first[:8])
        causes = check_half(self.port, chain(worst, graph.fitting(self.calibration).spread(8)))
        if self.recipe.chip.integer:
            causes += unseen_classes(graph, self.calibration, score, self.task)
        if self.vendor_scales:
            causes.append(beside_vendor(score, self.own_score))
        return Findings(causes + quantize.judge(score, self.quantization, self.recipe))

    @once(3)
    def own_score(self) -> Score:
        """What portbook's own quantization makes of a vendor_checkpoint's weights."""

        def compute() -> Score:
            graph, labelled = self.graph, bool(self.evaluation.labels)
            own = quantize.quantize(graph, self.calibration, self.recipe, None, labelled, self.task)
            port = quantize.make_port(graph, own)
            return quantize.evaluate(graph, port, self.evaluation, self.task)

        return compute() if self.task.decode else self.remember("own_score", compute)

    # Step 4: trace.

    @once(2)
    def trace(self) -> Trace:
        for_libtorch = not self.recipe.chip.is_mlu
        return trace.trace_model(self.front, *self.groups, for_libtorch=for_libtorch)

    # Step 5: save.

    @once(5)
    def batch_check(self) -> Findings:
        runtime = RUNTIMES[self.recipe.chip.runtime]
        return runtime.check_batch(self.recipe, self.front, self.graph, self.calibration)

    # For all the steps.

    def raise_if_fatal(self) -> None:
        if any(error.code in FATAL for error in self.rehearsal.errors):
            raise ModelFault(*self.rehearsal) from None

    def stamp(self, step: int) -> str:
        """Of all that this step's results are made from."""
        return step_stamp(self.subject, self.recipe, step)
