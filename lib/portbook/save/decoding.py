"""The manifest's `decoding`: how a program gets from the outputs to the answer."""

import os
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn

from ..core.samples import rows_of, stack
from ..core.tensors import Tensors, fresh_copy, run_model, shapes_of
from ..graph import Graph
from ..graph.capture import FrontGraph
from ..graph.torch13.cut import crossing
from ..tasks.heads import Head, find_head
from .runtime import Parts

OWN = "The verdict is on this function's answers. The program on the board must do the same."
OWN_HOST = (
    "The outputs are those of the modules in cut. The verdict is on what the model's own forward"
    " then makes of them. The program on the board must do the same."
)


class Run(NamedTuple):
    maps: Tensors
    outputs: Tensors


def decoding(parts: Parts, outputs: Tensors) -> dict[str, Any] | None:
    """`outputs` have the shapes of the model's."""
    described = parts.task.decoding()
    if parts.task.decode:
        name = os.path.basename(parts.recipe.decode or "") or None
        described = {"kind": "own", "decode": name, "note": OWN}
        if parts.port and isinstance(parts.port.graph, FrontGraph):
            described |= {"cut": parts.recipe.cut, "note": OWN_HOST}
    if not described or parts.task.name != "detection":
        return described
    if parts.task.class_names:
        described["names"] = list(parts.task.class_names)
    sample = parts.trace.samples[0]
    run = conv_maps(parts.model, sample)
    if not (head := find_head(run.maps, run.outputs, sample[0])):
        return described
    described["strides"] = [level.stride for level in head.levels]
    if head.kind == "yolov5":
        described["anchors"] = [level.anchors for level in head.levels]
    if parts.task.decode or not is_stock(head, described):
        return described
    classes = outputs[0].shape[2] - 5 if head.kind == "yolov5" else outputs[0].shape[1] - 4
    described |= {"kind": head.kind, "names": all_names(described.get("names", []), classes)}
    if parts.port and parts.recipe.chip.is_mlu:
        if not (on_chip := chip_head(parts.port.graph, parts.trace.samples, described)):
            return described
        described |= on_chip
    if head.kind == "yolov5" and len(head.levels) == 3:  # The operator takes three maps.
        described["vendor_operator"] = vendor_operator(described, sample[0])
    return described


def is_stock(head: Head, described: dict[str, Any]) -> bool:
    """Whether the formulas explain every column, as the task reads them."""
    layout = "rows" if head.kind == "yolov5" else "columns"
    return described["layout"] == layout and all(level.only_classes for level in head.levels)


def all_names(names: list[str], classes: int) -> list[str]:
    """One for each class. A class with no name goes by its number."""
    return names[:classes] + [str(number) for number in range(len(names), classes)]


def conv_maps(model: nn.Module, sample: Tensors) -> Run:
    """A head's last convs have a bias, which spares keeping most other maps."""
    model = fresh_copy(model)
    maps: list[Tensor] = []
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d) and layer.bias is not None:
            layer.register_forward_hook(lambda _, __, output: maps.append(output.clone()))
    outputs = run_model(model, sample)
    return Run(tuple(maps), outputs)


def chip_head(graph: Graph, samples: list[Tensors], described: dict[str, Any]) -> dict[str, Any]:
    """Which of the chip's outputs are the head's raw maps, if stock decoding serves for them."""
    fitting = [sample for sample in samples if graph.accepts(shapes_of(sample))]
    inputs = [next(rows_of(sample)) if graph.separable else sample for sample in fitting]
    # Samples with no objects leave most of a formula untried, and noise does not.
    runs = [chip_maps(graph, sample, noise=0) for sample in inputs]
    runs.append(chip_maps(graph, inputs[0], noise=2))
    maps = stack([run.maps for run in runs])
    outputs = stack([run.outputs for run in runs])
    head = find_head(maps, outputs, inputs[0][0])
    if not head or not is_stock(head, described):
        return {}
    boxes = [level.boxes for level in head.levels]
    if head.kind == "yolov5":
        return {"head": "yolov5", "head_outputs": boxes}
    return {
        "head": "yolov8",
        "reg_max": maps[boxes[0]].shape[1] // 4,
        "box_outputs": boxes,
        "class_outputs": [level.scores for level in head.levels],
    }


def chip_maps(graph: Graph, inputs: Tensors, noise: float) -> Run:
    """The chip's outputs with this much noise, and what the host makes of them."""
    border = crossing(graph)
    generator = torch.Generator().manual_seed(0)

    def shaken(node: fx.Node, value: Any) -> Any:
        if node not in border or not value.is_floating_point():
            return value
        return value + noise * torch.randn(value.shape, generator=generator)

    with torch.no_grad():
        values = torch.atleast_1d(graph.values(inputs, border + graph.results, at_node=shaken))
    return Run(values[: len(border)], values[len(border) :])


def vendor_operator(described: dict[str, Any], image: Tensor) -> dict[str, Any]:
    anchors = []
    for level in described["anchors"]:
        for width, height in level:
            anchors += [round(width), round(height)]
    return {
        "name": "torch.ops.torch_mlu.yolov5_detection_output",
        "note": (
            "Apply a sigmoid to each chip output, then pass these values in this order. The"
            " anchors are rounded to integers, and num_anchors counts two for each. Known from"
            " source; never run by us."
        ),
        "anchors": anchors,
        "num_classes": len(described["names"]),
        "num_anchors": len(anchors),
        "image_height": image.shape[2],
        "image_width": image.shape[3],
        "confidence_threshold": described["confidence"],
        "iou_threshold": described["iou"],
        "max_boxes": 1024,
    }
