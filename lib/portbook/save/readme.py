"""README.md of an offline folder, for a reader who has never seen portbook."""

from pathlib import Path
from typing import Any

from ..core.table import Table
from ..core.targets import TARGETS
from ..graph.torch13.bill import bill_text
from ..tasks import TASKS
from ..tasks.score import score_text
from .templates import TEMPLATES

README = "README.md"


def readme_text(folder: Path, manifest: dict[str, Any]) -> str:
    cost = manifest.get("cost")
    return TEMPLATES.get_template("README.md.jinja").render(
        manifest=manifest,
        target=TARGETS[manifest["target"]],
        answer_form=TASKS[manifest["task"]].answer_form,
        accuracy=score_text(manifest["metrics"]),
        cost=bill_text(cost) if cost else "",
        has=lambda name: (folder / name).exists(),
        table=Table,
    )
