"""What only copies of the first release's notebooks call. They run each step's functions.

Their variables hold the model and the results, so after a change they must start from the top.
"""

from collections.abc import Callable, Mapping
from typing import TypeVar

from torch import Tensor, nn

from ..core.findings import InputError
from ..core.samples import Samples
from ..graph.plan import Port
from ..job import Job
from ..load import read_vendor_scales, try_model
from ..quantize import Quantization
from ..tasks.score import Score
from . import run

T = TypeVar("T")


class Run(run.Run):
    __doc__ = run.Run.__doc__
    uses_job = False  # Today's notebooks do, from their first cell on.

    @property
    def job(self) -> Job:
        self.uses_job = True
        return self.own_job

    def announce_change(self) -> None:
        if self.uses_job:
            return super().announce_change()
        message = "The recipe, the model or its samples have changed since this step was opened."
        self.refusal = InputError(message, run.FROM_THE_TOP)
        raise self.refusal

    def owns(self, variables: Mapping[str, object]) -> bool:
        return not self.uses_job or super().owns(variables)

    def load(self) -> tuple[nn.Module, Samples, Samples]:
        """The model, the calibration samples and the evaluation samples."""
        job = self.own_job
        self.withdraw_outdated()
        with self.recording_failure():
            try_model(job.model, *(group.spread(1) for group in job.groups), task=job.load_task())
        return job.model, job.calibration, job.evaluation

    def vendor_scales(self, model: nn.Module) -> dict[str, dict[str, Tensor]] | None:
        """By layer of `model`, what the recipe's `vendor_checkpoint` holds beside the weights."""
        path = self.recipe.vendor_checkpoint
        return read_vendor_scales(model, path) if path else None

    def cached(self, name: str, compute: Callable[[], T]) -> T:
        """`compute()`. Nothing says what it reads, so its result is not kept under `name`."""
        return compute()

    def quantized(
        self, model: nn.Module, calibration: Samples, evaluation: Samples
    ) -> tuple[Port | None, Score | None]:
        """Run step 3 on what `load` returned, and record the earlier steps that are missing.

        Returns the port and its simulated score. Both are None for cuda.
        """
        job = self.own_job
        with self.recording_failure():
            job.groups  # noqa: B018  For step 1's findings, if `load` has not run.
            job.take(model, calibration, evaluation)
            port, score = job.port, job.score
            self.record_earlier_steps(go_on=True)
        return (port, score) if self.recipe.chip.captured else (None, None)

    def record(self, score: Score | None = None, result: Quantization | None = None) -> str:
        """Replace this step's part of the report, and return its verdict: pass, warn or fail."""
        if self.uses_job:
            self.finish()
        else:
            self.follow()
            self.write_step(self.findings, score, result)
        return self.report().findings[self.step].verdict
