"""The bundle for the Cambricon SDK: source, weights in the vendor's format, samples and scripts."""

import shutil
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx

from ...core.findings import Finding
from ...core.keys import Recipe
from ...core.samples import batch_size, rows_of
from ...core.tensors import Tensors, alone, dtype_text, flatten, shapes_of
from ...core.traced import Trace
from ...graph import Graph
from ...graph.cut import crossing
from ...graph.graph import operator_name
from ...graph.plan import Port, Scales, hooks_for
from ...tasks import Task
from ..runtime import ENOUGH_BYTES
from .batch import copies_for
from .source import held_by, host_source, model_source, part_of

SHIPPED = Path(__file__).with_name("shipped")


def save_for_old_torch(value: Any, path: Path) -> None:
    torch.save(value, path, _use_new_zipfile_serialization=False)


def state_of(
    graph: Graph, nodes: Sequence[fx.Node], scales: dict[str, Scales]
) -> dict[str, Tensor]:
    modules, buffers = held_by(graph, nodes)
    state = OrderedDict((buffer, graph.constants[name]) for name, buffer in buffers.items())
    for name, module in modules.items():
        state |= module.state_dict(prefix=f"{name}.")
        if name in scales:
            bits, of_input, of_weight = scales[name]
            state[f"{name}.scale"] = torch.tensor([float(of_input), float(of_weight)])
            state[f"{name}.quantized_mode"] = torch.tensor([bits // 8], dtype=torch.int32)
    return OrderedDict((key, alone(tensor)) for key, tensor in state.items())


def board_shape(shape: Sequence[int], batch: int) -> list[int] | None:
    """As the offline model lists it: padded to four axes, with the second one last.

    Unknown above four.
    """
    if len(shape) > 4:
        return None
    n, c, h, w = [*shape, 1, 1, 1, 1][:4]
    return [n * batch, h, w, c]


def write_bundle(
    folder: Path, recipe: Recipe, port: Port, samples: list[Tensors], task: Task
) -> dict[str, Any]:
    """Write the files, and return what the manifest should say about them."""
    graph, plan, scales = port.graph, port.plan, port.scales
    copies = copies_for(recipe, graph)
    (folder / "model.py").write_text(model_source(graph), encoding="utf-8")
    save_for_old_torch(state_of(graph, part_of(graph, host=False), scales), folder / "weights.pth")
    shutil.copyfile(SHIPPED / "compile.py", folder / "compile.py")
    on_host = [node for node in graph.nodes.nodes if node.meta["host"]]
    if on_host:
        (folder / "host.py").write_text(host_source(graph), encoding="utf-8")
        save_for_old_torch(state_of(graph, part_of(graph, host=True), {}), folder / "host.pth")
    has_boxes = task.name == "detection" and not task.decode
    if has_boxes or "nms" in map(operator_name, on_host):
        shutil.copyfile(SHIPPED / "detect.py", folder / "detect.py")

    border, saved = crossing(graph), []
    for sample in [sample for sample in samples if graph.accepts(shapes_of(sample))][:2]:
        inputs = next(rows_of(sample)) if graph.separable else sample
        with torch.no_grad():
            tensors = {
                "inputs": inputs,
                "chip_outputs": graph.values(inputs, border),
                "outputs": graph(inputs) if on_host else [],
                "simulated": graph.values(inputs, border, *hooks_for(graph, plan)),
            }
        saved.append({key: [alone(x) for x in values] for key, values in tensors.items()})
        if sum(x.nbytes for x in flatten(saved)) > ENOUGH_BYTES:
            break
    save_for_old_torch(saved, folder / "samples.pth")

    def listed(names: Sequence[str], tensors: Sequence[Tensor]) -> list[dict[str, Any]]:
        half = torch.half if recipe.is_half else torch.float
        return [
            {
                "name": name,
                "shape": list(x.shape),
                "dtype": dtype_text(half if x.is_floating_point() else x.dtype),
            }
            | {"layout": "NHWC", "board_shape": board_shape(x.shape, copies)}
            for name, x in zip(names, tensors, strict=True)
        ]

    names = [str(node.target) for node in graph.nodes.find_nodes(op="placeholder")]
    outputs = (
        [node.meta["place"].module or "output" for node in border]
        if on_host
        else graph.output_names
    )
    chip = {
        "core_version": recipe.target.upper(),
        "batch_size": copies if graph.any_batch else batch_size(graph.example) or 1,
        "copies": copies,  # Of a saved sample, in one batch.
        "core_number": recipe.core_number,
        "half_input": recipe.is_half,
        "function": "subnet0",
        "firstconv": False,
        "quantized": recipe.chip.integer,
    }
    return {
        "chip": chip,
        "chip_inputs": listed(names, saved[0]["inputs"]),
        "chip_outputs": listed(outputs, saved[0]["chip_outputs"]),
        "host_code": "host.py" if on_host else None,
    }


def too_large_for_half(trace: Trace) -> list[Finding]:
    findings = []
    for name, column in zip(trace.input_names, zip(*trace.samples, strict=True), strict=True):
        if any(x.is_floating_point() and x.half().isinf().any() for x in column):
            message = (
                f"half_input is on, but {name} holds values past 65504, which half precision makes"
                " infinite."
            )
            findings.append(
                Finding(
                    "half-overflow", "error", message, "Set half_input: false, or scale that input."
                )
            )
    return findings
