"""Write a report into its folder: report.json, report.html, and the verdict in the manifest."""

import base64
from pathlib import Path
from typing import NamedTuple

import jinja2

from ..core.files import write_json, write_text
from ..core.findings import where
from ..core.keys import Recipe
from ..core.verdict import Verdict
from ..graph.torch13.bill import bill_tables
from ..save.advice import figure_lines, what_next
from ..save.folder import holds_files, read_manifest
from ..save.manifest import withdraw_verdict, write_verdict
from ..tasks.score import tables_of
from .report import BASELINE_STEP, STEPS, Entry, Report

TEMPLATE = Path(__file__).with_name("report.html.jinja")
QUESTIONS = {
    1: "Load: is this the model that you trained?",
    2: "Check: what breaks when it leaves the CPU?",
    3: "Quantize: what does it lose, and in which layer?",
    4: "Trace: is the trace still your model?",
    5: "Save: do the files work alone?",
    BASELINE_STEP: "What has changed since the baseline?",
}


def steps_left(report: Report) -> list[str]:
    return [name for step, name in STEPS.items() if not report.is_finished(step)]


def next_command(recipe: Recipe, report: Report, folder: str = "offline") -> str:
    command = ""
    if left := steps_left(report):
        them = "them" if left[1:] else "it"
        command = f"Run {', '.join(left)}: the verdict does not cover {them} yet."
    return what_next(recipe, report.all, folder, command)


def figures_of(report: Report, recipe: Recipe) -> list[str]:
    return figure_lines(report.metrics, report.cost, len(report.levels), recipe)


def write_report(folder: Path, recipe: Recipe, report: Report) -> None:
    offline = folder / "offline"
    is_saved = 5 in report.entries and holds_files(offline, report.entries[5].stamp)
    if is_saved:
        steps = [step for step in STEPS if report.is_finished(step)]
        write_verdict(offline, report.all, report.metrics, steps, report.entries[5].stamp)
    else:
        withdraw_verdict(offline)
    files = sorted(["manifest.json", *read_manifest(offline)["checksums"]]) if is_saved else []
    write_text(folder / "report.html", render(folder, recipe, report, files))
    write_json(folder / "report.json", report.as_json())


class ShownFigure(NamedTuple):
    title: str
    reading: str
    png: str  # In base 64. Empty if the reading says it all.


def shown_figures(folder: Path, entry: Entry) -> list[ShownFigure]:
    found = []
    for name, reading in entry.all_readings.items():
        file = folder / "figures" / Path(name).name
        png = base64.b64encode(file.read_bytes()).decode() if file.exists() else ""
        if png or reading:
            found.append(ShownFigure(file.stem[2:].replace("_", " "), reading, png))
    return found


def render(folder: Path, recipe: Recipe, report: Report, files: list[str]) -> str:
    findings = report.all
    steps = [
        {
            "number": step,
            "question": QUESTIONS[step],
            "findings": step_findings,
            "evidence": shown_figures(folder, report.entries.get(step, Entry())),
        }
        for step, step_findings in sorted(report.findings.items())
    ]
    return jinja2.Template(TEMPLATE.read_text("utf-8"), autoescape=True).render(
        title=report.title,
        heading=f"{report.title.partition(' (')[0] or 'A model'} for {recipe.chip.title}",
        verdict=findings.verdict,
        out_of_date=bool(report.out_of_date) and not findings.errors,
        unfinished=not findings.errors and bool(steps_left(report)),
        problems=[finding for finding in findings if finding.severity != "note"],
        where=where,
        next=next_command(recipe, report),
        figures=figures_of(report, recipe),
        tables=tables_of(report.metrics or {}),
        comparisons=[
            finding for finding in Verdict("", findings, []).reasons if finding.severity == "note"
        ],
        bill=bill_tables(report.cost) if report.cost else [],
        steps=steps,
        layers=sorted(report.layers, key=lambda layer: layer["rank"])[:10],
        files=[(f"offline/{name}", (folder / "offline" / name).stat().st_size) for name in files],
    )
