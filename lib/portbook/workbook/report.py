"""report.json, as each step adds to it, and report.html."""

import base64
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import jinja2

from ..core.files import read_text, write_json, write_text
from ..core.findings import Finding, Findings, InputError, where
from ..core.keys import Recipe
from ..save.manifest import update_manifest

FORMAT = 1
STEPS = {
    1: "01_load_model",
    2: "02_check_device",
    3: "03_quantize_layers",
    4: "04_trace",
    5: "05_save_offline",
}
BASELINE_STEP = 6


@dataclass
class Report:
    findings: dict[int, Findings] = field(default_factory=dict)  # By step.
    # By step: a digest of the recipe keys that it used.
    made_with: dict[int, str] = field(default_factory=dict)
    metrics: dict[str, Any] | None = None
    layers: list[dict[str, Any]] = field(default_factory=list)
    ladder: list[dict[str, Any]] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)

    @property
    def all(self) -> Findings:
        return Findings(
            finding for step in sorted(self.findings) for finding in self.findings[step]
        )

    def as_json(self) -> dict[str, Any]:
        findings = self.all
        steps = {
            step: {
                "recipe": self.made_with.get(step, ""),
                "findings": [findings.index(f) for f in own],
            }
            for step, own in sorted(self.findings.items())
        }
        top = {
            "format": FORMAT,
            "verdict": findings.verdict,
            "findings": [asdict(finding) for finding in findings],
        }
        return (
            top
            | {key: getattr(self, key) for key in ("metrics", "layers", "ladder", "seconds")}
            | {"steps": steps}
        )


def read_report(path: Path) -> Report:
    try:
        data = json.loads(read_text(path))
        if data["format"] > FORMAT:
            raise InputError(
                f"{path} has format {data['format']}, from a newer portbook.", "Upgrade portbook."
            )
        findings = [Finding(**finding) for finding in data["findings"]]
        steps = data.get("steps") or {"1": {"recipe": "", "findings": range(len(findings))}}
        report = Report(
            **{
                key: data[key]
                for key in ("metrics", "layers", "ladder", "seconds")
                if data.get(key)
            }
        )
        for step, entry in steps.items():
            report.findings[int(step)] = Findings(
                findings[i] for i in entry["findings"] if i < len(findings)
            )
            report.made_with[int(step)] = entry["recipe"]
        # Findings that someone added by hand belong to no step.
        if loose := [finding for finding in findings if finding not in report.all]:
            report.findings[1] = Findings([*report.findings.get(1, ()), *loose])
        return report
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise InputError(
            f"{path} is not a portbook report.", "Name the report.json of an earlier run."
        ) from None


def steps_left(report: Report) -> list[str]:
    return [name for step, name in STEPS.items() if step not in report.findings]


def next_command(recipe: Recipe, report: Report) -> str:
    if report.all.errors:
        return "Correct the first error, then run again."
    if left := steps_left(report):
        return (
            f"Run {', '.join(left)}: the verdict does not cover {'them' if left[1:] else 'it'} yet."
        )
    if recipe.chip.runtime == "onnxruntime":
        return (
            "Run offline/model.onnx with ONNX Runtime. manifest.json describes its inputs and"
            " outputs."
        )
    if recipe.chip.runtime == "libtorch":
        return "In offline/: cmake -S cpp -B build && cmake --build build && build/run_model"
    if any(finding.code == "compiled" for finding in report.all):
        return "Copy offline/model.cambricon and manifest.json to the board."
    return "In offline/, with the SDK's Python: python compile.py --mode offline"


def metric_text(metrics: dict[str, Any] | None, recipe: Recipe) -> str:
    if not metrics:
        return ""
    basis = f"{metrics['basis']}, {metrics['samples']} samples"
    basis += (
        "" if recipe.chip.integer else "; this is half precision, and the saved model is float32"
    )
    if metrics["name"] == "sqnr":
        return f"Output SQNR {metrics['quantized']:.1f} dB ({basis})"
    if not metrics["labelled"]:
        return f"Agreement with the float model {metrics['agreement']:.1%} ({basis})"
    change = (
        f"{metrics['float']:.1%} in float, {metrics['quantized']:.1%} ±"
        f" {100 * metrics['uncertainty']:.1f} ported"
    )
    return f"{metrics['name']} {change}; agreement {metrics['agreement']:.1%} ({basis})"


def write_report(folder: Path, recipe: Recipe, report: Report) -> None:
    offline, findings = folder / "offline", report.all
    saved = 5 in report.findings and (offline / "manifest.json").exists()
    if saved:
        met = not any(finding.code == "tolerance-missed" for finding in findings)
        steps = sorted(report.findings.keys() & STEPS)
        update_manifest(
            offline,
            verdict=findings.verdict,
            steps=steps,
            within_tolerance=met,
            metrics=report.metrics,
        )
    files = [file for file in sorted(offline.rglob("*")) if file.is_file()] if saved else []
    figures = [
        file
        for step in sorted(report.findings)
        for file in sorted(folder.glob(f"figures/{step}-*.png"))
    ]
    template = jinja2.Template(
        Path(__file__).with_name("report.html.jinja").read_text("utf-8"), autoescape=True
    )
    page = template.render(
        model=recipe.model.rpartition("/")[2],
        target=recipe.chip.title,
        verdict=findings.verdict,
        unfinished=not findings.errors and bool(steps_left(report)),
        metric=metric_text(report.metrics, recipe),
        findings=[(finding, where(finding)) for finding in findings],
        layers=sorted(report.layers, key=lambda layer: layer["rank"])[:15],
        figures=[
            (file.stem[2:].replace("_", " "), base64.b64encode(file.read_bytes()).decode())
            for file in figures
        ],
        files=[(file.relative_to(folder).as_posix(), file.stat().st_size) for file in files],
        next=next_command(recipe, report),
    )
    write_text(folder / "report.html", page)
    write_json(folder / "report.json", report.as_json())
