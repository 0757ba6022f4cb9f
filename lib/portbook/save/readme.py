"""README.md of an offline folder, for a reader who has never seen portbook."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..core.files import write_text
from ..core.findings import Finding
from ..core.table import Table
from ..core.targets import TARGETS
from ..graph.torch13.bill import bill_text
from ..tasks import TASKS
from ..tasks.score import score_text
from .templates import TEMPLATES

README = "README.md"


def write_readme(folder: Path, manifest: dict[str, Any], findings: Iterable[Finding] = ()) -> None:
    metrics, cost = manifest.get("metrics"), manifest.get("cost")
    text = TEMPLATES.get_template("README.md.jinja").render(
        manifest=manifest,
        target=TARGETS[manifest["target"]],
        answer_form=TASKS[manifest["task"]].answer_form,
        accuracy=score_text(metrics) if metrics else "",
        cost=bill_text(cost) if cost else "",
        problems=[finding for finding in findings if finding.severity != "note"],
        has=lambda name: (folder / name).exists(),
        table=Table,
    )
    write_text(folder / README, text)
