"""Write the offline folder for a target, and check it from a fresh process."""

import sys
from pathlib import Path

import torch
from torch import nn

from ..core.files import replacing
from ..core.findings import Finding, Findings, some
from ..core.keys import Recipe
from ..core.programs import run_program
from ..core.tensors import Tensors, alone, run_copy, shapes_of
from ..core.traced import Trace
from ..graph.plan import Port
from .cambricon.runtime import Cambricon
from .folder import changed_files, refuse_other_files
from .libtorch.runtime import Libtorch
from .manifest import write_manifest
from .onnx.runtime import OnnxRuntime
from .runtime import Parts, Runtime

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


RUNTIMES: dict[str, Runtime] = {
    "cambricon": Cambricon(),
    "libtorch": Libtorch(),
    "onnxruntime": OnnxRuntime(),
}
MOST_SAMPLES = 6  # In samples.pt.


def save_offline(
    folder: str | Path, recipe: Recipe, model: nn.Module, trace: Trace, port: Port | None = None
) -> Findings:
    """Write the target's files. They carry no verdict; those from `Job.save` do.

    `folder` must be new, empty, or from an earlier save. `port` is the quantized model, which
    cuda does not need.
    """
    target, folder = recipe.chip, Path(folder).expanduser()
    if target.captured and not port:
        message = f"{recipe.target} needs a quantized model: pass the result of quantize.make_port."
        raise ValueError(message)
    refuse_other_files(folder)
    parts = Parts(recipe, model, trace, port if target.captured else None)
    outputs = [run_copy(model, sample) for sample in trace.samples]
    with replacing(folder) as new:
        new.mkdir()
        (new / "model.torchscript.pt").write_bytes(trace.module.save_to_buffer())
        write_samples(new / "samples.pt", trace.samples, outputs)
        written = RUNTIMES[target.runtime].write(new, parts)
        write_manifest(new, parts, outputs, written.manifest)
    return written.findings


def write_samples(path: Path, samples: list[Tensors], outputs: list[Tensors]) -> None:
    """Two samples of the usual shape and those of others, as tuples, which C++ can read too."""
    pairs = []
    for index, (inputs, expected) in enumerate(zip(samples, outputs, strict=True)):
        if index < 2 or shapes_of(inputs) != shapes_of(samples[0]):
            pairs.append((tuple(map(alone, inputs)), tuple(map(alone, expected))))
    with path.open("wb") as file:
        torch.save(tuple(pairs[:MOST_SAMPLES]), file)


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
    if changed := changed_files(Path(folder)):
        message = f"These files have changed since they were saved: {some(changed)}."
        return Findings([Finding("reload-failed", "error", message, "Save them again.")])
    files = "model.torchscript.pt and the bundle" if bundle else "model.torchscript.pt"
    return Findings(
        [Finding("reloaded", "note", f"A fresh process loaded {files}, and got the saved outputs.")]
    )
