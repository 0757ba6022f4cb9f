"""`Job.board_inputs` and `Job.measure`: a job's samples on their way to the board and back."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ....core.findings import Findings
from ....core.running.progress import showing
from ....core.running.seeds import plain_torch
from ....save.offline import write_files
from ....save.parts import Outcome
from ..target import Cambricon
from .measure import BoardTrip
from .measured import record_measurement, saved_findings, with_measurement
from .saved import SavedBundle, not_an_mlu

if TYPE_CHECKING:
    from ....job import Job


def bundle_path(job: "Job", offline: str | Path | None) -> Path | None:
    if offline:
        return Path(offline).expanduser().absolute()
    return job.outcome.path if job.outcome else None


@contextmanager
def board_trip(job: "Job", offline: str | Path | None) -> Iterator[BoardTrip]:
    """A job that has saved no bundle writes one for this purpose alone."""
    if not isinstance(job.target, Cambricon):
        raise not_an_mlu(job.recipe.target)
    job.refuse_changes()
    with plain_torch(), tempfile.TemporaryDirectory(prefix="portbook-") as scratch:
        path = bundle_path(job, offline)
        if not path:
            path = Path(scratch)
            write_files(path, job.parts, job.target)
        yield BoardTrip(SavedBundle(path), job.recipe, job.front, job.evaluation)


def measure_job(
    job: "Job", folder: Path, offline: str | Path | None, before: Findings | None
) -> Outcome:
    with board_trip(job, offline) as trip, showing("Scoring the board's outputs"):
        score = trip.score(folder, job.task)
    found, outcome = job.target.judge(job, score), job.outcome or Outcome()
    if path := bundle_path(job, offline):
        saved = with_measurement(saved_findings(path, before), found.under(job.recipe.accept))
        record_measurement(path, saved, score)
        if path != outcome.path:
            outcome = Outcome(saved, folder=str(offline), path=path, is_whole=True)
    return replace(outcome, findings=with_measurement(outcome.findings, found), score=score)
