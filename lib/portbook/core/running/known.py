"""Keep a float model's outputs, so that it runs once on each input."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ..stamps import Stamp
from ..tensors import Tensors

MOST_KEPT = 2**25  # Values. Any more are computed again when needed.


@dataclass
class Known:
    outputs: dict[str, Tensors] = field(default_factory=dict)  # By the stamp of their inputs.
    values: int = 0

    def __call__(self, model: Callable[[Tensors], Tensors], inputs: Tensors) -> Tensors:
        if (stamp := str(Stamp(inputs))) in self.outputs:
            return self.outputs[stamp]
        outputs = model(inputs)
        if (values := self.values + sum(x.numel() for x in outputs)) <= MOST_KEPT:
            # Copies, since a model may return its own buffer, and write into it later.
            self.outputs[stamp], self.values = tuple(x.clone() for x in outputs), values
        return outputs
