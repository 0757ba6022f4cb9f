"""The targets. What a target can do follows from its runtime, under a name that says what."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import yaml

# torch 1.3's operators, by their support level on an MLU.
CNML = yaml.safe_load(Path(__file__).with_name("cnml_operators.yaml").read_bytes())


@dataclass(frozen=True)
class Target:
    name: str
    title: str
    runtime: Literal["cambricon", "onnxruntime", "libtorch"]  # A key of save.offline.RUNTIMES.
    # The usual width in bits, and the one for layers that need more. 32 means "stays float".
    widths: tuple[int, int]
    weight_levels: int = 127  # The largest 8-bit weight.
    core_counts: tuple[int, ...] = ()

    @property
    def is_mlu(self) -> bool:
        """Its model is written in torch 1.3's operators, and only a simulation can judge it."""
        return self.runtime == "cambricon"

    @property
    def captured(self) -> bool:
        """Whether the files are written from a graph. If not, the model is saved as it is."""
        return self.runtime != "libtorch"

    @property
    def integer(self) -> bool:
        """If not, step 3 only shows what half precision would cost."""
        return self.widths[0] == 8

    @property
    def has_int16(self) -> bool:
        return self.widths[1] == 16

    @property
    def affine(self) -> bool:
        """Whether the format has a zero point per input and a scale per output channel.

        If not, it has one symmetric scale each, and anything finer needs float operators.
        """
        return self.runtime == "onnxruntime"

    @property
    def integer_between_layers(self) -> bool:
        """Whether layers hand integers on, so that BatchNorm is folded and outputs are rounded."""
        return self.runtime == "onnxruntime"

    def support(self, operator: str) -> str:
        """'proven', 'likely', 'unsupported' or 'unproven'. Only an MLU lacks any."""
        if not self.is_mlu:
            return "proven"
        return next((level for level, names in CNML.items() if operator in names), "unproven")


TARGETS = {
    target.name: target
    for target in (
        Target("mlu220", "Cambricon MLU220", "cambricon", (8, 16), core_counts=(1, 4)),
        Target("mlu270", "Cambricon MLU270", "cambricon", (8, 16), core_counts=(1, 4, 16)),
        Target("cuda", "CUDA through libtorch", "libtorch", (16, 32)),
        # Without VNNI, ONNX Runtime adds two products in 16 bits, and weights above 63 overflow
        # silently.
        Target("cpu", "ONNX Runtime on a CPU", "onnxruntime", (8, 32), weight_levels=63),
    )
}
