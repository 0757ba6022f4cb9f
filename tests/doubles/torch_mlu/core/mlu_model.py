"""Part of the test double."""

import os
import re
from itertools import groupby

import torch

from .. import MOOD, log
from .mlu_quantize import on_cpu, stored_operands

state = {}
real_trace = getattr(torch.jit, "trace", None) or torch.jit._trace.trace  # torch 2.16 hides it.


def device_count():
    return int("card" in MOOD)


def mlu_device():
    return torch.device("cpu")


def set_core_version(name):
    log("set_core_version", name)
    state["chip"] = name


def set_core_number(count):
    log("set_core_number", count)
    state["cores"] = count


def set_input_format(order):
    log("set_input_format", order)


def set_device(index):
    log("set_device", index)
    if index == -1:
        torch.Tensor.cpu = torch.Tensor.item = torch.Tensor.numpy = read_nothing


def read_nothing(*args):
    raise RuntimeError("Can not call cpu_data on an empty tensor.")


def trace(net, inputs, check_trace=True):
    log(
        "trace",
        "batch",
        len(inputs[0]),
        inputs[0].dtype,
        "check",
        check_trace,
        "grad",
        torch.is_grad_enabled(),
    )
    if "crash" in MOOD:
        raise RuntimeError("[cnmlError] CNML_STATUS_INVALIDPARAM")
    if "abort" in MOOD:
        os.write(2, b"[cnrtError] written from C\n")
        os._exit(134)
    with on_cpu(net, inputs) as floats:
        traced = real_trace(net, floats, check_trace=False)
    operators = re.findall(r"aten::(\w+)", str(getattr(traced, "inlined_graph", traced.graph)))
    if MOOD.get("refuse") in operators:
        raise RuntimeError("[cnmlError] CNML_STATUS_INVALIDPARAM")
    # As the vendor's open partitioner does: one function for each run of supported operators.
    on_chip = [name != MOOD.get("split_at") for name in operators if name not in ("size", "Int")]
    state["functions"] = 2 if "split" in MOOD else sum(key for key, _ in groupby(on_chip))

    def call(*inputs):
        log("call", "batch", len(inputs[0]), inputs[0].dtype)
        outputs = traced(*[x.float() if x.is_floating_point() else x for x in inputs])
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        outputs = tuple(x.to(net.activations) if x.is_floating_point() else x for x in outputs)
        listed = [described(x) for x in list(inputs) + stored_operands(net)]
        if any(name.endswith("input_mean") for name in net.state_dict()):
            listed[0] = (listed[0][0][:3] + [4], "UINT8")
        state["tensors"] = {"Input": listed, "Output": [described(x) for x in outputs]}
        return outputs

    return call


torch.jit.trace = trace


def described(x):
    n, c, h, w = (list(x.shape) + [1, 1, 1, 1])[:4]
    return [n, h, w, c], str(x.dtype)[len("torch.") :].upper().replace("INT64", "INT32")


def model_file():
    """As the double of CNRT reads it."""
    types = {"FLOAT16": (0x12, 2), "FLOAT32": (0x13, 4), "INT32": (0x23, 4), "UINT8": (0x31, 1)}
    words = ["test double", {"MLU270": 5, "MLU220": 6}[state["chip"]]]
    words += [state["cores"], state["functions"]]
    for side in ("Input", "Output"):
        words.append(len(state["tensors"][side]))
        for shape, kind in state["tensors"][side]:
            code, size = types.get(kind, (0x61, 1))
            words += [code, size * torch.Size(shape).numel(), 4] + shape
    return " ".join(map(str, words))


def save_as_cambricon(name):
    log("save_as_cambricon", "NAME" if name else "END")
    if name:
        state["name"] = name
    if name or "silent" in MOOD:
        return
    with open(state["name"] + ".cambricon", "w") as file:
        file.write(model_file())
    with open(state["name"] + ".cambricon_twins", "w") as file:
        file.write("Function number: {}\n".format(state["functions"]))
        for side in ("Input", "Output"):
            for index, (shape, kind) in enumerate(state["tensors"][side]):
                sizes = " ".join(map(str, shape))
                entry = "{} #{}.\nShape(dim): {} \nData type: CNRT_{}\n"
                file.write(entry.format(side, index, sizes, kind))
