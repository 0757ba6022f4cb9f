"""Make an ONNX file refuse the sizes outside its ranges.

ONNX has no assert. But a Gather fails if its index leaves its table, and ONNX Runtime then prints
the node's name. So that name is the message.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...graph.ranges import Ranges, limits


def guard_onnx(path: Path, ranges: Ranges, names: Sequence[str]) -> None:
    import onnx

    model = onnx.load(path, load_external_data=False)
    graph, checks = model.graph, list[onnx.NodeProto]()

    def node(kind: str, *inputs: object, name: str | None = None, **attributes: Any) -> str:
        """Inputs that are no names become constants. Returns the name of the result."""
        result, given = f"size_check_{len(checks)}", list(inputs)
        for index, value in enumerate(inputs):
            if not isinstance(value, str):
                given[index] = constant = f"{result}_{index}"
                array = np.array(value, np.int64)
                graph.initializer.append(onnx.numpy_helper.from_array(array, constant))
        checks.append(
            onnx.helper.make_node(kind, list(map(str, given)), [result], name, **attributes)
        )
        return result

    checked = {name: name for name in names}
    for axis, (least, most, step), message in limits(ranges, names):
        spec, x = graph.input[axis.input], checked[names[axis.input]]
        dims = spec.type.tensor_type.shape.dim
        if dims[axis.number].HasField("dim_value"):  # ONNX Runtime checks a fixed size itself.
            continue
        size = node("Gather", node("Shape", x), axis.number)
        is_outside = node("Less", size, least)
        if most is not None:
            is_outside = node("Or", is_outside, node("Greater", size, most))
        if step > 1:
            rounded = node("Mul", node("Div", node("Sub", size, least), step), step)
            is_outside = node("Or", is_outside, node("Less", node("Add", rounded, least), size))
        index = node("Cast", is_outside, to=onnx.TensorProto.INT64)
        # In a Reshape, 0 keeps an axis as it is. This makes the check come before all other work.
        zeros = node("Gather", [[0] * len(dims)], index, name=message)
        checked[spec.name] = node("Reshape", x, zeros)
        graph.value_info.append(onnx.helper.make_value_info(checked[spec.name], spec.type))
    for reader in graph.node:
        reader.input[:] = [checked.get(name, name) for name in reader.input]
    nodes = [*checks, *graph.node]
    del graph.node[:]
    graph.node.extend(nodes)
    onnx.save(model, path)
