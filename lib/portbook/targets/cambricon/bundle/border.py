"""The tensors that enter and leave the chip, as the board holds them: name, layout and type."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from ....core.tensors import Tensors, dtype_text
from ....graph import Graph
from ....graph.graph import operator_name
from ....graph.plan import Pixels, Port
from ....graph.recorder import free_name
from ..quantizing.bill import FIRSTCONV_CHANNELS
from ..torch13.cut import crossing

Spec = dict[str, Any]  # An entry of the manifest's chip_inputs or chip_outputs.


def board_shape(shape: Sequence[int], batch: int) -> list[int] | None:
    """A tensor's shape on the board.

    As the offline model lists it: padded to four axes, with the second one last.

    Unknown above four.
    """
    if len(shape) > 4:
        return None
    n, c, h, w = [*shape, 1, 1, 1, 1][:4]
    return [n * batch, h, w, c]


def board_type(x: Tensor, half: bool) -> torch.dtype:
    if x.is_floating_point():
        return torch.float16 if half else torch.float32
    return torch.int32 if x.dtype == torch.int64 else x.dtype  # CNML has no int64.


def channels_last(x: Tensor) -> Tensor:
    return x.movedim(1, -1) if x.dim() > 1 else x.reshape(-1)


def as_bytes(x: Tensor) -> bytes:
    return x.contiguous().numpy().tobytes()


def input_bytes(inputs: Tensors, half: bool, firstconv: Pixels | None) -> list[bytes]:
    if not firstconv:
        return [as_bytes(channels_last(x).to(board_type(x, half))) for x in inputs]
    pixels = channels_last(firstconv.of(inputs[0])).to(torch.uint8)
    return [as_bytes(torch.nn.functional.pad(pixels, (0, FIRSTCONV_CHANNELS - pixels.shape[-1])))]


def from_bytes(data: bytes, like: Tensor, half: bool) -> Tensor:
    """An output of the board, in the shape and type of `like`."""
    values = torch.frombuffer(bytearray(data), dtype=board_type(like, half))
    values = values.view(channels_last(like).shape)
    values = values.movedim(-1, 1) if like.dim() > 1 else values.view(like.shape)
    return values.to(like.dtype).contiguous()


def upstream(node: fx.Node) -> Iterator[fx.Node]:
    """This node, its latest input, that one's latest input, and so on."""
    yield node
    while inputs := [used for used in node.all_input_nodes if used.op.startswith("call")]:
        node = max(inputs)
        yield node


def made_by(node: fx.Node) -> str:
    """The user's module that gives this tensor; or else the last one before, and the operator."""
    if module := node.meta["place"].module:
        return module
    before = next(filter(None, (earlier.meta["place"].module for earlier in upstream(node))), "")
    return ".".join(filter(None, [before, operator_name(node)])) or "output"


def output_names(graph: Graph) -> list[str]:
    """Those of the chip's outputs. They are the model's own, unless the host has a part."""
    if not any(node.meta["host"] for node in graph.nodes.nodes):
        return graph.output_names
    names: list[str] = []
    for node in crossing(graph):
        names.append(free_name(made_by(node), names))
    return names


def tensor_specs(
    port: Port, sample: dict[str, Any], copies: int, half: bool
) -> dict[str, list[Spec]]:
    """The manifest's chip_inputs and chip_outputs, from a sample of samples.pth."""
    graph = port.graph

    def spec(name: str, x: Tensor) -> Spec:
        return {
            "name": name,
            "shape": list(x.shape),
            "dtype": dtype_text(board_type(x, half)),
            "layout": "NHWC",
            "board_shape": board_shape(x.shape, copies),
        }

    names = [str(node.target) for node in graph.nodes.find_nodes(op="placeholder")]
    inputs = list(map(spec, names, sample.get("pixels") or sample["inputs"]))
    if port.plan.pixels:
        inputs[0]["board_shape"][3] = FIRSTCONV_CHANNELS
        inputs[0]["note"] = "Raw pixels, padded to four bytes each. This layout is inferred."
    outputs = list(map(spec, output_names(graph), sample["chip_outputs"]))
    for output, node in zip(outputs, crossing(graph), strict=True):
        output["made_by"] = made_by(node)
    return {"chip_inputs": inputs, "chip_outputs": outputs}
