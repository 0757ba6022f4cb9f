"""Every private or withdrawn name of PyTorch that portbook uses. No other file has one.

So a new release of PyTorch breaks this file first, with a message that says so.
tests/core/test_torch_private.py tries each name.
"""

import pkgutil
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TYPE_CHECKING, Any
from unittest import mock

import torch
from torch import Tensor, nn

from .findings import InputError, first_line

if TYPE_CHECKING:  # The parts of a TorchScript graph.
    from torch._C import Block, Graph, Node, Use, Value  # noqa: F401

NEWEST_TESTED = (2, 16)
TESTED = "2.10 to 2.16"


def broken(tool: str, error: BaseException) -> InputError:
    message = (
        f"{tool} does not work in this installation of torch {torch.__version__}, whatever the"
        f" model: {first_line(error)}"
    )
    fix = (
        "Upgrade portbook and the package that this error names, or install portbook in a new"
        f" environment. It is tested with torch {TESTED}."
    )
    return InputError(message, fix, "installation")


def refuse_broken(tool: str, trial: Callable[[nn.Module, tuple[Tensor]], object]) -> None:
    """Raise InputError if the installation is at fault.

    For a tool that has failed. If it fails on one layer too, the model is not at fault.
    """
    with torch.random.fork_rng(devices=[]):
        layer = nn.Linear(2, 2, dtype=torch.float32).eval()
    try:
        trial(layer, (torch.ones(2, 2, dtype=torch.float32),))
    except InputError:
        raise
    except Exception as error:  # A broken installation can raise anything.
        raise broken(tool, error) from error


# What portbook cannot work without.

HOLDERS = ("_modules", "_parameters", "_buffers")  # The dicts in which a module keeps its parts.
# What scripting a module, or a hook that was removed again, leaves on it.
LEFT_OVERS = ("__overloads__", "_is_full_backward_hook")
try:
    from torch._ops import OpOverload, OpOverloadPacket  # noqa: F401
    from torch.fx.experimental.proxy_tensor import get_proxy_mode
    from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP as GUARD_NAMES  # noqa: F401
    from torch.fx.traceback import annotate, preserve_node_meta  # noqa: F401
    from torch.utils._python_dispatch import TorchDispatchMode  # noqa: F401
    from torch.utils._python_dispatch import (
        return_and_correct_aliasing as follow_view,  # noqa: F401
    )
    from torch.utils._pytree import tree_leaves, tree_map, tree_map_only  # noqa: F401

    BatchNorm = nn.modules.batchnorm._BatchNorm
    Conv = nn.modules.conv._ConvNd
    Dropout = nn.modules.dropout._DropoutNd
    FunctionBase = torch.autograd.function._SingleLevelFunction
    conv2d_with = nn.Conv2d._conv_forward  # Takes the layer, its input, a weight and a bias.
    lazy_clone = torch._lazy_clone  # It shares the memory until one of the two is written.
    make_wrapper: Any = Tensor._make_wrapper_subclass
    no_torch_function: Any = torch._C._disabled_torch_function_impl
    parse_to = torch._C._nn._parse_to
    rebuild_tensor = torch._utils._rebuild_tensor
    write_count = Tensor._version.__get__  # type: ignore[attr-defined]

    assert_metadata = torch.ops.aten._assert_tensor_metadata.default
    assert_scalar = torch.ops.aten._assert_scalar.default
    batch_norm_by_batch = torch.ops.aten._native_batch_norm_legit.no_stats
    can_share_data = torch.ops.aten._has_compatible_shallow_copy_type
    index_put_impl = torch.ops.aten._index_put_impl_
    pack_sequence = torch.ops.aten._pack_padded_sequence
    unsafe_view = torch.ops.aten._unsafe_view.default
except (ImportError, AttributeError) as error:
    raise broken("A private part of PyTorch that portbook needs", error) from error


def own_modules(module: nn.Module) -> dict[str, Any]:
    return module._modules


def own_parameters(module: nn.Module) -> dict[str, Any]:
    return module._parameters


def own_buffers(module: nn.Module) -> dict[str, Any]:
    return module._buffers


def rename_unsaved_buffers(module: nn.Module, rename: Callable[[str], str]) -> None:
    module._non_persistent_buffers_set = set(map(rename, module._non_persistent_buffers_set))


def drop_forward_hooks(module: nn.Module) -> None:
    module._forward_pre_hooks.clear()
    module._forward_hooks.clear()


def uncompiled(model: Any) -> Any:
    """The module or the function inside what torch.compile returns."""
    if isinstance(model, nn.Module):
        return getattr(model, "_orig_mod", model)
    return getattr(model, "_torchdynamo_orig_callable", model)


def writes_in_place(operator: Any) -> bool:
    return operator._schema.is_mutable


def running_modules() -> dict[str, Any]:
    """torch.export's own list of the modules that are running. Empty outside an export."""
    tracer = getattr(get_proxy_mode(), "tracer", None)
    return getattr(tracer, "module_stack", {})


def size_guards(program: Any) -> list[str]:
    """What an exported program assumes of its inputs' sizes, as Python expressions in L."""
    return program._guards_code


# What portbook does without if it is gone: TorchScript, and the older ONNX exporter.

SCRIPT_NAMES = {  # torch 2.16 has only the second of each.
    "trace": ("torch.jit.trace", "torch.jit._trace.trace"),
    "load": ("torch.jit.load", "torch.jit._serialization.load"),
}
# Where each ONNX exporter translates a node: the older one, and the newer.
ONNX_FRAMES = ("_run_symbolic_function", "_handle_call_function_node_with_lowering")


def script_name(function: str) -> str:
    """Where this torch keeps TorchScript's `trace` or `load`. Empty if it has none."""
    for name in SCRIPT_NAMES[function]:
        with suppress(ImportError, AttributeError):
            pkgutil.resolve_name(name)
            return name
    return ""


def call_script(function: str, *args: Any, **kwargs: Any) -> Any:
    if not (name := script_name(function)):
        raise broken("TorchScript", AttributeError(f"torch.jit has no {function}"))
    with without_deprecation():
        return pkgutil.resolve_name(name)(*args, **kwargs)


@contextmanager
def without_deprecation() -> Iterator[None]:
    """Hide PyTorch's warnings that torch.jit is deprecated."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"(?s).*torch\.jit\.")
        yield


def script_trace(module: nn.Module, inputs: tuple[Tensor, ...]) -> Any:
    """torch.jit.trace, for any model whose trace can be saved at all."""

    def plain_name(*args: Any, **kwargs: Any) -> str:
        """The file spells out each class's module, whose name may be <run_path> or my-model."""
        return re.sub(r"[^\w.]|(?<=\.)(?=\d)", "_", qualified_name(*args, **kwargs), flags=re.ASCII)

    qualified_name = torch._jit_internal._qualified_name
    with (
        warnings.catch_warnings(),
        mock.patch.object(torch._jit_internal, "_qualified_name", plain_name),
        # Under the tracer a size is a tensor, which torch._check refuses, as in max_unpool2d.
        mock.patch.object(torch, "_check_with", lambda *args: None, create=True),
    ):
        warnings.simplefilter("ignore", torch.jit.TracerWarning)  # Step 4 sees the same lines.
        return call_script("trace", module, inputs, check_trace=False)


def is_tracing() -> bool:
    """Whether TorchScript's tracer is running, as it is in the older ONNX exporter too."""
    return getattr(torch.jit, "is_tracing", bool)()


def is_script(value: object) -> bool:
    kinds = (getattr(torch.jit, name, ()) for name in ("ScriptModule", "ScriptFunction"))
    return isinstance(value, tuple(kinds))


def unoptimized() -> AbstractContextManager[None]:
    """Optimizing a trace takes time, and its errors then lose their line."""
    return torch.jit.optimized_execution(False)


def script_methods(module: Any) -> list[Any]:
    """forward, and whatever else was traced or scripted."""
    names = [name for name in module._c._method_names() if not name.startswith("__")]
    return [module._c._get_method(name) for name in names]


def script_graph(source: str, name: str) -> "Graph":
    """Of the function with this name in TorchScript's own language."""
    unit = torch._C.CompilationUnit(source)  # type: ignore[call-arg]
    return unit.find_function(name).graph.copy()


def argument_names(schema: str) -> list[str]:
    return [argument.name for argument in torch._C.parse_schema(schema).arguments]


def inline_calls(graph: "Graph") -> None:
    torch._C._jit_pass_inline(graph)


def remove_dead_code(graph: "Graph") -> None:
    torch._C._jit_pass_dce(graph)


def without_graph_dump() -> AbstractContextManager[Any]:
    """The older ONNX exporter turns its log on, and prints its whole graph after a failure."""
    getattr(torch._C, "_jit_set_onnx_log_enabled", bool)(False)
    silent = dict.fromkeys(["_jit_onnx_log", "_jit_set_onnx_log_enabled"], lambda *args: None)
    return mock.patch.multiple(torch._C, create=True, **silent)  # type: ignore[call-overload]
