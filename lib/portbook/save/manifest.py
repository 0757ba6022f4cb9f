"""manifest.json: what a program must know to use the offline files. docs/files.md has its keys."""

import platform
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from .. import __version__
from ..core.files import write_text
from ..core.findings import Findings
from ..core.folders import checksums, files_in
from ..core.keys import Recipe
from ..core.samples import varying_axes
from ..core.table import Table
from ..core.tensors import Tensors, dtype_text, run_copy, shapes_only
from ..graph.bill import bill_text
from ..graph.ranges import Range, Ranges, common
from ..tasks import TASKS
from ..tasks.score import Score, score_text
from .decoding import decoding
from .folder import read_manifest, store_manifest
from .parts import Parts
from .templates import TEMPLATES

FORMAT = 1
README = "README.md"
FINDING_KEYS = ("code", "severity", "message", "fix", "accepted")


def tensor_list(names: Sequence[str], samples: Sequence[Tensors]) -> list[dict[str, Any]]:
    return [
        {"name": name, "shape": list(x.shape), "dtype": dtype_text(x.dtype)}
        | {"layout": "NCHW" if x.dim() == 4 else None, "varying_axes": axes}
        for name, x, axes in zip(names, samples[0], varying_axes(samples), strict=True)
    ]


def preprocessing(recipe: Recipe) -> dict[str, Any] | None:
    if not recipe.reads_images:
        return None
    white = "pixel_max" if recipe.pixel_max else "255 (65535 for 16 bits)"
    scaling = f"divide by {white}, subtract mean, divide by std"
    steps = f"Resize (bilinear), order the channels, {scaling}."
    keys = recipe.model_dump(include={"resize", "antialias", "channel_order", "mean", "std"})
    return {"steps": steps, "padding_value": recipe.pad_value, "pixel_max": recipe.pixel_max} | keys


def make_manifest(parts: Parts) -> dict[str, Any]:
    """The keys that every target has, but for the checksums and the verdict."""
    recipe, examples = parts.recipe, parts.examples
    outputs = [shapes_only(run_copy(parts.model, sample)) for sample in examples.samples]
    manifest: dict[str, Any] = {
        "format": FORMAT,
        "target": recipe.target,
        "task": recipe.task,
        "inputs": tensor_list(examples.input_names, examples.samples),
        "outputs": tensor_list(examples.output_names, outputs),
        "preprocessing": preprocessing(recipe),
        "decoding": decoding(parts, outputs[0]),
        "versions": {
            "portbook": __version__,
            "torch": torch.__version__,
            "python": platform.python_version(),
        },
    }
    if parts.port:
        layers = parts.port.plan.weights
        manifest["layer_bits"] = {name: weights.bits for name, weights in layers.items()}
    return manifest


def state_ranges(manifest: dict[str, Any], by_file: dict[str, Ranges]) -> None:
    """Give each input the sizes that every file takes, and those of a file that takes more."""
    for axis in next(iter(by_file.values())):
        spec, key = manifest["inputs"][axis.input], str(axis.number)
        shared = common([ranges[axis] for ranges in by_file.values()])
        spec.setdefault("size_ranges", {})[key] = [shared.least, shared.most]
        if shared.step > 1:
            spec.setdefault("size_steps", {})[key] = shared.step
        for file, ranges in by_file.items():
            if ranges[axis] != shared:
                spec.setdefault("wider_ranges", {}).setdefault(file, {})[key] = list(ranges[axis])


def write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    """Write manifest.json. With the checksums of the files that are in the folder now."""
    store_manifest(folder, manifest | {"checksums": checksums(folder, files_in(folder))})


def write_verdict(
    folder: Path, stage: Path, findings: Findings, score: Score, template: str
) -> None:
    """Write into `stage` the manifest of `folder` with this verdict, and its README."""
    problems = [finding for finding in findings if finding.severity != "note"]
    manifest = read_manifest(folder) | {
        "verdict": findings.verdict,
        "accepted": findings.accepted,
        "steps": [1, 2, 3, 4, 5],
        "within_tolerance": all(finding.code != "tolerance-missed" for finding in problems),
        "metrics": score.as_json(),
        "findings": [{key: getattr(found, key) for key in FINDING_KEYS} for found in problems],
    }
    readme = TEMPLATES.get_template(template).render(
        manifest=manifest,
        answer_form=TASKS[manifest["task"]].answer_form,
        accuracy=score_text(manifest["metrics"]),
        cost=bill_text(manifest["cost"]) if manifest.get("cost") else "",
        table=Table,
        sizes=Range,
    )
    write_text(stage / README, readme)
    manifest["checksums"] |= checksums(stage, [README])
    store_manifest(stage, manifest)
