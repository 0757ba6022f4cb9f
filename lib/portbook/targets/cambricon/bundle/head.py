"""Which of the chip's outputs are a stock YOLO head's maps, for the manifest's `decoding`."""

from typing import Any

import torch
from torch import Tensor, fx

from ....core.samples import rows_of, stack
from ....core.tensors import Tensors, shapes_of
from ....graph import Graph
from ....save.decoding import Run, is_stock
from ....tasks.heads import find_head
from ..torch13.cut import crossing


def head_keys(graph: Graph, samples: list[Tensors], described: dict[str, Any]) -> dict[str, Any]:
    """The keys that the chip adds to `described`."""
    if described.get("kind") not in ("yolov5", "yolov8"):
        return {}
    keys = chip_head(graph, samples, described)
    if len(keys.get("head_outputs", ())) == 3:  # The operator takes three maps.
        keys["vendor_operator"] = vendor_operator(described, samples[0][0])
    return keys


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
