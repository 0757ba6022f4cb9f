"""Record operators into a new graph while computing them on two real inputs.

Because values are at hand, an operator with constant arguments is simply computed (constant
folding), every shape is known, and each rewrite is compared with what it replaces on the spot.
"""

import operator
from collections.abc import Callable, Container, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx, nn

from ..core.running.source import Place
from ..core.tensors import HUGE, flatten, relative_error
from ..core.torch_private import OpOverload, OpOverloadPacket, tree_leaves, tree_map

# (recorder, *the operator's arguments) -> its result, or None to leave it alone.
Rule = Callable[..., Any]
aten = torch.ops.aten


class Value:
    """Something that depends on the input. In a rule it reads like a tensor: `x * x.sigmoid()`."""

    def __init__(self, recorder: "Recorder", node: fx.Node, examples: list[Any]) -> None:
        self.recorder, self.node, self.examples = recorder, node, examples
        if isinstance(examples[0], Tensor):
            sizes = zip(*(example.shape for example in examples), strict=False)
            self.shape = [a if a == b else -1 for a, b in sizes]  # -1 marks the batch.
            self.dtype = examples[0].dtype
            example_shape = list(examples[0].shape)
            node.meta |= {"shape": self.shape, "example_shape": example_shape, "dtype": self.dtype}

    def dim(self) -> int:
        return len(self.shape)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("__") or name in ("shape", "dtype"):
            raise AttributeError(name)
        return partial(getattr(self.recorder, name), self)

    def __add__(self, other: Any) -> Any:
        return self.recorder.add(self, other)

    def __sub__(self, other: Any) -> Any:
        return self.recorder.sub(self, other)

    def __mul__(self, other: Any) -> Any:
        return self.recorder.mul(self, other)

    def __truediv__(self, other: Any) -> Any:
        return self.recorder.div(self, other)

    __radd__, __rmul__ = __add__, __mul__


def example(value: Any, index: int = 0) -> Any:
    return tree_map(lambda x: x.examples[index] if isinstance(x, Value) else x, value)


def is_constant(*values: Any) -> bool:
    return not any(isinstance(leaf, Value) for leaf in tree_leaves(values))


def is_same(expected: Any, actual: Any) -> bool:
    """Whether a rule gave the operator's results.

    It may leave out one that it has no use for, such as indices.
    """
    for want, got in zip(tree_leaves(expected), tree_leaves(actual), strict=True):
        if got is None:
            continue
        want, got = torch.as_tensor(want), torch.as_tensor(got)
        if (want.dtype, want.shape) != (got.dtype, got.shape):
            return False
        # A rule may put a large finite number where a mask has minus infinity.
        if want.is_floating_point():
            want = torch.where(want < -1e30, got, want)
        if relative_error([want], [got]) > 1e-4:
            return False
    return True


class Recorder:
    """`recorder.relu(x)` records aten.relu, or what the rule for relu makes of it."""

    def __init__(self, rules: Mapping[str, Rule]) -> None:
        self.graph, self.rules = fx.Graph(), rules
        self.constants: dict[str, Tensor] = {}
        self.batch: Value | None = None
        # Of the operator being recorded.
        self.meta: dict[str, Any] = {"place": Place(), "within": ()}
        self.weight_name = ""  # The parameter that this operator's constants come from.
        # Holding the tensor keeps its id taken.
        self.constant_names: dict[int, tuple[str, Tensor]] = {}

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(self.call, getattr(aten, name))

    def input(self, name: str, examples: list[Tensor]) -> Value:
        return Value(self, self.add_node("placeholder", name), examples)

    def add_node(self, kind: str, target: Any, args: Any = (), kwargs: Any = None) -> fx.Node:
        args, kwargs = tree_map(self.as_node, (args, kwargs or {}))
        node = self.graph.create_node(kind, target, tuple(args), kwargs, name="node")
        node.meta |= self.meta | {"host": False}
        return node

    def as_node(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            name = next((name for name, known in self.constants.items() if known is value), None)
            if name is None:
                base = self.constant_names.get(id(value), ("constant",))[0].replace(".", "_")
                is_usable = base.isidentifier() and base.isascii()
                name = free_name(base if is_usable else "constant", self.constants)
                self.constants[name] = value
            node = self.add_node("get_attr", name)
            return Value(self, node, [value, value]).node
        return value.node if isinstance(value, Value) else value

    def record(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        """Record the call as it is; with constant arguments, just make it."""
        if is_constant(args, kwargs):
            return function(*args, **kwargs)
        examples = [function(*example(args, i), **example(kwargs, i)) for i in (0, 1)]
        return Value(self, self.add_node("call_function", function, args, kwargs), examples)

    def call(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        result = self.by_rule(function, args, kwargs)
        return self.record(function, *args, **kwargs) if result is None else result

    def by_rule(self, function: Any, args: Any, kwargs: Any) -> Any:
        if function is operator.getitem and isinstance(args[0], tuple | list):
            return args[0][args[1]]
        if not isinstance(function, OpOverload | OpOverloadPacket) or is_constant(args, kwargs):
            return None
        rule = self.rules.get(function.__name__.split(".")[0])
        return rule(self, *args, **kwargs) if rule else None

    def rewrite(self, function: Any, args: Any, kwargs: Any) -> Any:
        """The rule's result, or None if there is no rule or its result is not the operator's."""
        try:
            result = self.by_rule(function, args, kwargs)
        except (TypeError, ValueError, RuntimeError, IndexError):
            # A form of the operator that the rule was not written for. A misspelt name raises
            # another error, and is not swallowed.
            return None
        if result is None:
            return None
        # The second example is a batch, and the whole graph is verified on one later.
        is_huge = any(x.numel() > HUGE for x in flatten(example(result)))
        for index in (0,) if is_huge else (0, 1):
            expected = function(*example(args, index), **example(kwargs, index))
            if not is_same(expected, example(result, index)):
                return None
        return result

    def module(self, module: nn.Module, x: Value, suffix: str = "") -> Value:
        """Record a call of a module. `name_modules` gives it its name.

        One with a `suffix` is portbook's own, and is named after the user's module around it.
        """
        node = self.add_node("call_module", "unnamed", (x,))
        node.meta |= {"module": module, "weight_name": self.weight_name, "suffix": suffix}
        return Value(self, node, [module(value) for value in x.examples])


def free_name(name: str, taken: Container[str]) -> str:
    """`name`, or else the first of name_1, name_2 and so on that is not taken."""
    candidate, number = name, 0
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate
