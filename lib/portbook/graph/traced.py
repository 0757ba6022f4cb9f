"""What step 4 hands to step 5."""

from dataclasses import dataclass
from typing import Any

from torch.export import ExportedProgram

from ..core.findings import Findings, some
from ..core.tensors import Tensors
from ..core.torch_private import is_script

SCRIPT_FILE = "model.torchscript.pt"
PROGRAM_FILE = "model.pt2"


@dataclass(repr=False)
class Trace:
    # Returns a tensor or a flat tuple. It is TorchScript that follows its input's device or, where
    # there is none, the module of `program`.
    module: Any
    input_names: list[str]
    output_names: list[str]
    samples: list[Tensors]  # What it was verified on. The first is the one that was traced.
    # For each, the largest difference from the model, as a share of the largest output.
    errors: list[float]
    findings: Findings
    program: ExportedProgram | None = None  # None if only TorchScript can record the model.

    @property
    def has_torchscript(self) -> bool:
        return is_script(self.module)

    def __repr__(self) -> str:
        inputs = ", ".join(self.input_names)
        outputs = some(self.output_names)
        return (
            f"A trace from ({inputs}) to ({outputs}), compared with the model on"
            f" {len(self.samples)} samples"
        )
