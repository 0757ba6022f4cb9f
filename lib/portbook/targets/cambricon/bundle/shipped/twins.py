"""Read the twins file, which the SDK writes beside an offline model, and hold it to the manifest.

For Python 3.5 and later.
"""

import re
from collections import namedtuple
from typing import Any

# `inputs` and `outputs` are NHWC shapes; `types` are those of the inputs, then of the outputs.
Twins = namedtuple("Twins", "functions inputs outputs types")
TENSOR = r"(Input|Output) #\d+.*?Shape\(dim\):([\d ]+).*?Data type:\s*(\w+)"


def parse(text: str) -> Any:
    """None if this is no twins file."""
    count = re.search(r"Function number:\s*(\d+)", text)
    if not count:
        return None
    twins = Twins(int(count.group(1)), [], [], [])
    for side, shape, kind in re.findall(TENSOR, text, re.DOTALL):
        shapes = twins.inputs if side == "Input" else twins.outputs
        shapes.append([int(size) for size in shape.split()])
        twins.types.append(kind)
    return twins


def split(twins: Twins) -> str:
    """Empty for a model of one function."""
    if twins.functions == 1:
        return ""
    message = "The offline model has {} functions, not one: an operator runs on the CPU (inferred)."
    return message.format(twins.functions)


def without_ones(shape: list) -> list:
    return [size for size in shape if size != 1]


def fits(shape: list, spec: dict) -> bool:
    """Axes of size 1 move no value. Nothing says how a tensor of five axes is listed."""
    promised = spec["board_shape"]
    if promised is None or without_ones(shape) == without_ones(promised):
        return True
    is_grey_firstconv = "note" in spec and spec["shape"][1] == 1  # It may stay at one byte a pixel.
    return is_grey_firstconv and without_ones(shape) == without_ones(promised[:3])


def difference(twins: Twins, manifest: dict) -> str:
    """Empty if the offline model has the manifest's inputs and outputs."""
    for side, listed in (("inputs", twins.inputs), ("outputs", twins.outputs)):
        specs = manifest["chip_" + side]
        promised = [spec["board_shape"] for spec in specs]
        if len(listed) == len(specs) and all(map(fits, listed, specs)):
            continue
        message = "The offline model's {} are {}; the manifest says {}."
        message = message.format(side, listed, promised)
        stored = manifest["chip"].get("stored_operands")
        if side == "inputs" and len(listed) > len(promised) and stored:
            message += " These stored tensors seem to have become inputs: " + ", ".join(stored)
        elif side == "inputs" and manifest["chip"]["firstconv"]:
            message += " This SDK seems to have ignored firstconv; save with firstconv: false."
        return message
    return ""


def other_types(twins: Twins, manifest: dict) -> list:
    """A sentence for each tensor whose type is not the manifest's. Integers may have any."""
    specs = manifest["chip_inputs"] + manifest["chip_outputs"]
    return [
        "{} is {} in the offline model, and {} in the manifest.".format(
            ascii(spec["name"]), kind, spec["dtype"]
        )
        for spec, kind in zip(specs, twins.types)
        if kind != "CNRT_" + spec["dtype"].upper() and ("float" in spec["dtype"] or "note" in spec)
    ]
