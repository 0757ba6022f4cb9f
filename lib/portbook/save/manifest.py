"""manifest.json: what a program must know to use the offline files. docs/files.md has its keys."""

import platform
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from .. import __version__
from ..core.files import files_in, write_json
from ..core.findings import Findings
from ..core.keys import Recipe
from ..core.samples import varying_axes
from ..core.tensors import Tensors, dtype_text
from .decoding import decoding
from .folder import MANIFEST, OUT_OF_DATE, changed_files, checksums, read_manifest, update_manifest
from .readme import README, write_readme
from .runtime import Parts

FORMAT = 1


def tensor_list(names: Sequence[str], samples: Sequence[Tensors]) -> list[dict[str, Any]]:
    return [
        {"name": name, "shape": list(x.shape), "dtype": dtype_text(x.dtype)}
        | {"layout": "NCHW" if x.dim() == 4 else None, "varying_axes": axes}
        for name, x, axes in zip(names, samples[0], varying_axes(samples), strict=True)
    ]


def preprocessing(recipe: Recipe) -> dict[str, Any] | None:
    if not recipe.reads_images:
        return None
    steps = (
        "Resize (bilinear), order the channels, divide by pixel_max, subtract mean, divide by std."
    )
    if not recipe.pixel_max:
        steps = steps.replace("pixel_max", "255 (65535 for 16 bits)")
    keys = recipe.model_dump(include={"resize", "antialias", "channel_order", "mean", "std"})
    return {"steps": steps, "padding_value": recipe.pad_value, "pixel_max": recipe.pixel_max} | keys


def make_manifest(parts: Parts, outputs: list[Tensors], more: dict[str, Any]) -> dict[str, Any]:
    """All but the checksums. `outputs` are those of the trace's samples."""
    recipe, trace = parts.recipe, parts.trace
    manifest: dict[str, Any] = {
        "format": FORMAT,
        "target": recipe.target,
        "task": recipe.task,
        "inputs": tensor_list(trace.input_names, trace.samples),
        "outputs": tensor_list(trace.output_names, outputs),
        "preprocessing": preprocessing(recipe),
        "decoding": decoding(parts, outputs[0]),
        "versions": {
            "portbook": __version__,
            "torch": torch.__version__,
            "python": platform.python_version(),
        },
        **more,
    }
    if parts.port:
        manifest["layer_bits"] = {
            name: weights.bits for name, weights in parts.port.plan.weights.items()
        }
    return manifest


def write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    """With the checksums of the files that are in the folder now."""
    write_readme(folder, manifest)
    write_json(folder / MANIFEST, manifest | {"checksums": checksums(folder, files_in(folder))})


def write_verdict(
    folder: Path, findings: Findings, metrics: dict[str, Any] | None, steps: list[int], stamp: str
) -> None:
    """`stamp` is that of step 5, which wrote the files."""
    update_manifest(
        folder,
        verdict=findings.verdict,
        steps=steps,
        within_tolerance=not any(finding.code == "tolerance-missed" for finding in findings),
        metrics=metrics,
        stamp=stamp,
    )
    update_readme(folder, findings)


def withdraw_verdict(folder: Path) -> None:
    """For files that have changed, or whose model, samples or recipe have."""
    if read_manifest(folder):
        update_manifest(
            folder, verdict=OUT_OF_DATE, steps=[], within_tolerance=None, metrics=None, stamp=None
        )
        update_readme(folder, Findings())


def update_readme(folder: Path, findings: Findings) -> None:
    """Older releases wrote none, so one that is not listed is the user's."""
    manifest = read_manifest(folder)
    if manifest["checksums"].get(README) and README not in changed_files(folder, [README]):
        write_readme(folder, manifest, findings)
        update_manifest(folder, checksums=manifest["checksums"] | checksums(folder, [README]))
