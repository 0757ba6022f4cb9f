"""Make a report from a job: each step's findings, figures and numbers."""

from collections.abc import Iterable, Iterator
from weakref import WeakKeyDictionary

from .. import views
from ..core.findings import Findings
from ..core.stamps import Stamp, library_stamp
from ..job import Job
from ..save.folder import read_manifest
from ..tasks.compare import Model
from ..views.picture import Picture
from .report import Entry, Report

# Each later step's report has the same figures, and drawing takes seconds.
DRAWN: WeakKeyDictionary[Job, dict[int, list[Picture]]] = WeakKeyDictionary()


def report_of(job: Job, steps: Iterable[int], stored: Report) -> tuple[Report, dict[str, bytes]]:
    """The report on these steps, up to the first fault; and its new figures, by file name.

    `stored` has steps that ran on the same files and keys. It is completed, unless the job now
    finds something else than it did then.
    """
    found = job.by_step(steps)
    entries = {step: entry_of(job, step, findings) for step, findings in found.items()}
    known = entries.keys() & stored.entries.keys()
    is_same = all(entries[step].stamp == stored.entries[step].stamp for step in known)
    report = stored if is_same else Report()
    report.findings |= found
    report.entries |= entries
    if 3 in found and job.has("score"):
        add_quantization(report, job)
    if 5 in found and job.outcome and job.outcome.score:
        report.answers = job.outcome.score.record or report.answers
    measured = report.entries.get(5, Entry()).metrics
    report.metrics = measured or report.entries.get(3, Entry()).metrics
    drawn = {}
    for step in found:
        for picture in pictures_of(job, step) if entries[step].finished else []:
            name = f"{step}-{picture.name}.png"
            entries[step].readings[name] = picture.reading
            if picture.says_more:
                entries[step].figures.append(name)
                drawn[name] = picture.png
    return report, drawn


def entry_of(job: Job, step: int, findings: Findings) -> Entry:
    entry = Entry(job.recipe.digest(step), finished=not job.stops(findings))
    stamp = Stamp(findings.summary)
    if step == 1 and job.has("samples"):
        stamp.add([group.names for group in job.groups])
    if step == 3 and job.has("score"):
        stamp.add(library_stamp())
        entry.metrics = job.score.as_json()
    entry.stamp = str(stamp)
    if step == 5:
        outcome = job.outcome
        manifest = read_manifest(outcome.path) if outcome and outcome.path else {}
        entry.finished, entry.stamp = bool(manifest), manifest.get("stamp", "")
        entry.metrics = outcome.score.as_json() if outcome and outcome.score else None
    return entry


def add_quantization(report: Report, job: Job) -> None:
    result = job.quantization
    report.layers = result.layers_as_json()
    report.ladder = [vars(rung) for rung in result.rungs]
    report.levels = [vars(level) for level in result.levels]
    report.cost = result.bill.as_json() if result.bill else None
    report.seconds |= {name: round(seconds, 2) for name, seconds in result.seconds.items()}
    if not report.entries.get(5, Entry()).metrics or not report.answers:
        report.answers = job.score.record


def pictures_of(job: Job, step: int) -> list[Picture]:
    drawn = DRAWN.setdefault(job, {})
    if step not in drawn:
        drawn[step] = list(draw(job, step))
    return drawn[step]


def draw(job: Job, step: int) -> Iterator[Picture]:
    if step == 1:
        yield views.show_samples(job.calibration)
    elif step == 3:
        yield views.ladder(job.quantization)
        yield views.operator_counts(job.final_operators.table)
        yield views.errors_by_layer(job.quantization)
        yield views.layer_histograms(job.graph, job.quantization)
        models: dict[str, Model] = {"float": job.graph, "quantized": job.port}
        yield views.predictions(models, job.evaluation, job.score.worst_first[:2], job.task)
    elif step == 4 and not job.target.rules:
        yield views.trace_errors(job.trace)
    elif step == 5 and job.outcome and job.outcome.path:
        yield views.file_sizes(job.outcome.path)
