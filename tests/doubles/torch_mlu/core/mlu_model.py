"""Part of the test double."""

import torch

from .. import MOOD, log

state = {}
real_trace = torch.jit.trace


def device_count():
    return int("card" in MOOD)


def mlu_device():
    return torch.device("cpu")


def set_core_version(name):
    log("set_core_version", name)


def set_core_number(count):
    log("set_core_number", count)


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
    traced = real_trace(net.float(), tuple(x.float() for x in inputs), check_trace=False)

    def call(*inputs):
        log("call", "batch", len(inputs[0]), inputs[0].dtype)
        outputs = traced(*[x.float() for x in inputs])
        state["tensors"] = {
            "Input": inputs,
            "Output": outputs if isinstance(outputs, tuple) else [outputs],
        }
        return outputs

    return call


torch.jit.trace = trace


def save_as_cambricon(name):
    log("save_as_cambricon", "NAME" if name else "END")
    if name:
        state["name"] = name
        return
    with open(state["name"] + ".cambricon", "w") as file:
        file.write("written by a test double")
    with open(state["name"] + ".cambricon_twins", "w") as file:
        file.write("Function number: {}\n".format(2 if "split" in MOOD else 1))
        for side in ("Input", "Output"):
            for index, x in enumerate(state["tensors"][side]):
                n, c, h, w = (list(x.shape) + [1, 1, 1])[:4]
                file.write(
                    "{} #{}.\nShape(dim): {} {} {} {} \nData type: CNRT_FLOAT32\n".format(
                        side, index, n, h, w, c
                    )
                )
