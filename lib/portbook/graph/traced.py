"""What step 4 hands to step 5."""

from dataclasses import dataclass, field, replace
from typing import Any

from torch import nn
from torch.export import ExportedProgram

from ..core.findings import Findings, some
from ..core.samples import Samples, probes
from ..core.tensors import SAME, Tensors, nested_outputs, output_names
from ..core.torch_private import is_script
from .ranges import Ranges
from .search import Search

SCRIPT_FILE = "model.torchscript.pt"
PROGRAM_FILE = "model.pt2"


@dataclass
class Examples:
    """A few samples of each shape, to verify a saved file on; and the names of its tensors."""

    samples: list[Tensors]  # The first has the usual shape.
    input_names: list[str]
    output_names: list[str]


def examples_of(model: nn.Module, *groups: Samples) -> Examples:
    samples = probes(*groups, shapes=32)
    return Examples(samples, groups[0].input_names, output_names(nested_outputs(model, samples[0])))


@dataclass(repr=False)
class Trace(Examples):
    # Returns a tensor or a flat tuple. It is TorchScript that follows its input's device or, where
    # there is none, the module of `program`. None if nothing can record the model.
    module: Any
    # For each sample, the largest difference from the model, as a share of the largest output.
    errors: list[float]
    findings: Findings
    program: ExportedProgram | None = None  # None if only TorchScript can record the model.
    ranges: dict[str, Ranges] = field(default_factory=dict)  # By file. Each refuses other sizes.
    search: Search | None = None  # The last one. Its trials serve the ONNX file too.

    @property
    def has_torchscript(self) -> bool:
        return is_script(self.module)

    def where_right(self) -> "Trace":
        """Without the samples that show a fault. It is saved with one only if that is accepted."""
        pairs = zip(self.samples, self.errors, strict=True)
        return replace(self, samples=[x for x, error in pairs if error <= SAME] or self.samples)

    def __repr__(self) -> str:
        if self.module is None:
            return "The model cannot be traced"
        inputs = ", ".join(self.input_names)
        outputs = some(self.output_names)
        return (
            f"A trace from ({inputs}) to ({outputs}), compared with the model on"
            f" {len(self.samples)} samples"
        )
