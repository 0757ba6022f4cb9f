"""Write a report into its run folder: report.json, report.html and the figures."""

import base64
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from ..core.findings import where
from ..core.verdict import Verdict
from ..graph.bill import bill_tables
from ..save.folder import MANIFEST, Manifest, read_manifest
from ..standalone.paths import without_folders
from ..targets import Target
from ..targets.advice import figure_lines, what_next
from ..tasks.score import tables_of
from .folder import figures_in, update_folder
from .report import BASELINE_STEP, OPENING_STEP, STEPS, Entry, Report

TEMPLATE = Path(__file__).with_name("report.html.jinja")
QUESTIONS = {
    OPENING_STEP: "Can the recipe be opened?",
    1: "Load: is this the model that you trained?",
    2: "Check: what breaks when it leaves the CPU?",
    3: "Quantize: what does it lose, and in which layer?",
    4: "Trace: is the trace still your model?",
    5: "Save: do the files work alone?",
    BASELINE_STEP: "What has changed since the baseline?",
}
NO_TRACE = "Trace: this target does not save it, so it does not count"


def steps_left(report: Report) -> list[str]:
    done = set(filter(report.is_finished, STEPS)) - set(report.out_of_date)
    return [name for step, name in STEPS.items() if step not in done]


def next_command(target: Target, report: Report, manifest: Manifest, folder: str) -> str:
    command = target.next_command(folder, manifest)
    if left := steps_left(report):
        them = "them" if left[1:] else "it"
        command = f"Run {', '.join(left)}: the verdict does not cover {them} yet."
    return what_next(report.all, command)


def figures_of(report: Report, target: Target) -> list[str]:
    return figure_lines(report.metrics, report.cost, len(report.levels), target.tried(report.all))


def write_report(
    folder: Path,
    target: Target,
    report: Report,
    drawn: Mapping[str, bytes] | None = None,
    offline: Path | None = None,
    **facts: Any,
) -> None:
    """Replace the folder's report.

    Args:
        folder: The run folder.
        target: The recipe's.
        report: What to write.
        drawn: New figures, by file name. The report's other figures are in the folder already.
        offline: The files that will lie beside the report; by default, those that do now.
        **facts: For the folder's record.
    """
    offline = offline or folder / "offline"
    manifest = read_manifest(offline)
    report.earlier_offline = bool(manifest) and not report.describes(manifest)
    saved = [MANIFEST, *manifest["checksums"]] if manifest and not report.earlier_offline else []
    sizes = {name: (offline / name).stat().st_size for name in saved if (offline / name).exists()}
    figures = {f"figures/{name}": png for name, png in (drawn or {}).items()}
    command = next_command(target, report, manifest, "offline")
    page = render(target, report, command, sizes, folder, figures)
    whole = report.as_json()
    facts["with_paths"] = {key: whole[key] for key in ("findings", "title") if key in whole}
    data = json.dumps(without_folders(whole), indent=2, allow_nan=False) + "\n"
    shown = {f"figures/{name}" for entry in report.entries.values() for name in entry.figures}
    files: dict[str, str | bytes] = {**figures, "report.html": page, "report.json": data}
    update_folder(folder, files, obsolete=set(figures_in(folder)) - shown, **facts)


class ShownFigure(NamedTuple):
    title: str
    reading: str
    png: str  # In base 64. Empty if the reading says it all.


def shown_figures(entry: Entry, folder: Path, new: Mapping[str, bytes]) -> list[ShownFigure]:
    found = []
    for name in dict.fromkeys([*entry.readings, *entry.figures]):
        path = Path("figures", Path(name).name)
        png = new.get(path.as_posix(), b"")
        if not png and name in entry.figures and (folder / path).exists():
            png = (folder / path).read_bytes()
        if png or entry.readings.get(name):
            title, reading = path.stem[2:].replace("_", " "), entry.readings.get(name, "")
            found.append(ShownFigure(title, reading, base64.b64encode(png).decode()))
    return found


def render(
    target: Target,
    report: Report,
    command: str,
    sizes: dict[str, int],
    folder: Path,
    new: Mapping[str, bytes],
) -> str:
    findings, questions = report.all, QUESTIONS | ({4: NO_TRACE} if target.rules else {})
    steps = [
        {
            "number": step,
            "question": questions[step],
            "findings": report.counted(step),
            "is_out_of_date": step in report.out_of_date,
            "evidence": shown_figures(report.entries.get(step, Entry()), folder, new),
        }
        for step in sorted(report.findings)
    ]
    return jinja2.Template(TEMPLATE.read_text("utf-8"), autoescape=True).render(
        title=report.title,
        heading=f"{report.title.partition(' (')[0] or 'A model'} for {target.title}",
        verdict=findings.verdict,
        out_of_date=bool(report.out_of_date) and not findings.errors,
        unfinished=not findings.errors and bool(steps_left(report)),
        problems=[finding for finding in findings.worst_first if finding.severity != "note"],
        where=where,
        next=command,
        figures=figures_of(report, target),
        tables=tables_of(report.metrics or {}) if target.rules else [],
        comparisons=[
            finding for finding in Verdict("", findings, []).reasons if finding.severity == "note"
        ],
        bill=bill_tables(report.cost) if report.cost else [],
        steps=steps,
        layers=sorted(report.layers, key=lambda layer: layer["rank"])[:10],
        files=[(f"offline/{name}", size) for name, size in sorted(sizes.items())],
    )
