"""manifest.json: what a program must know to use the offline files. docs/files.md has its keys."""

import json
import platform
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import torch

from .. import __version__
from ..core.files import write_text
from ..core.findings import Finding, Findings, where
from ..core.folders import checksums, files_in
from ..core.keys import Recipe
from ..core.samples import varying_axes
from ..core.table import Table
from ..core.tensors import Tensors, dtype_text, nested_outputs, run_copy, shapes_only
from ..graph.bill import bill_text
from ..graph.ranges import Range, Ranges, common
from ..preprocessing.images import SUFFIXES, steps_of
from ..standalone.paths import without_folders
from ..standalone.photos import FULL_16_BITS
from ..tasks.score import Score, score_text
from .decoding import decoding
from .folder import read_manifest, store_manifest
from .own_decode import form_of
from .parts import Parts
from .predicting import predict_command
from .templates import TEMPLATES

FORMAT = 1
README = "README.md"
# The folders in a sample's name, as in patient_7/left.png.
SUBFOLDERS = re.compile(rf"""[^\s"'(]+/(?=[^/"]+({"|".join(map(re.escape, SUFFIXES))})\b)""", re.I)


def tensor_list(names: Sequence[str], samples: Sequence[Tensors]) -> list[dict[str, Any]]:
    return [
        {"name": name, "shape": list(x.shape), "dtype": dtype_text(x.dtype)}
        | {"layout": "NCHW" if x.dim() == 4 else None, "varying_axes": axes}
        for name, x, axes in zip(names, samples[0], varying_axes(samples), strict=True)
    ]


def preprocessing(recipe: Recipe, depths: Collection[str] = ()) -> dict[str, Any] | None:
    """`depths` are those of the samples."""
    if not recipe.reads_images:
        return None
    whites = {recipe.pixel_max or (255 if depth == "8 bits" else FULL_16_BITS) for depth in depths}
    divisor = f"{max(whites, default=255):g}" + " (by 255 for 8 bits)" * (len(whites) > 1)
    scaling = f"divide by {divisor}, subtract mean, divide by std"
    steps = f"Resize (bilinear), order the channels, {scaling}."
    return {"steps": steps, "divisor": divisor, "depths": sorted(depths)} | steps_of(recipe)


def agrees(earlier: dict[str, Any] | None, now: dict[str, Any] | None) -> bool:
    """Whether two manifests' `preprocessing` or `decoding` mean the same. Releases add keys."""
    if not earlier or not now:
        return not earlier and not now
    keys = earlier.keys() & now.keys() - {"steps", "divisor", "depths", "note"}
    return all(earlier[key] == now[key] for key in keys)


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
        "preprocessing": preprocessing(recipe, parts.samples.depths),
        "returns": form_of(nested_outputs(parts.model, examples.samples[0])),
        "decoding": decoding(parts, outputs[0]),
        "keep_samples": recipe.keep_samples,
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
    folder: Path, stage: Path, findings: Findings, score: Score, template: str, tried: str = ""
) -> None:
    """Write into `stage` the manifest of `folder` with this verdict, and its README."""
    problems = [finding for finding in findings if finding.severity != "note"]
    verdict = {
        "verdict": findings.verdict,
        "accepted": findings.accepted,
        "steps": [1, 2, 3, 4, 5],
        "within_tolerance": all(finding.code != "tolerance-missed" for finding in problems),
        "metrics": score.as_json(),
        "findings": [vars(finding) for finding in problems],
    }
    text = json.dumps(without_folders(verdict), ensure_ascii=False)
    manifest = read_manifest(folder) | json.loads(SUBFOLDERS.sub("", text))
    readme = TEMPLATES.get_template(template).render(
        manifest=manifest,
        accuracy=tried or score_text(manifest["metrics"]),
        problems=[Finding(**found) for found in manifest["findings"]],
        where=where,
        cost=bill_text(manifest["cost"]) if manifest.get("cost") else "",
        predict=predict_command(manifest),
        table=Table,
        sizes=Range,
    )
    write_text(stage / README, readme)
    manifest["checksums"] |= checksums(stage, [README])
    store_manifest(stage, manifest)
