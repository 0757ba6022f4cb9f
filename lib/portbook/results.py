"""What each step computes, and from what. A result is computed once, when it is first used."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from typing import Any, TypeVar

from torch import Tensor, nn

from . import check, load, quantize, trace
from .check.host import Host
from .check.operators import Operators
from .check.preprocessing import check_preprocessing
from .core.findings import Finding, Findings, InputError, ModelFault
from .core.keys import Recipe
from .graph import Graph, capture
from .graph.capture import FrontGraph
from .graph.front import Split
from .graph.plan import Port
from .graph.torch13.limits import past_limits
from .graph.traced import Trace
from .load.outputs import spare_outputs
from .load.task import fit_task
from .quantize import Quantization
from .quantize.advice import Advisor
from .quantize.checks.classes import unseen_classes
from .quantize.checks.overflow import check_half
from .quantize.checks.sanity import check_calibration
from .quantize.checks.verdict import Fix, misses, needs_fix
from .quantize.evaluation import Evaluator
from .quantize.vendor.firstconv import pixels_for
from .quantize.vendor.imported import beside_vendor
from .save.cambricon.measure import FIND_THE_LAYER, against_simulation
from .save.offline import RUNTIMES
from .save.onnx.measure import score_as_file
from .state import JobState, once
from .tasks import Task
from .tasks.score import Score

T = TypeVar("T")
# With one of these, a capture or a trace could only fail again, further from the cause.
FATAL = ("hard-coded-device", "random-output")


class Results(JobState):
    """Each step's results. `Job` adds the verdict."""

    def computed(self, compute: Callable[[Any], T], keys: int, doing: str) -> T:
        try:
            return super().computed(compute, keys, doing)
        except InputError:
            raise
        except Exception:  # Whatever it is, an earlier step may know why. It is raised again.
            if keys > 1:
                self.outputs  # noqa: B018  This raises if the model fails on a sample.
            if keys > 1 and compute.__name__ != "rehearsal":
                self.raise_if_fatal()
            raise

    # Step 1: load.

    @once(1, "Step 1 of 5: running the model on every sample")
    def outputs(self) -> dict[str, Tensor]:
        """Those of the first sample, once the model has run on them all."""
        return load.try_model(self.model, *self.groups, task=self.load_task())

    @once(3, "Step 1 of 5: reading the outputs")
    def task(self) -> Task:
        """What the outputs mean, with the recipe's `threshold` and `decode`."""
        task = fit_task(self.load_task(), self.model, *self.groups)
        if not self.split:
            return task
        return self.split.task_for_front(task, self.graph.fitting(self.calibration))

    @once(1)
    def spare_outputs(self) -> Findings:
        return spare_outputs(self.recipe, self.model, self.calibration, self.load_task())

    # Step 2: check.

    @once(5)  # It reads vendor_python.
    def host(self) -> Host:
        return check.probe_host(self.recipe)

    @once(2, "Step 2 of 5: rehearsing another device")
    def rehearsal(self) -> Findings:
        """What breaks on another device, and what makes two calls differ."""
        moved = check.rehearse(self.model, self.calibration, self.recipe.chip)
        return Findings(moved + check.check_state(self.model, *self.groups))

    @once(3, "Step 2 of 5: checking the preprocessing")  # The task reads `threshold`.
    def preprocessing(self) -> Findings:
        """Whether another order of channels or another scaling suits the model far better."""
        return check_preprocessing(self.front, *self.groups, self.recipe, self.task)

    @once(2, "Step 2 of 5: capturing the graph")
    def graph(self) -> Graph:
        target, cut, task = self.recipe.chip, self.recipe.cut, self.recipe.task
        return capture(self.model, *self.groups, target=target, cut=cut, task=task)

    @property
    def split(self) -> Split | None:
        """Where what follows the recipe's `cut` cannot be captured."""
        return self.graph.split if self.recipe.cut and isinstance(self.graph, FrontGraph) else None

    @property
    def front(self) -> nn.Module:
        """As much of the model as is traced and saved: all of it, unless it is split."""
        return self.split.front if self.split else self.model

    @once(2, "Step 2 of 5: checking the operators")
    def operators(self) -> Operators:
        """The graph's operators against the target, with all that the capture found."""
        target = self.recipe.chip
        idle = check.unreached_layers(self.model, self.calibration, target)
        table, doubtful = check.check_operators(self.graph, target)
        unwritable = RUNTIMES[target.runtime].check(self.graph, self.recipe)
        return Operators(table, Findings(idle + self.graph.findings + doubtful + unwritable))

    # Step 3: quantize.

    @once(3)
    def limits(self) -> Findings:
        """The vendor's limits that depend on half_input or firstconv. `operators` has the rest."""
        if not self.recipe.chip.is_mlu:
            return Findings()
        pixels = pixels_for(self.graph, self.graph.fitting(self.calibration), self.recipe)
        found = past_limits(self.graph, self.recipe.half_input, firstconv=bool(pixels))
        return Findings(finding for finding in found if finding not in past_limits(self.graph))

    @once(3, "Step 3 of 5: checking the samples")
    def sample_check(self) -> Findings:
        found = check_calibration(self.front, *self.groups, self.recipe, self.task)
        return Findings(self.preprocessing.errors + found)  # Then calibration is useless.

    @once(3, "Step 3 of 5: quantizing")
    def quantization(self) -> Quantization:
        return self.remember("quantization", lambda: self.quantized_by(self.recipe))

    def quantized_by(self, recipe: Recipe) -> Quantization:
        scales = self.vendor_scales if recipe.vendor_checkpoint else None
        return quantize.quantize(
            self.graph, self.calibration, recipe, scales, task=self.task, evaluation=self.evaluation
        )

    @once(3)
    def port(self) -> Port:
        """The quantized model, exactly as it will be saved."""
        return quantize.make_port(self.graph, self.quantization)

    @once(3)
    def final_operators(self) -> Operators:
        """The operators of the port, with what quantization has added."""
        return check.check_operators(self.port.graph, self.recipe.chip)

    @once(3, "Step 3 of 5: scoring the port")
    def score(self) -> Score:
        """The task's metric and every output's, on the evaluation samples, simulated."""
        return self.scored("score", lambda: self.quantization.score or self.simulated(self.port))

    @once(3)
    def simulated(self) -> Evaluator:
        """Gives the score of any port of this graph."""
        return Evaluator(self.graph, self.evaluation, self.task)

    def scored(self, name: str, compute: Callable[[], T]) -> T:
        """No stamp says all that the user's `decode` or `metric` does, so those run again."""
        if self.task.decode or self.task.own_metric:
            return compute()
        return self.remember(name, compute)

    @once(3, "Step 3 of 5: judging the port")
    def judgement(self) -> Findings:
        """The score against the recipe's limits. These errors fail a port, and do not stop it."""
        score, graph = self.score, self.graph
        causes = self.overflows(self.port)
        if self.recipe.chip.integer:
            causes += unseen_classes(graph, self.calibration, score, self.task)
        if self.vendor_scales:
            causes.append(beside_vendor(score, self.own_score))
        return Findings(causes + self.judged(score))

    def overflows(self, port: Port) -> Findings:
        worst = self.evaluation.only(self.score.worst_first[:8])
        return check_half(port, chain(worst, self.graph.fitting(self.calibration).spread(8)))

    def judged(self, score: Score) -> Findings:
        """With a fix that has been tried, if this score decides the verdict and misses."""
        decides = self.recipe.chip.is_mlu or score.basis == "measured"
        fix = None
        is_board = "board" in score.details  # Only its simulation can be tried here.
        if is_board and against_simulation(score, self.score).verdict != "pass":
            fix = Fix(FIND_THE_LAYER)
        elif decides and needs_fix(self.score if is_board else score, self.recipe):
            fix = self.fix
        return quantize.judge(score, self.quantization, self.recipe, fix)

    @once(3, "Searching for a port that passes")
    def fix(self) -> Fix:
        def measured(port: Port) -> Score:
            samples = self.graph.fitting(self.evaluation)
            return score_as_file(port, self.front, self.trace, samples, self.task)

        score_of = self.simulated if self.recipe.chip.is_mlu else measured
        parts = self.graph, self.calibration, self.recipe, self.task, self.quantization
        return self.scored("fix", Advisor(*parts, score_of, self.quantized_by).fix)

    @once(3)
    def own_score(self) -> Score:
        """What portbook's own quantization makes of a vendor_checkpoint's weights."""

        def compute() -> Score:
            result = self.quantized_by(self.recipe.model_copy(update={"vendor_checkpoint": None}))
            return result.score or self.simulated(quantize.make_port(self.graph, result))

        return self.scored("own_score", compute)

    # Step 4: trace.

    @once(2, "Step 4 of 5: tracing")
    def trace(self) -> Trace:
        for_libtorch = not self.recipe.chip.is_mlu
        return trace.trace_model(self.front, *self.groups, for_libtorch=for_libtorch)

    # Step 5: save.

    @once(5)
    def batch_check(self) -> Findings:
        runtime = RUNTIMES[self.recipe.chip.runtime]
        return runtime.check_batch(self.recipe, self.front, self.graph, self.calibration)

    @once(3, "Step 5 of 5: trying half precision")
    def in_half(self) -> Findings:
        """A note if an MLU's port passes in half precision too."""
        recipe = self.recipe
        is_open = recipe.chip.is_mlu and "half_input" not in recipe.model_fields_set
        if not is_open or misses(self.score, recipe):
            return Findings()
        port = quantize.make_port(self.graph, replace(self.quantization, half=True))
        score = self.scored("half_score", lambda: self.simulated(port))
        too_large = any(finding.code == "half-overflow" for finding in self.quantization.findings)
        if misses(score, recipe) or too_large or self.overflows(port):
            return Findings()
        message = f"The port passes in half precision too. {score}"
        advice = "Set half_input: true. It is probably faster on the chip (inferred)."
        return Findings([Finding("half-passes", "note", message, advice)])

    # For all the steps.

    def raise_if_fatal(self) -> None:
        if any(error.code in FATAL for error in self.rehearsal.errors):
            raise ModelFault(*self.rehearsal) from None
