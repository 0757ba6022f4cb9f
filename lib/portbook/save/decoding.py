"""The manifest's `decoding`: how a program gets from the outputs to the answer."""

from typing import Any, NamedTuple

from torch import Tensor, nn

from ..core.tensors import Tensors, fresh_copy, run_model
from ..graph.capture import FrontGraph
from ..tasks.heads import Head, find_head
from .parts import Parts

OWN = "The verdict is on this function's answers. The program on the board must do the same."
OWN_HOST = (
    "The outputs are those of the modules in cut. The verdict is on what the model's own forward"
    " then makes of them. The program on the board must do the same."
)


class Run(NamedTuple):
    maps: Tensors
    outputs: Tensors


def decoding(parts: Parts, outputs: Tensors) -> dict[str, Any] | None:
    """Describe the decoding. `outputs` have the shapes of the model's."""
    described = parts.task.decoding()
    if parts.task.decode:
        kept = {key: x for key, x in (described or {}).items() if key == "confidence"}
        described = {"kind": "own", "decode": None, "note": OWN} | kept
        if parts.port and isinstance(parts.port.graph, FrontGraph):
            described |= {"cut": parts.recipe.cut, "note": OWN_HOST}
    if described and parts.task.name != "text":
        described["names"] = list(parts.task.class_names)
    if not described or parts.task.name != "detection":
        return described
    sample = parts.examples.samples[0]
    run = conv_maps(parts.model, sample)
    if not (head := find_head(run.maps, run.outputs, sample[0])):
        return described
    described["strides"] = [level.stride for level in head.levels]
    if head.kind == "yolov5":
        described["anchors"] = [level.anchors for level in head.levels]
    if parts.task.decode or not is_stock(head, described):
        return described
    classes = outputs[0].shape[2] - 5 if head.kind == "yolov5" else outputs[0].shape[1] - 4
    described |= {"kind": head.kind, "names": all_names(described["names"], classes)}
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
