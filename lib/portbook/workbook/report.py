"""report.json: each step's findings, with a stamp of what they were made from."""

import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from ..core.files import read_bytes
from ..core.findings import Finding, Findings, InputError
from ..core.verdict import without_forecast

FORMAT = 1
STEPS = {
    1: "01_load_model",
    2: "02_check_device",
    3: "03_quantize_layers",
    4: "04_trace",
    5: "05_save_offline",
}
BASELINE_STEP = 6
Json = dict[str, Any]  # An object in report.json; docs/files.md has the keys.


@dataclass
class Entry:
    """How a step's findings were made. Reports from before stamps have only `recipe`."""

    recipe: str = ""  # A digest of the keys that the step used.
    stamp: str = ""
    finished: bool = True
    figures: list[str] = field(default_factory=list)  # File names in figures/.
    readings: dict[str, str] = field(default_factory=dict)  # By file name, also if it is left out.
    metrics: Json | None = None  # Simulated in step 3; of the saved files in step 5.
    # Step 3's findings on its score, for as long as a measured score takes its place.
    set_aside: list[Json] = field(default_factory=list)

    @property
    def all_readings(self) -> dict[str, str]:
        """The figures of older reports have none."""
        return self.readings | {name: self.readings.get(name, "") for name in self.figures}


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
    out_of_date: list[int] = field(default_factory=list)  # Steps that were withdrawn.
    answers: dict[str, str] = field(default_factory=dict)  # By sample, for a later run's baseline.

    @property
    def all(self) -> Findings:
        """Every step's findings, in order."""
        found: list[Finding] = []
        for step in sorted(self.findings):
            found += self.findings[step]
        if self.out_of_date:
            names = ", ".join(STEPS[step] for step in self.out_of_date)
            message = (
                f"The results of {names} are out of date: the model, its samples, the recipe or "
                "the saved files have changed since."
            )
            fix = "Run those notebooks again, or only the last, which runs whatever is missing."
            found.append(Finding("out-of-date", "warning", message, fix))
        return Findings(found)

    @property
    def layer_bits(self) -> dict[str, int]:
        return {layer["name"]: layer["bits"] for layer in self.layers}

    def is_finished(self, step: int) -> bool:
        return step in self.findings and self.entries.get(step, Entry()).finished

    def put(self, step: int, findings: Findings, entry: Entry) -> None:
        self.findings[step] = findings
        self.entries[step] = entry
        self.out_of_date = [other for other in self.out_of_date if other != step]
        self.choose_metrics()

    def withdraw(self, step: int) -> None:
        del self.findings[step]
        self.entries.pop(step, None)
        if step in STEPS:
            self.seconds.pop(STEPS[step], None)
            self.out_of_date = sorted({*self.out_of_date, step})
        self.choose_metrics()

    def choose_metrics(self) -> None:
        """Those of the saved files replace the simulated ones."""
        simulated = self.entries.get(3, Entry()).metrics
        final = self.entries.get(5, Entry()).metrics
        self.metrics = final or simulated
        if simulated and final:
            self.metrics = final | {"simulated": simulated["quantized"]}
        if simulated:
            entry = self.entries[3]
            found = Findings(
                [*self.findings[3], *(Finding(**stored) for stored in entry.set_aside)]
            )
            self.findings[3] = without_forecast(found) if final else found
            entry.set_aside = [
                asdict(finding) for finding in found if finding not in self.findings[3]
            ]
        else:  # All that step 3 recorded goes with its metrics.
            self.layers = []
            self.ladder = []
            self.levels = []
            self.answers = {}
            self.cost = None
            # Only the notebooks' own times stay. Their names start with a number.
            self.seconds = {
                name: seconds for name, seconds in self.seconds.items() if name[:1].isdigit()
            }

    def as_json(self) -> Json:
        findings = self.all
        steps = {}
        for step, step_findings in sorted(self.findings.items()):
            positions = [findings.index(finding) for finding in step_findings]
            steps[step] = asdict(self.entries.get(step, Entry())) | {"findings": positions}
        data = {
            "format": FORMAT,
            "verdict": findings.verdict,
            "findings": [asdict(finding) for finding in findings],
            "metrics": self.metrics,
            "layers": self.layers,
            "ladder": self.ladder,
            "seconds": self.seconds,
            "steps": steps,
        }
        if self.cost:
            data["cost"] = self.cost
        if self.levels:
            data["levels"] = self.levels
        if self.title:
            data |= {"title": self.title, "out_of_date": self.out_of_date, "answers": self.answers}
        return data


def read_report(path: Path) -> Report:
    try:
        data = json.loads(read_bytes(path))
        if data["format"] > FORMAT:
            message = f"{path} has format {data['format']}, from a newer portbook."
            raise InputError(message, "Upgrade portbook.")
        return report_from(data)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        fix = "Use the report.json of an earlier run."
        raise InputError(f"{path} is not a portbook report.", fix) from None


def report_from(data: Json) -> Report:
    keys = "metrics layers ladder levels cost seconds title out_of_date answers".split()
    report = Report(**{key: data[key] for key in keys if data.get(key)})
    findings = [Finding(**finding) for finding in data["findings"]]
    for step, stored in (data.get("steps") or {}).items():
        step_findings = (findings[index] for index in stored["findings"] if index < len(findings))
        known = {key.name: stored[key.name] for key in fields(Entry) if key.name in stored}
        report.findings[int(step)] = Findings(step_findings)
        report.entries[int(step)] = Entry(**known)
    # Findings that someone added by hand belong to no step.
    listed = report.all
    loose = [found for found in findings if found not in listed and found.code != "out-of-date"]
    if loose:
        report.findings[1] = Findings([*report.findings.get(1, ()), *loose])
    return report
