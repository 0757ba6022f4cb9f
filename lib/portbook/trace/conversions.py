"""Watch a trace being made, to learn where tensors turn into Python values.

A tracer treats alike `if x.shape[1] == 1` and `if x.sum() > 0`. The first is harmless and
the second is not, so we follow which tensors carry the input's values and which only its shape.
"""

import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from ..core.findings import Finding, Severity
from ..core.running.source import Place, is_model_code, running_line
from ..core.tensors import TO_PYTHON, Flat, Tensors, flatten
from ..core.torch_private import TorchDispatchMode, is_tracing
from .statements import counts_a_loop, only_reports

COUNTS = ("__len__", "__iter__", "unbind", "split", "chunk")
ONLY_SHAPE = re.compile(r"size|numel|dim|shape|__len__|\w+_like|new|new_\w+")
# Under torch.export, a free size is a symbol, which these methods turn into a Python value.
SYMBOL_TO_PYTHON = {
    torch.SymInt: ("__int__", "__index__"),
    torch.SymFloat: ("__int__", "__float__"),
    torch.SymBool: ("__bool__",),
}
# They take only a shape or a type from their second argument.
SECOND_IS_A_PATTERN = ("type_as", "to", "view_as", "expand_as", "reshape_as")
# PyTorch's own functions that read a size with no effect on a trace. A recurrent layer only checks
# a packed batch, and NMS counts the boxes to choose between two ways to the same result.
IDLE_READERS = ("check_forward_args", "batched_nms")


@dataclass(frozen=True)
class Conversion:
    """One call that turned a tensor into a Python value, or went through `.data`."""

    place: Place
    function: str
    of_values: bool  # False: only of a shape, or of a constant.
    result: str = ""  # As text, to show and to compare between two samples.

    @property
    def is_loop(self) -> bool:
        """Whether the input decides how often this loop runs.

        `chunk(3)` gives three parts whatever the input is.
        """
        return not self.of_values and self.function != "chunk" and counts_a_loop(self.place)

    @property
    def freezes_values(self) -> bool:
        """Whether the trace is wrong for an input that gives another value here."""
        return self.of_values and not only_reports(self.place)

    @property
    def only_splits(self) -> bool:
        """A trace that expects three parts refuses any other number."""
        return self.function in ("unbind", "split", "chunk") and not self.is_loop

    @property
    def freezes_a_size(self) -> bool:
        return not (self.of_values or self.only_splits or only_reports(self.place))

    def finding(self, severity: Severity, evidence: str) -> Finding:
        if self.function == "data":
            code = "data-attribute"
            message = (
                "The tracer cannot see through .data. It keeps the example's values where this line"
                " reads it, and misses what this line writes to it."
            )
            fix = "Write .detach() in place of .data, and x = y in place of x.data = y."
        elif self.of_values and self.result in ("True", "False"):
            code = "value-branch"
            message = "This branch depends on a tensor's values, and only one side was recorded."
            fix = "Mask without branching (torch.where), or filter outside the model."
        elif self.of_values:
            code = "frozen-value"
            message = (
                "This line takes a tensor's values into Python, where the trace cannot follow: it"
                " keeps the example's values, so the output ignores that part of the input."
            )
            fix = "Use tensor operations, such as torch.clamp or torch.where."
        elif self.is_loop:
            steps = f" at {self.result} steps" if self.result.isdigit() else ""
            code = "frozen-loop"
            message = f"The trace has frozen the length of this loop{steps}."
            fix = (
                "If the length may vary, pad every input to one length, or write the loop with"
                " tensor operations, such as cumsum or nn.GRU."
            )
        else:
            code = "frozen-shape"
            message = (
                "This line turns a size into a Python value, which the trace keeps as"
                f" {self.result}."
            )
            fix = (
                "Pass x.size(i) on as it is, without int(), len() or a branch; or use one input"
                " shape."
            )
        return Finding(code, severity, f"{message} {evidence}".strip(), fix, *self.place)


class Conversions(TorchFunctionMode):
    """Collects the conversions inside this block. Put the inputs into `carries_values` first."""

    def __init__(self) -> None:
        super().__init__()
        self.carries_values = WeakTensorKeyDictionary()
        self.from_data = WeakTensorKeyDictionary()  # The line on which each came out of `.data`.
        self.seen: list[Conversion] = []

    def __torch_function__(
        self, func: Callable, types: tuple, args: tuple = (), kwargs: dict | None = None
    ) -> object:
        result = func(*args, **(kwargs or {}))
        name = name_of(func)
        operands = flatten((args, kwargs))
        if name in SECOND_IS_A_PATTERN:
            operands = flatten(args[:1])
        written = flatten(result)
        if name == "__setitem__":
            written += flatten(args[:1])
        has_values = any(x in self.carries_values for x in operands)
        of_values = has_values and not ONLY_SHAPE.fullmatch(name)

        # Old code often takes only a shape or a type from `.data`, which does no harm.
        if of_values and written:
            for x in operands:
                if x in self.from_data:
                    self.seen.append(Conversion(self.from_data[x], "data", of_values=True))
            self.carries_values.update(dict.fromkeys(written, True))

        if of_values and name == "data":
            if func.__name__ == "__set__":
                self.seen.append(Conversion(running_line(), "data", of_values=True))
            else:
                self.from_data[result] = running_line()
        elif name in (*TO_PYTHON, "equal", "allclose", "is_nonzero") and not is_idle_read():
            self.seen.append(Conversion(running_line(), name, of_values, value_text(result)))
        elif name in COUNTS and not isinstance(result, Tensor):
            count = count_text(result)
            self.seen.append(Conversion(running_line(), name, of_values=False, result=count))
        elif name in ("size", "shape") and not is_tracing():
            # To export, a fixed size is a plain number at once. A loop over it is worth a note.
            size = Conversion(running_line(), name, of_values=False)
            if size.is_loop:
                self.seen.append(size)
        return result

    @contextmanager
    def watching_symbols(self) -> Iterator[None]:
        def watched(method: Callable) -> Callable:
            def convert(symbol: Any) -> object:
                value = method(symbol)
                if is_model_code(sys._getframe(1).f_code.co_filename):
                    self.seen.append(Conversion(running_line(), "size", False, value_text(value)))
                return value

            return convert

        with ExitStack() as undo:
            for kind, names in SYMBOL_TO_PYTHON.items():
                for name in names:
                    undo.enter_context(mock.patch.object(kind, name, watched(getattr(kind, name))))
            yield


class Sizes(TorchDispatchMode):
    """Notes whether the size of some result depends on values, as after a mask or `unique`."""

    follow_values = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_plain_index = func.__name__ == "index.Tensor" and all(
            x.dtype != torch.bool for x in flatten(args[1])
        )
        is_dynamic = torch.Tag.dynamic_output_shape in func.tags and not is_plain_index
        self.follow_values |= is_dynamic or func.namespace == "torchvision"
        return func(*args, **(kwargs or {}))


class Watched(Flat):
    """Notes where the model turns tensors into Python values."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__(model)
        self.conversions = Conversions()

    def forward(self, *inputs: Tensor) -> Tensor | Tensors:
        self.conversions.carries_values.update(dict.fromkeys(inputs, True))
        with self.conversions, self.conversions.watching_symbols():
            return super().forward(*inputs)

    @property
    def seen(self) -> list[Conversion]:
        seen = [call for call in self.conversions.seen if call.place.file]
        # Where `.data` leads on to `.item()` or NumPy, those are the fault.
        to_python = {call.place for call in seen if call.of_values and call.function != "data"}
        return [call for call in seen if call.function != "data" or call.place not in to_python]


def is_idle_read() -> bool:
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_code.co_name in IDLE_READERS for frame, _ in frames)


def name_of(func: Callable) -> str:
    """The name of a torch function, or of the attribute that it gets or sets."""
    name = getattr(func, "__name__", "")
    if name in ("__get__", "__set__"):
        return getattr(func.__self__, "__name__", "")  # type: ignore[attr-defined]
    return name


def value_text(value: object) -> str:
    if isinstance(value, int | float):
        return str(value)
    return str(hash(repr(value)))  # A list or an array, which is only ever compared.


def count_text(result: object) -> str:
    if isinstance(result, tuple | list):
        return str(len(result))
    if isinstance(result, int):
        return str(result)
    return ""
