"""Errors that the installed libraries really raise get their cause, and the fix given cures them.

Each case is called twice: as people write it, and with `fixed`, as the answer tells them to.
"""

import argparse
import copy
import io
import subprocess
import sys
import traceback
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from onnxruntime import quantization as ortq
from torch import nn
from torch.ao import quantization as ao
from torch.ao.quantization import quantize_fx
from torch.export.passes import move_to_device_pass

from portbook.check import explain
from tests.helpers import ROOT, jit

X = torch.linspace(0, 1, 192).reshape(1, 3, 8, 8)
CASES = []


def raises(code, *marks):
    def add(case):
        CASES.append(pytest.param(case, code, id=case.__name__, marks=marks))

    return add


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def net(width=4):
    return nn.Sequential(nn.Conv2d(3, width, 3), nn.BatchNorm2d(width), nn.ReLU()).eval()


def saved(thing, **options):
    torch.save(thing, "saved.pth", **options)
    return "saved.pth"


def export(model, x=X, **options):
    torch.onnx.export(model, (x,), "net.onnx", input_names=["x"], **{"dynamo": False} | options)
    return "net.onnx"


def edited(change):
    model = onnx.load(export(net()))
    change(model)
    return ort.InferenceSession(model.SerializeToString())


def int8(model):
    model.eval().qconfig = ao.get_default_qconfig(torch.backends.quantized.engine)
    model = ao.prepare(model)
    model(X)
    return ao.convert(model)


# Checkpoints


@raises("key-prefix")
def data_parallel_keys(fixed):
    state = nn.DataParallel(net()).state_dict()
    net().load_state_dict({k.removeprefix("module." if fixed else ""): v for k, v in state.items()})


@raises("key-prefix")
def nested_weights(fixed):
    state = {"iteration": 3, "net": net().state_dict()}
    net().load_state_dict(state["net"] if fixed else state)


@raises("key-prefix")
def a_prefix_of_the_users_own(fixed):
    state = {f"student.{k}": v for k, v in net().state_dict().items()}
    net().load_state_dict({k.removeprefix("student." * fixed): v for k, v in state.items()})


@raises("optimizer-file")
def the_optimizers_state(fixed):
    owner = net() if fixed else torch.optim.SGD(net().parameters())
    net().load_state_dict(owner.state_dict())


@raises("profiler-keys")
def counters(fixed):
    state = net().state_dict() | {"0.total_ops": X, "0.total_params": X}
    dropped = ("total_ops", "total_params") if fixed else ()
    net().load_state_dict({k: v for k, v in state.items() if not k.endswith(dropped)})


@raises("weight-shapes")
def another_width(fixed):
    net(5 if fixed else 4).load_state_dict(net(5).state_dict())


@raises("missing-weights")
def another_architecture(fixed):
    model = net() if fixed else net().append(nn.Linear(6, 2))
    model.load_state_dict(net().state_dict())


@raises("dict-as-model")
def weights_used_as_a_model(fixed):
    loaded = torch.load(saved(net().state_dict()))
    net().load_state_dict(loaded) if fixed else loaded.eval()


@raises("model-as-dict")
def a_model_used_as_weights(fixed):
    loaded = torch.load(saved(net()), weights_only=False)
    net().load_state_dict(loaded.state_dict() if fixed else loaded)


@raises("checkpoint-key")
def no_such_entry(fixed):
    loaded = torch.load(saved(net().state_dict()))
    net().load_state_dict(loaded if fixed else loaded["state_dict"])


@raises("pickled-model")
def arguments_in_a_checkpoint(fixed):
    torch.load(saved({"args": argparse.Namespace(lr=1)}), weights_only=not fixed)


@raises("cut-off-file")
def half_a_file(fixed):
    data = Path(saved(net().state_dict())).read_bytes()
    torch.load(io.BytesIO(data if fixed else data[:1000]))


@raises("lfs-pointer")
def a_pointer(fixed):
    Path("w.pth").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    torch.load(saved(X) if fixed else "w.pth", weights_only=False)


@raises("lfs-pointer" if torch.__version__ < "2.16" else "pre-zip-checkpoint")
def a_pointer_read_safely(fixed):
    Path("w.pth").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    torch.load(saved(X) if fixed else "w.pth")


@raises("web-page" if torch.__version__ < "2.16" else "pre-zip-checkpoint")
def a_page(fixed):
    Path("w.pth").write_text("<!DOCTYPE html><html></html>")
    torch.load(saved(X) if fixed else "w.pth")


@raises("not-safetensors")
def a_pickle_as_safetensors(fixed):
    (torch.load if fixed else safetensors.torch.load_file)(saved(net().state_dict()))


@raises("torchscript-file" if hasattr(torch.jit, "load") else "no-torchscript")
def an_archive_as_a_checkpoint(fixed):
    jit.trace(net(), X).save("traced.pt")
    (jit.load if fixed else torch.load)("traced.pt")


@raises("baked-device")
def moves_an_exported_program(fixed):
    program = torch.export.export(Calls(lambda x: x.double()), (X,))
    program = move_to_device_pass(program, "cpu" if fixed else "meta")
    program.module().to("cpu")(X)


if not hasattr(torch.jit, "trace"):

    @raises("no-torchscript")
    def traces_by_the_public_name(fixed):
        torch.export.export(net(), (X,)) if fixed else torch.jit.trace(net(), X)

    @raises("pre-zip-checkpoint")
    def loads_the_old_format(fixed):
        torch.save(X, "old.pth", _use_new_zipfile_serialization=False)
        torch.load("old.pth", weights_only=not fixed)


@raises("not-torchscript")
def a_checkpoint_as_an_archive(fixed):
    jit.trace(net(), X).save("traced.pt")
    jit.load("traced.pt" if fixed else saved(net().state_dict()))


@raises("not-copyable")
def copying_weight_norm(fixed):
    layer = nn.utils.weight_norm(nn.Linear(2, 2))
    copy.deepcopy(nn.utils.remove_weight_norm(layer) if fixed else layer)


# Running


@raises("mixed-types")
def doubles_from_numpy(fixed):
    x = torch.from_numpy(np.ones((1, 3, 8, 8)))
    net()(x.float() if fixed else x)


@raises("mixed-types")
def bytes_from_a_photo(fixed):
    x = X.to(torch.uint8)
    net()(x.float() if fixed else x)


@raises("index-type")
def float_ids(fixed):
    nn.Embedding(4, 2)(X.long() if fixed else X)


@raises("channel-layout")
def channels_last(fixed):
    x = torch.ones(1, 8, 8, 3)
    net()(x.permute(0, 3, 1, 2) if fixed else x)


@raises("input-rank")
def no_batch_axis(fixed):
    net()(X[0].unsqueeze(0) if fixed else X[0])


@raises("wrong-shape")
def a_size_that_the_strides_do_not_divide(fixed):
    x = torch.ones(1, 1, 8, 8 if fixed else 9)
    torch.cat([x, F.interpolate(F.max_pool2d(x, 2), scale_factor=2)], 1)


@raises("training-mode")
def batchnorm_in_training(fixed):
    net().train(not fixed)(X[..., :3, :3])


@raises("not-contiguous")
def a_view_after_permute(fixed):
    x = X.permute(0, 2, 3, 1)
    x.reshape(-1) if fixed else x.view(-1)


@raises("needs-no-grad")
def numpy_of_an_output(fixed):
    with torch.set_grad_enabled(not fixed):
        net()(X).numpy()


@raises("forward-gradient")
def a_gradient_under_no_grad(fixed):
    x = X.clone().requires_grad_()
    with torch.no_grad(), torch.set_grad_enabled(fixed):
        torch.autograd.grad(x.sin().sum(), x)


@raises("changed-behaviour")
def one_minus_a_mask(fixed):
    return ~(X > 0) if fixed else 1 - (X > 0)


@raises("index-out-of-range")
def a_large_id(fixed):
    nn.Embedding(4, 2)(torch.tensor([3 if fixed else 4]))


# Tracing


class Gate(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * x.sigmoid()


@raises("python-function")
def a_custom_function(fixed):
    jit.trace(Calls((lambda x: x * x.sigmoid()) if fixed else Gate.apply), X).save("t.pt")


@raises("dict-output")
def a_dict(fixed):
    jit.trace(Calls(lambda x: (x + 1,) if fixed else {"y": x + 1}), X)


@raises("dict-output")
def none_among_the_outputs(fixed):
    jit.trace(Calls(lambda x: (x + 1,) if fixed else (x + 1, None)), X)


@raises("trace-input")
def a_number_as_an_input(fixed):
    if fixed:
        jit.trace(lambda x: x * 2, X)
    else:
        jit.trace(lambda x, k: x * k, (X, 2))


@raises("unregistered-layer")
def layers_in_a_plain_list(fixed):
    model = Calls(lambda x: model.layers[0](x))
    model.layers = (nn.ModuleList if fixed else list)([nn.Conv2d(3, 3, 1)])
    jit.trace(model, X)


@raises("cached-state")
def a_cached_grid(fixed):
    def forward(x):
        if fixed or not hasattr(model, "grid"):
            model.grid = torch.arange(x.shape[-1]).float()
        return x + model.grid

    jit.trace(model := Calls(forward), X)


@raises("forward-arguments")
def too_few_inputs(fixed):
    traced = jit.trace(nn.Bilinear(8, 8, 1), (X, X))
    traced(X, X) if fixed else traced(X)


class Loose(nn.Module):
    def forward(self, *inputs):
        return inputs[0] + 1


class UsesNumpy(nn.Module):
    def forward(self, x):
        return x * np.sqrt(2)


@raises("not-scriptable")
def star_arguments(fixed):
    jit.trace(Loose(), X) if fixed else jit.script(Loose())


@raises("not-scriptable")
def numpy_in_a_script(fixed):
    jit.trace(UsesNumpy(), X) if fixed else jit.script(UsesNumpy())


@raises("script-attribute")
def an_attribute_of_a_loaded_trace(fixed):
    torch.jit._trace.trace_module(nn.ReLU(), {"forward": X}).save("t.pt")
    jit.load("t.pt").forward(X) if fixed else jit.load("t.pt").decode(X)


@raises("module-hooks")
def a_backward_hook(fixed):
    hook = (model := net()).register_full_backward_hook(lambda *_: None)
    if fixed:
        hook.remove()
    jit.trace(model, X)


@raises("save-script-module")
def pickling_a_trace(fixed):
    (torch.jit._serialization.save if fixed else torch.save)(jit.trace(net(), X), "t.pt")


@raises("value-branch", pytest.mark.full)
def a_branch_on_values(fixed):
    def forward(x):
        return torch.where(x.sum() > 0, x, -x) if fixed else x if x.sum() > 0 else -x

    torch.export.export(Calls(forward), (X,))


# ONNX


@raises("onnx-opset-low")
def an_operator_of_a_later_opset(fixed):
    export(Calls(torch.tril), opset_version=14 if fixed else 11)


@raises("onnx-operator")
def an_operator_that_onnx_lacks(fixed):
    export(Calls((lambda x: (x.exp() - (-x).exp()) / 2) if fixed else torch.sinh))


@raises("onnx-not-constant")
def a_kernel_as_large_as_the_input(fixed):
    def forward(x):
        return x.mean((2, 3), keepdim=True) if fixed else F.avg_pool2d(x, x.shape[2:])

    export(Calls(forward), dynamic_axes={"x": [2, 3]})


@raises("onnx-arguments")
def too_many_names(fixed):
    export(net(), output_names=["y"] if fixed else ["y", "z"])


@raises("onnx-adaptive-pool")
def uneven_pooling(fixed):
    export(nn.AvgPool2d(8 - 2 * (8 // 3), 8 // 3) if fixed else nn.AdaptiveAvgPool2d(3))


@raises("onnx-opset-unknown")
def an_opset_that_does_not_exist(fixed):
    edited(lambda model: fixed or setattr(model.opset_import[0], "version", 99))


@raises("onnx-ir-version")
def a_newer_file(fixed):
    edited(lambda model: setattr(model, "ir_version", 8 if fixed else 99))


@raises("onnx-unreadable")
def a_checkpoint_as_onnx(fixed):
    ort.InferenceSession(export(net()) if fixed else saved(X))


@raises("onnx-unreadable")
def a_checkpoint_in_onnx_load(fixed):
    onnx.load(export(net()) if fixed else saved(X))


@raises("onnx-external-data")
def weights_left_behind(fixed):
    model = onnx.load(export(net()))
    onnx.save(model, "big.onnx", save_as_external_data=True, location="w.data", size_threshold=0)
    if not fixed:
        Path("w.data").unlink()
    ort.InferenceSession("big.onnx")


@raises("ort-input-type")
def feeding_doubles(fixed):
    x = np.ones((1, 3, 8, 8))
    ort.InferenceSession(export(net())).run(None, {"x": x.astype(np.float32) if fixed else x})


@raises("ort-input-type")
def feeding_a_tensor(fixed):
    ort.InferenceSession(export(net())).run(None, {"x": X.numpy() if fixed else X})


@raises("ort-input-name")
def feeding_another_name(fixed):
    session = ort.InferenceSession(export(net()))
    session.run(None, {session.get_inputs()[0].name if fixed else "images": X.numpy()})


@raises("ort-input-shape")
def feeding_a_batch(fixed):
    file = export(net(), dynamic_axes={"x": [0]} if fixed else None)
    ort.InferenceSession(file).run(None, {"x": X.repeat(2, 1, 1, 1).numpy()})


@raises("input-rank")
def feeding_no_batch(fixed):
    ort.InferenceSession(export(net())).run(None, {"x": (X if fixed else X[0]).numpy()})


@raises("ort-frozen-shape")
def a_frozen_reshape(fixed):
    model = Calls(lambda x: x.reshape(x.shape[0] if fixed else int(x.shape[0]), 192))
    session = ort.InferenceSession(export(model, dynamic_axes={"x": [0]}))
    session.run(None, {"x": X.repeat(2, 1, 1, 1).numpy()})


@raises("ort-no-kernel")
def a_conv_in_double(fixed):
    dtype = torch.float32 if fixed else torch.float64
    ort.InferenceSession(export(net().to(dtype), X.to(dtype)))


@raises("onnx-types")
def an_operator_on_the_wrong_type(fixed):
    def change(model):
        model.graph.input[0].type.tensor_type.elem_type = 1 if fixed else 9

    edited(change)


@raises("ort-unknown-operator")
def a_custom_node(fixed):
    edited(lambda model: fixed or setattr(model.graph.node[-1], "op_type", "DeformAttention"))


@raises("ort-calibration")
def an_empty_reader(fixed):
    class Reader(ortq.CalibrationDataReader):
        feeds = iter([{"x": X.numpy()}] if fixed else [])

        def get_next(self):
            return next(self.feeds, None)

    ortq.quantize_static(export(net()), "int8.onnx", Reader())


# PyTorch's own int8


@raises("int8-float-input")
def no_stubs(fixed):
    conv = nn.Conv2d(3, 3, 1)
    int8(ao.QuantWrapper(conv) if fixed else nn.Sequential(conv))(X)


class Residual(nn.Module):
    def __init__(self, fixed):
        super().__init__()
        self.skip = torch.ao.nn.quantized.FloatFunctional() if fixed else None

    def forward(self, x):
        return self.skip.add(x, x) if self.skip else x + x


@raises("int8-operator")
def a_residual(fixed):
    int8(ao.QuantWrapper(Residual(fixed)))(X)


@raises("int8-operator")
def silu(fixed):
    layer = nn.Sequential(ao.DeQuantStub(), nn.SiLU(), ao.QuantStub()) if fixed else nn.SiLU()
    int8(ao.QuantWrapper(layer))(X)


@raises("int8-twice")
def two_stubs_in_a_row(fixed):
    first = [ao.QuantStub(), ao.DeQuantStub()] if fixed else [ao.QuantStub()]
    int8(nn.Sequential(*first, ao.QuantWrapper(nn.Conv2d(3, 3, 1))))(X)


@raises("int8-per-channel")
def a_transposed_conv(fixed):
    layer = nn.ConvTranspose2d(3, 3, 2)
    layer.qconfig = ao.default_qconfig if fixed else ao.default_per_channel_qconfig
    int8(ao.QuantWrapper(layer))


@raises("int8-embedding")
def an_embedding(fixed):
    model = nn.Sequential(nn.Embedding(4, 4))
    model[0].qconfig = ao.float_qparams_weight_only_qconfig if fixed else ao.default_qconfig
    ao.convert(ao.prepare(model))


@raises("int8-fusion")
def fusing_in_training(fixed):
    ao.fuse_modules(net().train(not fixed), ["0", "1"])


@raises("int8-fusion")
def fusing_silu(fixed):
    ao.fuse_modules(net()[:2].append(nn.SiLU()).eval(), ["0", "1"] if fixed else ["0", "1", "2"])


@raises("int8-checkpoint")
def int8_weights_in_a_float_model(fixed):
    def build():
        return ao.QuantWrapper(nn.Conv2d(3, 3, 1))

    (int8(build()) if fixed else build()).load_state_dict(int8(build()).state_dict())


@raises("int8-checkpoint")
def dynamic_int8_weights_in_a_float_model(fixed):
    model = nn.Sequential(nn.Linear(2, 2))
    state = ao.quantize_dynamic(model).state_dict()
    (ao.quantize_dynamic(model) if fixed else model).load_state_dict(state)


@raises("fx-trace")
def a_branch_under_fx(fixed):
    model = nn.Sequential(Calls(lambda x: x if x.sum() > 0 else -x))
    config = ao.fx.custom_config.PrepareCustomConfig()
    config.set_non_traceable_module_names(["0"] if fixed else [])
    quantize_fx.prepare_fx(model, ao.get_default_qconfig_mapping(), (X,), config)


@raises("onnx-quantized")
def exporting_dynamic_int8(fixed):
    model = nn.Sequential(nn.Linear(8, 2))
    export(model if fixed else ao.quantize_dynamic(model))


@pytest.mark.parametrize(("case", "code"), CASES)
def test_the_cause_is_named_and_the_fix_works(case, code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    warnings.simplefilter("ignore")
    with pytest.raises(Exception) as raised:  # noqa: B017
        case(fixed=False)
    log = "".join(traceback.format_exception(raised.value))
    assert [cause.code for cause in explain(log).errors] == [code], log
    case(fixed=True)


def printed(*command):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return done.stdout if done.returncode else "It worked."


@pytest.mark.full
def test_what_torch_1_3_cannot_read(tmp_path, monkeypatch):
    python = ROOT / ".venv-legacy/bin/python"
    if not python.exists():
        pytest.skip("There is no .venv-legacy.")
    monkeypatch.chdir(tmp_path)
    old_format = {"_use_new_zipfile_serialization": False}
    torch.save(X, "zip.pth")
    torch.save(nn.SiLU(), "layer.pth", **old_format)
    torch.save(np.ones(2), "array.pth", **old_format)
    torch.save(X, "protocol.pth", pickle_protocol=5, **old_format)
    torch.save(net().state_dict(), "fixed.pth", **old_format)
    jit.trace(net(), X).save("traced.pt")
    for line, code in {
        "torch.load('zip.pth')": "zip-checkpoint",
        "torch.load('layer.pth')": "newer-layer",
        "torch.load('array.pth')": "numpy-version",
        "torch.load('protocol.pth')": "pickle-version",
        "torch.jit.load('traced.pt')": "newer-torchscript",
        "torch.meshgrid(torch.ones(1), indexing='ij')": "newer-function",
        "torch.nn.Conv2d(1, 1, 1).half()(torch.ones(1, 1, 1, 1).half())": "half-on-cpu",
        "torch.ones(1).to('mlu')": "mlu-not-imported",
    }.items():
        assert explain(printed(python, "-c", f"import torch; {line}"))[0].code == code
    assert printed(python, "-c", "import torch; torch.load('fixed.pth')") == "It worked."


@pytest.mark.full
def test_what_the_compiler_and_the_loader_say(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    Path("main.cpp").write_text(
        '#include <c10/core/Device.h>\nint main() { c10::Device device(std::string("cpu")); }'
    )
    # pip keeps libtorch inside the package, and conda beside it in the environment.
    roots = [Path(torch.__file__).parent, Path(sys.prefix)]
    folder = (roots[0] / "lib/libc10.so").resolve().parent
    found = ["g++", "main.cpp", "-std=c++20", *(f"-I{root}/include" for root in roots)]
    linked = [*found, f"-L{folder}", "-lc10", "-Wl,--allow-shlib-undefined"]
    assert explain(printed("g++", "main.cpp"))[0].code == "libtorch-not-found"
    assert "CMAKE_CXX_STANDARD" in explain(printed(*found, "-std=c++14"))[0].fix
    assert "Link torch_cpu and c10" in explain(printed(*found))[0].fix
    assert explain(printed(*linked, "-D_GLIBCXX_USE_CXX11_ABI=0"))[0].code == "cpp-abi"
    assert printed(*linked) == "It worked."
    assert explain(printed("./a.out"))[0].code == "library-path"
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder))
    assert printed("./a.out") == "It worked."
