"""Find the layers that no calibration sample reaches."""

from typing import Any

from torch import nn
from torch.overrides import TorchFunctionMode

from ....core.findings import Finding, Findings, some
from ....core.samples import Samples
from ....core.tensors import fresh_copy, run_model
from ....core.torch_private import Conv, tree_leaves


class Arguments(TorchFunctionMode):
    """Collects everything that is passed to a torch function. Hooks would miss functional calls."""

    def __init__(self) -> None:
        super().__init__()
        self.parameters: set[int] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        arguments = tree_leaves((args, kwargs))
        self.parameters.update(id(x) for x in arguments if isinstance(x, nn.Parameter))
        return func(*args, **(kwargs or {}))


def unreached_layers(model: nn.Module, samples: Samples) -> Findings:
    """Layers that calibration never runs, which the vendor's quantizer leaves without a scale."""
    model, used = fresh_copy(model), Arguments()
    for sample in samples.spread(2):
        with used:
            run_model(model, sample)
    idle = []
    for name, module in model.named_modules():
        is_layer = isinstance(module, Conv | nn.Linear)
        if is_layer and used.parameters.isdisjoint(map(id, module.parameters())):
            idle.append(name)
    if not idle:
        return Findings()
    message = (
        f"Calibration never reaches {len(idle)} conv or linear layers: {some(idle)}. The bundle"
        " leaves them out."
    )
    fix = "Ignore this if they are only for training. Otherwise, make forward call them."
    return Findings([Finding("unreached-layer", "note", message, fix, module=idle[0])])
