"""A step's figures in the run folder. After a change, they are drawn again for the new results."""

from collections.abc import Callable
from pathlib import Path

from .. import views
from ..core.files import replacing
from ..job import Job
from ..views.picture import Picture

# By file name: how the notebooks draw it.
DRAWINGS: dict[str, Callable[[Job], Picture]] = {
    "1-samples.png": lambda job: views.show_samples(job.calibration),
    "3-ladder.png": lambda job: views.ladder(job.quantization),
    "3-operators.png": lambda job: views.operator_counts(job.final_operators.table),
    "3-errors_by_layer.png": lambda job: views.errors_by_layer(job.quantization),
    "3-layer_histograms.png": lambda job: views.layer_histograms(job.graph, job.quantization),
    "3-predictions.png": lambda job: views.predictions(
        {"float": job.graph, "quantized": job.port},
        job.evaluation,
        job.score.worst_first[:2],
        job.task,
    ),
    "4-trace_errors.png": lambda job: views.trace_errors(job.trace),
}


class Figures:
    def __init__(self, folder: Path, step: int) -> None:
        self.folder = folder / "figures"
        self.step = step
        self.readings: dict[str, str] = {}  # By file name.
        self.outdated: set[str] = set()

    def keep(self, picture: Picture) -> None:
        name = f"{self.step}-{picture.name}.png"
        if picture.says_more:
            with replacing(self.folder / name) as new:
                new.write_bytes(picture.png)
        else:
            (self.folder / name).unlink(missing_ok=True)
        self.readings[name] = picture.reading
        self.outdated.discard(name)

    def outdate(self) -> None:
        self.outdated.update(self.readings)
        self.readings = {}

    def redraw(self, job: Job) -> None:
        for name in [name for name in DRAWINGS if name in self.outdated]:
            self.keep(DRAWINGS[name](job))
