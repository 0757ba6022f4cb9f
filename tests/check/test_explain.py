import pytest
import torch
from torch import nn

from portbook.check import explain

NOISE = (
    "loading batch 7/99\nTracerWarning: Converting a tensor\n\x1b[33mOp running on CPU!\x1b[0m\n"
)
LOGS = {
    "RuntimeError: To do for CPU": "float-layer-on-mlu",
    "invalid device\n handle in cnrtSetCurrentDevice\nCan not call cpu_data on an empty tensor": (
        "no-card"
    ),
    "Can not call cpu_data on an empty tensor": "empty-device-tensor",
    "the platform is MLU220, but the platform in kernel is MLU270": "wrong-chip",
    "[cnmlError] CNML_STATUS_INVALIDPARAM": "cnml-parameter",
    "Expected object of scalar type Bool but got scalar type Float": "printed-device-tensor",
    "w.pth is a zip archive (did you mean to use torch.jit.load()?)": "zip-checkpoint",
    "Can't get attribute 'SiLU' on <module 'torch.nn.modules.activation'": "newer-layer",
    "version_number <= kMaxSupportedFileFormatVersion INTERNAL ASSERT FAILED": "newer-torchscript",
    "You are using firstconv": "firstconv",
    "Must run observer before calling calculate_qparams": "unreached-layer",
    'Unexpected key(s) in state_dict: "conv1.scale", "conv1.quantized_mode"': "vendor-quantized",
    "ModuleNotFoundError: No module named 'torch_mlu.core'": "no-sdk",
    "RuntimeError: Expected all tensors to be on the same device, but found": "mixed-devices",
    "Traceback of TorchScript\nm.py(3): forward\nExpected all tensors to be on the same device": (
        "baked-device"
    ),
    "Input type (torch.FloatTensor) and weight type (torch.cuda.FloatTensor) should be the same": (
        "mixed-devices"
    ),
    "Input type (torch.cuda.HalfTensor) and weight type (torch.cuda.FloatTensor) "
    "should be the same": ("mixed-types"),
    "PyTorch is not linked with support for cuda devices": "no-cuda",
    "torch.OutOfMemoryError: CUDA out of memory.": "gpu-memory",
}


@pytest.mark.parametrize("log", LOGS)
def test_the_first_cause_is_picked_from_the_noise(log):
    (cause,) = explain(NOISE + log + "\n" + NOISE).errors
    assert cause.code == LOGS[log] and ".ipynb" in cause.fix


def test_warnings_count_when_nothing_else_does():
    assert explain("evaluation reaches maxium img_num")[0].code == "calibration-ignored"
    assert explain("All went well.") == []


@pytest.mark.parametrize(
    ("saved", "code"),
    [
        ({"module.weight": torch.ones(2, 3), "module.bias": torch.ones(2)}, "key-prefix"),
        ({"weight": torch.ones(2, 3)}, "missing-weights"),
        ({"weight": torch.ones(5, 3), "bias": torch.ones(5)}, "weight-shapes"),
    ],
)
def test_errors_that_this_torch_really_raises(saved, code):
    import traceback

    try:
        nn.Linear(3, 2).load_state_dict(saved)
    except RuntimeError:
        cause = explain(traceback.format_exc())[0]
    assert (cause.code, cause.file) == (code, __file__)
