"""The findings that a TorchScript file and a .pt2 file share: what ties them to one machine."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..core.findings import Finding, Findings, Severity
from ..core.running.source import PACKAGE, Place, is_installed
from ..core.tensors import shape_text

IN_LIBTORCH = """
    aten prim prims quantized _quantized prepacked mkldnn mkldnn_prepacked profiler higher_order
""".split()


class Frozen(NamedTuple):
    """A device, or a tensor, that `.to(device)` will not change."""

    place: Place
    operator: str  # Such as aten::arange.
    value: str | tuple[int, ...]  # The device's name, or the tensor's shape.
    in_torch: bool  # In a layer of PyTorch's own, as an LSTM's first state is.

    @property
    def in_a_library(self) -> bool:
        file = self.place.file or ""
        is_ours = Path(file).resolve().is_relative_to(PACKAGE)
        return (is_installed(file) and not is_ours) or self.in_torch

    def finding(self, severity: Severity, remedy: str) -> Finding:
        if isinstance(self.value, tuple):
            code = "tensor-constant"
            message = (
                f"This line uses a tensor ({shape_text([self.value])}) that the trace holds as a"
                " constant, which .to(device) does not move."
            )
            fix = (
                "In the source, make it a buffer with self.register_buffer(..., persistent=False)."
                " If it is a weight's .data, leave the .data out."
            )
        else:
            code = "baked-device"
            message = (
                f'This line ({self.operator}) records device "{self.value}" in the trace, so it'
                " fails on any other."
            )
            fix = (
                "Remove the device from this line: a trace freezes even x.device or"
                " weight.device. Write torch.zeros(n).type_as(x), with an x of the type that you"
                " want, or slice a buffer."
            )
        if "assert" in self.operator:
            fix = (
                "torch.export records the device at each change of type. Export on the target's"
                " device."
            )
        return Finding(code, severity, f"{message} {remedy}", fix, *self.place)


def describe_frozen(frozen: Iterable[Frozen], severity: Severity, remedy: str) -> Findings:
    """One finding for each line and kind. `remedy` is a sentence on what frees it."""
    findings: dict[tuple[object, ...], Finding] = {}
    for value in frozen:
        finding = value.finding(severity, remedy)
        # It is repaired, and the line is not the user's to change.
        if severity != "error" and value.in_a_library:
            finding = replace(finding, severity="note", fix="")
        if finding.file:
            key = (finding.code, finding.file, finding.line, value.in_a_library)
            findings.setdefault(key, finding)
        else:
            findings.setdefault((finding.code, finding.module, value.operator), finding)
    return Findings(findings.values())


def is_foreign(operator: str) -> bool:
    """Whether libtorch lacks this operator.

    It works in the Python that traced the model, because some import registered it.
    """
    library, found, _ = operator.partition("::")
    return bool(found) and library not in IN_LIBTORCH


def foreign_operator(operator: str, place: Place) -> Finding:
    library = operator.partition("::")[0]
    message = (
        f"{operator} is no part of libtorch. A program without {library}'s library cannot"
        ' load the trace, and says "Unknown builtin op" or "Could not find schema".'
    )
    if library == "torchvision":
        fix = (
            "Move this call out of the model, or link libtorchvision into your program. On"
            " Linux, put it after -Wl,--no-as-needed."
        )
        return Finding("library-operator", "warning", message, fix, *place)
    fix = "Write this line with PyTorch's own operators, or move it out of the model."
    return Finding("library-operator", "error", message, fix, *place)
