"""Watch a trace being made, to learn where tensors turn into Python values.

The tracer warns alike about `if x.shape[1] == 1` and `if x.sum() > 0`. The first is harmless and
the second is not, so we follow which tensors carry the input's values and which only its shape.
"""

import linecache
import re
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from ..core.findings import Finding, Severity
from ..core.source import Place, running_line
from ..core.tensors import TO_PYTHON, flatten

COUNTS = ("__len__", "__iter__", "unbind", "split", "chunk")
ONLY_SHAPE = re.compile(r"size|numel|dim|shape|__len__|\w+_like|new_\w+")
# They copy its shape or type.
SECOND_IS_A_MODEL = ("type_as", "to", "view_as", "expand_as", "reshape_as")


@dataclass(frozen=True)
class Conversion:
    place: Place
    function: str
    of_values: bool  # False: only of a shape, or of a constant.
    result: str

    @property
    def source(self) -> str:
        return linecache.getline(self.place.file or "", self.place.line or 0).strip()

    @property
    def is_loop(self) -> bool:
        return not self.of_values and bool(re.search(r"\b(for|while)\b", self.source))

    def finding(self, severity: Severity, evidence: str) -> Finding:
        if self.of_values and self.function == "__bool__":
            code = "value-branch"
            message = "This branch depends on a tensor's values, and only one side was recorded."
            fix = "Mask without branching (torch.where), or filter outside the model."
        elif self.of_values:
            code = "frozen-value"
            message = (
                "This line takes a tensor's values to the host, where the trace cannot follow: it"
                " keeps the example's values, which cuts the output off from the input."
            )
            fix = "Stay in tensors, with torch.clamp, torch.where and the like."
        elif self.is_loop:
            steps = f" at {self.result} steps" if self.result.isdigit() else ""
            code, message = "frozen-loop", f"This loop is unrolled, and so fixed{steps}."
            fix = (
                "If the length may vary, script the loop (torch.jit.script), or pad every input to"
                " one length."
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
    def __init__(self) -> None:
        super().__init__()
        self.carries_values = WeakTensorKeyDictionary()
        self.seen: list[Conversion] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        name = getattr(func.__self__, "__name__", "") if name == "__get__" else name
        operands = flatten(args[:1] if name in SECOND_IS_A_MODEL else (args, kwargs))
        tainted = not ONLY_SHAPE.fullmatch(name) and any(x in self.carries_values for x in operands)
        if name in TO_PYTHON:
            shown = str(result) if isinstance(result, int | float) else str(hash(repr(result)))
            self.seen.append(Conversion(running_line(), name, tainted, shown))
        elif name in COUNTS and not isinstance(result, Tensor):
            count = len(result) if isinstance(result, tuple | list) else result
            self.seen.append(
                Conversion(
                    running_line(), name, False, str(count) if isinstance(count, int) else ""
                )
            )
        if tainted:
            written = args[:1] if name == "__setitem__" else ()
            self.carries_values.update(dict.fromkeys(flatten((result, written)), True))
        return result
