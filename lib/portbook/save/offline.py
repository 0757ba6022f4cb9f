"""Write the offline folder for a target, and check it from a fresh process."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..core.files import replacing
from ..core.findings import Finding, Findings, ModelFault
from ..core.keys import Recipe
from ..core.programs import run_program
from ..core.samples import varying_axes
from ..core.tensors import run_copy, shapes_of
from ..core.traced import Trace
from ..graph.plan import Port
from .bundle import alone, write_bundle
from .cpp import write_cpp
from .manifest import write_manifest
from .onnx_file import write_float
from .qdq import write_quantized

# Needs torch alone, so a file that leans on the user's code or on portbook fails here.
RELOAD = """
import runpy, sys, torch
folder, bundle = sys.argv[1], sys.argv[2] == "bundle"
torch.set_grad_enabled(False)
try:
    model = torch.jit.load(folder + "/model.torchscript.pt")
except RuntimeError:
    import torchvision  # For its nms.
    model = torch.jit.load(folder + "/model.torchscript.pt")
for inputs, expected in torch.load(folder + "/samples.pt"):
    actual = model(*inputs)
    for want, got in zip(expected, actual if isinstance(actual, tuple) else [actual], strict=True):
        largest = float(want.float().nan_to_num(0, 0, 0).abs().max()) if want.numel() else 0
        if want.shape != got.shape or not torch.allclose(got, want, rtol=0, atol=1e-3 * largest):
            sys.exit("model.torchscript.pt gives other outputs than the model")
if bundle:
    sys.argv = ["compile.py", "--mode", "cpu"]
    runpy.run_path(folder + "/compile.py", run_name="__main__")
"""


def save_offline(
    folder: str | Path, recipe: Recipe, model: nn.Module, trace: Trace, port: Port | None = None
) -> Findings:
    """Replace `folder` by the target's files.

    `port` is the quantized model, which cuda does not need.
    """
    findings, more = Findings(), dict[str, Any]()
    outputs = [run_copy(model, sample) for sample in trace.samples]
    pairs = list(zip(trace.samples, outputs, strict=True))
    kept = [
        pair
        for index, pair in enumerate(pairs)
        if index < 2 or shapes_of(pair[0]) != shapes_of(pairs[0][0])
    ]
    if recipe.chip.integer and not port:
        raise ValueError(
            f"{recipe.target} needs a quantized model: pass the result of quantize.make_port."
        )
    with replacing(Path(folder)) as new:
        new.mkdir()
        (new / "model.torchscript.pt").write_bytes(trace.module.save_to_buffer())
        with (new / "samples.pt").open("wb") as file:  # Tuples, which C++ can read too.
            torch.save(
                tuple(tuple(tuple(map(alone, side)) for side in pair) for pair in kept[:6]), file
            )
        if port and recipe.chip.runtime == "cambricon":
            more = write_bundle(new, recipe, port.graph, port.scales, trace.samples)
            findings += too_large_for_half(trace) if recipe.half_input else []
        elif port and recipe.chip.integer:
            write_quantized(port, trace, new / "model.onnx")
        else:
            try:
                write_float(model, trace, varying_axes(trace.samples), new / "model.onnx")
            # The TorchScript file is this target's main result, and is sound.
            except ModelFault as fault:
                findings += [replace(finding, severity="warning") for finding in fault.findings]
        if recipe.chip.runtime != "cambricon":
            write_cpp(new / "cpp", trace)
        if port and recipe.chip.integer:
            more["layer_bits"] = {name: weights.bits for name, weights in port.plan.weights.items()}
        write_manifest(new, recipe, model, trace, outputs, more)
    return findings


def too_large_for_half(trace: Trace) -> list[Finding]:
    findings = []
    for name, column in zip(trace.input_names, zip(*trace.samples, strict=True), strict=True):
        if any(x.is_floating_point() and x.half().isinf().any() for x in column):
            message = (
                f"half_input is on, but {name} holds values past 65504, which half precision makes"
                " infinite."
            )
            findings.append(
                Finding(
                    "half-overflow", "error", message, "Set half_input: false, or scale that input."
                )
            )
    return findings


def verify_offline(folder: str | Path) -> Findings:
    """Load the saved files in a new Python process, and compare with the saved outputs."""
    bundle = Path(folder, "compile.py").exists()
    done = run_program(
        [
            sys.executable,
            "-B",
            "-P",
            "-W",
            "ignore",
            "-c",
            RELOAD,
            folder,
            "bundle" if bundle else "",
        ]
    )
    if done.returncode:
        message = f"The saved files fail in a fresh process: {done.stdout.strip()[-400:]}"
        return Findings([Finding("reload-failed", "error", message, "Do not deploy them.")])
    files = "model.torchscript.pt and the bundle" if bundle else "model.torchscript.pt"
    return Findings(
        [Finding("reloaded", "note", f"A fresh process loaded {files}, and got the saved outputs.")]
    )
