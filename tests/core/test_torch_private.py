"""Each private name of PyTorch does what portbook needs of it, and only one file has any."""

import ast
import inspect
import io
import re
import runpy
import sys

import pytest
import torch
from torch import nn

from portbook.core import torch_private as private
from portbook.core.findings import InputError
from portbook.core.running.standin import DEVICE, OnDevice
from portbook.core.tensors import Flat
from portbook.graph.exporting import export
from tests.helpers import ROOT, Net

LIB = ROOT / "lib/portbook"
X = torch.arange(8.0).view(1, 2, 2, 2)
aten = torch.ops.aten


def norm():
    module = nn.Sequential(nn.BatchNorm1d(2))
    module.register_buffer("unsaved", torch.ones(1), persistent=False)
    return module


def traced(function=lambda m, x: m.a(x), **parts):
    return private.script_trace(Net(function, a=nn.ReLU(), **parts), (X,))


def kinds(graph):
    return [node.kind() for node in graph.nodes()]


def dispatched(function):
    seen = []

    class Seen(private.TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **(kwargs or {}))

    with Seen():
        function()
    return seen


def exported_nodes(function):
    program = export(Flat(Net(function, a=nn.ReLU())), (X,), [[]])
    return [node for node in program.graph.nodes if node.op == "call_function"]


def modules_during_export():
    depths = []
    exported_nodes(lambda m, x: depths.append(len(private.running_modules())) or x + 1)
    return depths[-1] > 0 and private.running_modules() == {}


def counts_writes():
    x = torch.ones(1)
    return private.write_count(x) != private.write_count(x.add_(1))


def renames():
    private.rename_unsaved_buffers(module := norm(), str.upper)
    return "unsaved" in module.state_dict()


def drops_hooks():
    layer = nn.ReLU()
    layer.register_forward_pre_hook(lambda _, inputs: inputs[0] + 1)
    layer.register_forward_hook(lambda _, inputs, output: output + 1)
    private.drop_forward_hooks(layer)
    return layer(X).equal(X)


def inlines_and_prunes():
    graph = (module := traced()).graph
    private.inline_calls(graph)
    inlined = kinds(graph)
    graph.insertConstant(7)
    private.remove_dead_code(graph)
    return "aten::relu" in inlined and "prim::Constant" not in kinds(graph) and module


def silences_the_dump():
    with private.without_graph_dump():
        return torch._C._jit_onnx_log("graph") is None


def runs_unoptimized():
    with private.unoptimized():
        return traced()(X).equal(X)


def exporters_have_their_frames():
    files = (ROOT / torch.__file__).parent.glob("onnx/**/*.py")
    source = "".join(file.read_text("utf-8") for file in files)
    return all(f"def {name}(" in source for name in private.ONNX_FRAMES)


def left_by_a_hook():
    module = Net(lambda m, x: x)
    module.register_full_backward_hook(print).remove()
    return any(vars(module).get(name) for name in private.LEFT_OVERS)


def guards_hold():
    program = export(Flat(Net(lambda m, x: x if x.shape[1] % 2 else -x)), (X,), [[1]])
    (guard,) = private.size_guards(program)
    return eval(guard, {**private.GUARD_NAMES, "L": {"inputs": [X]}})


TRIALS = {
    "LEFT_OVERS": left_by_a_hook,
    "HOLDERS": lambda: all(isinstance(vars(norm())[name], dict) for name in private.HOLDERS),
    "OpOverload": lambda: isinstance(aten.add.Tensor, private.OpOverload),
    "OpOverloadPacket": lambda: isinstance(aten.add, private.OpOverloadPacket),
    "annotate preserve_node_meta": lambda: (
        exported_nodes(lambda m, x: x + 1)[0].meta["custom"]["line"][0] == __file__
    ),
    "TorchDispatchMode": lambda: dispatched(X.relu) == [aten.relu.default],
    "tree_leaves": lambda: private.tree_leaves({"a": [1, (2,)]}) == [1, 2],
    "tree_map": lambda: private.tree_map(str, {"a": [1]}) == {"a": ["1"]},
    "tree_map_only": lambda: private.tree_map_only(int, str, [1, 2.0]) == ["1", 2.0],
    "BatchNorm": lambda: issubclass(nn.SyncBatchNorm, private.BatchNorm),
    "Conv": lambda: issubclass(nn.ConvTranspose3d, private.Conv),
    "Dropout": lambda: issubclass(nn.AlphaDropout, private.Dropout),
    "FunctionBase": lambda: (
        torch.autograd.Function.setup_context is private.FunctionBase.setup_context
    ),
    "conv2d_with": lambda: private.conv2d_with(
        nn.Conv2d(2, 2, 1), X, torch.eye(2).view(2, 2, 1, 1), None
    ).equal(X),
    "make_wrapper no_torch_function": lambda: OnDevice(X).relu().device == DEVICE,
    "parse_to": lambda: private.parse_to("meta")[0] == torch.device("meta"),
    "rebuild_tensor": lambda: (
        private.rebuild_tensor(X._typed_storage(), 1, (2,), (2,)).tolist() == [1, 3]
    ),
    "follow_view": lambda: OnDevice(X.clone()).transpose_(0, 1).shape == (2, 1, 2, 2),
    "assert_scalar": lambda: private.assert_scalar(True, "") is None,
    "size_guards GUARD_NAMES": guards_hold,
    "script_graph": lambda: (
        "aten::neg" in kinds(private.script_graph("def f(x): return -x\n", "f"))
    ),
    "write_count": counts_writes,
    "lazy_clone": lambda: private.lazy_clone(X).add_(1).equal(X + 1),
    "assert_metadata": lambda: (
        exported_nodes(lambda m, x: x.double())[0].target is private.assert_metadata
    ),
    "batch_norm_by_batch": lambda: (
        private.batch_norm_by_batch(X, None, None, True, 0.1, 1e-5)[0].mean().abs() < 1e-6
    ),
    "can_share_data": lambda: private.can_share_data(X, X.clone()),
    "index_put_impl": lambda: (
        private.index_put_impl(X.clone(), [torch.tensor([0])], X * 0).sum() == 0
    ),
    "pack_sequence": lambda: (
        private.pack_sequence(X[0], torch.tensor([2, 1]), True)[1].tolist() == [2, 1]
    ),
    "unsafe_view": lambda: private.unsafe_view(X, [8]).equal(X.flatten()),
    "own_modules": lambda: list(private.own_modules(norm())) == ["0"],
    "own_parameters": lambda: list(private.own_parameters(nn.Linear(1, 1))) == ["weight", "bias"],
    "own_buffers": lambda: list(private.own_buffers(norm())) == ["unsaved"],
    "rename_unsaved_buffers": renames,
    "drop_forward_hooks": drops_hooks,
    "uncompiled": lambda: (
        type(private.uncompiled(torch.compile(nn.ReLU()))) is nn.ReLU
        and private.uncompiled(torch.compile(norm)) is norm
    ),
    "writes_in_place": lambda: (
        private.writes_in_place(aten.add_.Tensor) and not private.writes_in_place(aten.add.Tensor)
    ),
    "running_modules get_proxy_mode": modules_during_export,
    "SCRIPT_NAMES script_name call_script script_trace without_deprecation": lambda: (
        private.call_script("load", io.BytesIO(traced().save_to_buffer()))(-X).equal(X * 0)
    ),
    "is_tracing": lambda: traced(lambda m, x: x * int(private.is_tracing()))(X).equal(X),
    "is_script": lambda: private.is_script(traced()) and not private.is_script(nn.ReLU()),
    "unoptimized": runs_unoptimized,
    "script_methods": lambda: (
        [method.name for method in private.script_methods(traced())] == ["forward"]
    ),
    "argument_names": lambda: (
        private.argument_names("a::f(Tensor x, int n) -> Tensor") == ["x", "n"]
    ),
    "inline_calls remove_dead_code": inlines_and_prunes,
    "without_graph_dump": silences_the_dump,
    "ONNX_FRAMES": exporters_have_their_frames,
}


@pytest.mark.parametrize("names", TRIALS)
def test_each_name(names):
    assert TRIALS[names]()


def test_no_name_is_without_a_trial():
    def is_of_torch(value):
        module = getattr(value, "__module__", None) or "torch"
        return not inspect.ismodule(value) and module.startswith(("torch", private.__name__))

    names = {name for name, value in vars(private).items() if is_of_torch(value) and name[0] != "_"}
    others = {"Tensor", "TYPE_CHECKING", "NEWEST_TESTED", "TESTED", "broken", "refuse_broken"}
    assert names - others == set(" ".join(TRIALS).split())


def test_a_lost_name_is_a_fault_of_the_installation(monkeypatch):
    monkeypatch.delattr(torch._C._nn, "_parse_to")
    monkeypatch.delitem(sys.modules, private.__name__)
    with pytest.raises(InputError, match="installation of torch.*_parse_to"):
        runpy.run_module(private.__name__)


def test_no_other_file_has_a_private_or_withdrawn_name():
    """The scripts that go into an offline folder cannot import portbook. Other tests run them."""
    standard = "_replace _asdict _getframe _repr_html_".split()
    operators = ["_to_copy", "_native_batch_norm_legit_no_training"]  # In the rules' graphs.
    assert all(hasattr(aten, name) for name in operators)
    found = []
    for file in LIB.rglob("*.py"):
        if (
            file.stem in ("torch_private", "compile_pt2", "runtime")
            or file.parent.name == "shipped"
        ):
            continue
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Attribute) and node.attr not in standard + operators:
                is_private = re.match("_[^_]", node.attr) or ast.unparse(node) == "torch.jit"
                found += [(file.name, node.attr)] * bool(is_private)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                line = ast.unparse(node)
                is_private = re.match(r"\w+ torch\b.*([. ]_[^_]|\.jit|\.experimental)", line)
                found += [(file.name, line)] * bool(is_private)
    assert found == []
