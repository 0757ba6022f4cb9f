"""manifest.json: what a program must know to use the offline files. docs/files.md has its keys."""

import json
import platform
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from .. import __version__
from ..core.boxes import CONFIDENT, layout_of
from ..core.files import checksum, write_json
from ..core.keys import LETTERBOX_GREY, Recipe
from ..core.samples import varying_axes
from ..core.tensors import Tensors, dtype_text
from ..core.traced import Trace

FORMAT = 1


def tensor_list(names: Sequence[str], samples: Sequence[Tensors]) -> list[dict[str, Any]]:
    return [
        {"name": name, "shape": list(x.shape), "dtype": dtype_text(x.dtype)}
        | {"layout": "NCHW" if x.dim() == 4 else None, "varying_axes": axes}
        for name, x, axes in zip(names, samples[0], varying_axes(samples), strict=True)
    ]


def preprocessing(recipe: Recipe) -> dict[str, Any] | None:
    source = recipe.calibration or recipe.evaluation or ""
    if not (source.startswith("demo:") or (source and Path(source).is_dir())):
        return None  # The samples were tensors already.
    steps = "Resize (bilinear), order the channels, divide by 255, subtract mean, divide by std."
    keys = recipe.model_dump(include={"resize", "channel_order", "mean", "std"})
    return {"steps": steps, "padding_value": LETTERBOX_GREY} | keys


def decoding(
    recipe: Recipe, model: nn.Module, inputs: Tensors, outputs: Tensors
) -> dict[str, Any] | None:
    if recipe.task in ("classification", "segmentation"):
        note = "With one channel, threshold a probability at 0.5 or a logit at 0."
        return {"kind": "argmax", "axis": 1, "note": note}
    if recipe.task != "detection":
        return None
    described: dict[str, Any] = {
        "kind": "boxes",
        "layout": layout_of(outputs),
        "confidence": CONFIDENT,
        "iou": 0.45,
    }
    if recipe.model == "yolov5":
        described |= model.decoding()  # type: ignore[operator]
        anchors = torch.tensor(described["anchors"]).flatten().tolist()
        described["vendor_operator"] = {
            "name": "torch.ops.torch_mlu.yolov5_detection_output",
            "note": (
                "In argument order, after the sigmoid of each chip output. Known from source; never"
                " run by us."
            ),
            "anchors": anchors,
            "num_classes": outputs[0].shape[2] - 5,
            "num_anchors": len(anchors),
            "image_height": inputs[0].shape[2],
            "image_width": inputs[0].shape[3],
            "confidence_threshold": CONFIDENT,
            "iou_threshold": 0.45,
            "max_boxes": 1024,
        }
    return described


def write_manifest(
    folder: Path,
    recipe: Recipe,
    model: nn.Module,
    trace: Trace,
    outputs: list[Tensors],
    more: dict[str, Any],
) -> None:
    manifest = {
        "format": FORMAT,
        "target": recipe.target,
        "task": recipe.task,
        "inputs": tensor_list(trace.input_names, trace.samples),
        "outputs": tensor_list(trace.output_names, outputs),
        "preprocessing": preprocessing(recipe),
        "decoding": decoding(recipe, model, trace.samples[0], outputs[0]),
        "versions": {
            "portbook": __version__,
            "torch": torch.__version__,
            "python": platform.python_version(),
        },
    }
    write_json(folder / "manifest.json", manifest | more)
    update_manifest(folder)


def update_manifest(folder: Path, **changes: Any) -> None:
    """Change some keys, and list every file with its SHA-256."""
    path = Path(folder, "manifest.json")
    files = (file for file in sorted(Path(folder).rglob("*")) if file.is_file() and file != path)
    checksums = {file.relative_to(folder).as_posix(): checksum(file) for file in files}
    write_json(path, json.loads(path.read_text()) | changes | {"checksums": checksums})
