"""report.json: each step's findings and figures, as data."""

import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from ..core.files import read_bytes
from ..core.findings import Finding, Findings, InputError
from ..core.verdict import without_forecast
from ..standalone.paths import without_folders

FORMAT = 1
STEPS = {
    1: "01_load_model",
    2: "02_check_device",
    3: "03_quantize_layers",
    4: "04_trace",
    5: "05_save_offline",
}
OPENING_STEP = 0  # It holds an error, from when a recipe could not be opened until one can.
BASELINE_STEP = 6
Json = dict[str, Any]  # An object in report.json; docs/files.md has the keys.
NOT_SAVED = Finding(
    "not-saved",
    "warning",
    "offline/ is from an earlier run. It does not hold the port that this report describes.",
    "Its own README has its verdict. To replace it, save a port that passes.",
)


@dataclass
class Entry:
    """How a step's findings were made."""

    recipe: str = ""  # A digest of the keys that the step used.
    stamp: str = ""  # In step 5, that of the saved model. In the others, of what the step found.
    finished: bool = True
    figures: list[str] = field(default_factory=list)  # File names in figures/.
    readings: dict[str, str] = field(default_factory=dict)  # By file name, also if it is left out.
    metrics: Json | None = None  # Simulated in step 3; of the saved files in step 5.


@dataclass
class Report:
    findings: dict[int, Findings] = field(default_factory=dict)  # By step.
    entries: dict[int, Entry] = field(default_factory=dict)
    metrics: Json | None = None
    layers: list[Json] = field(default_factory=list)
    ladder: list[Json] = field(default_factory=list)
    cost: Json | None = None  # An MLU's bill.
    levels: list[Json] = field(default_factory=list)  # Of cost: those that were tried.
    seconds: dict[str, float] = field(default_factory=dict)
    title: str = ""  # The model, its checkpoint, the target and the folder.
    out_of_date: list[int] = field(default_factory=list)  # Steps whose inputs have changed since.
    earlier_offline: bool = False  # Whether offline/ holds another port.
    answers: dict[str, str] = field(default_factory=dict)  # By sample, for a later run's baseline.

    def counted(self, step: int) -> Findings:
        """A step's findings. A score of the saved files takes the place of step 3's."""
        if step == 3 and self.entries.get(5, Entry()).metrics:
            return without_forecast(self.findings[3])
        return self.findings[step]

    @property
    def all(self) -> Findings:
        """Every step's findings, in order."""
        found = [finding for step in sorted(self.findings) for finding in self.counted(step)]
        if self.out_of_date:
            names = ", ".join(STEPS[step] for step in self.out_of_date)
            message = f"The results of {names} are out of date: a file or the recipe has changed."
            fix = "Run those notebooks again, or only the last, which runs every step."
            found.append(Finding("out-of-date", "warning", message, fix))
        if self.earlier_offline:
            found.append(NOT_SAVED)
        return Findings(found)

    @property
    def layer_bits(self) -> dict[str, int]:
        return {layer["name"]: layer["bits"] for layer in self.layers}

    def is_finished(self, step: int) -> bool:
        return step in self.findings and self.entries.get(step, Entry()).finished

    def describes(self, manifest: Json) -> bool:
        """Whether its step 5 saved the files that have this manifest."""
        return self.is_finished(5) and self.entries[5].stamp == manifest.get("stamp", "")

    def as_json(self) -> Json:
        findings = self.all
        steps = {}
        for step in sorted(self.findings):
            counted = self.counted(step)
            steps[step] = asdict(self.entries.get(step, Entry())) | {
                "findings": [findings.index(finding) for finding in counted],
                "set_aside": [own.as_json() for own in self.findings[step] if own not in counted],
            }
        data = {
            "format": FORMAT,
            "verdict": findings.verdict,
            "findings": [finding.as_json() for finding in findings],
            "steps": steps,
        }
        data |= {key: getattr(self, key) for key in ("metrics", "layers", "ladder", "seconds")}
        data |= {key: getattr(self, key) for key in ("cost", "levels") if getattr(self, key)}
        if findings.accepted:
            data["accepted"] = findings.accepted
        if self.title:
            keys = "title", "out_of_date", "earlier_offline", "answers"
            data |= {key: getattr(self, key) for key in keys}
        return data


def read_report(path: Path, with_paths: Json | None = None) -> Report:
    """`with_paths` has some keys as they were before their folders were taken out."""
    try:
        data = json.loads(read_bytes(path))
        if data["format"] > FORMAT:
            message = f"{path} has format {data['format']}, from a newer portbook."
            raise InputError(message, "Upgrade portbook.")
        for key, whole in (with_paths or {}).items():
            if without_folders(whole) == data.get(key):
                data[key] = whole
        return report_from(data)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        fix = "Use the report.json of an earlier run."
        raise InputError(f"{path} is not a portbook report.", fix) from None


def report_from(data: Json) -> Report:
    keys = [key.name for key in fields(Report) if key.name not in ("findings", "entries")]
    report = Report(**{key: data[key] for key in keys if data.get(key)})
    findings = [Finding(**finding) for finding in data["findings"]]
    for step, stored in (data.get("steps") or {}).items():
        step_findings = [findings[index] for index in stored["findings"] if index < len(findings)]
        step_findings += [Finding(**finding) for finding in stored.get("set_aside", [])]
        known = {key.name: stored[key.name] for key in fields(Entry) if key.name in stored}
        report.findings[int(step)] = Findings(step_findings)
        report.entries[int(step)] = Entry(**known)
    # Findings that someone added by hand belong to no step.
    listed = report.all
    loose = [found for found in findings if found not in listed and found.code != "out-of-date"]
    if loose:
        report.findings[1] = Findings([*report.findings.get(1, ()), *loose])
    return report
