"""A script: load an offline folder's files, and compare with its saved outputs.

It needs torch alone, so a file that leans on the user's code or on portbook fails here.
"""

import os
import pkgutil
import runpy
import sys
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel


def is_same(want: torch.Tensor, got: torch.Tensor) -> bool:
    if want.shape != got.shape or not want.numel():
        return want.shape == got.shape
    pieces = list(zip(want.flatten().split(2**20), got.flatten().split(2**20), strict=True))
    largest = max(float(piece.float().nan_to_num(0, 0, 0).abs().max()) for piece, _ in pieces)
    return all(torch.allclose(b, a, rtol=0, atol=1e-3 * largest) for a, b in pieces)


def check(file: Path, model: Callable, samples_file: str) -> None:
    samples = torch.load(samples_file)
    # The last is run again under the plain attention kernel. Like a GPU's, it gives other strides.
    for index, (inputs, expected) in enumerate([*samples, samples[-1]]):
        with sdpa_kernel(SDPBackend.MATH) if index == len(samples) else nullcontext():
            actual = model(*(x.clone() for x in inputs))  # It may write into them.
        if not all(map(is_same, expected, actual if isinstance(actual, tuple) else [actual])):
            sys.exit(f"{file.name} gives other outputs than the model")


def main(folder: str, samples: str, script_loader: str, library: str = "") -> None:
    """Load and check each file.

    `script_loader` is where this torch keeps torch.jit.load, if anywhere.
    """
    torch.set_grad_enabled(False)
    if library:
        torch.ops.load_library(library)
    if (script := Path(folder, "model.torchscript.pt")).exists() and script_loader:
        check(script, pkgutil.resolve_name(script_loader)(script), samples)
    if (program := Path(folder, "model.pt2")).exists():
        check(program, torch.export.load(program).module(), samples)
    if (bundle := Path(folder, "compile.py")).exists():
        sys.argv = ["compile.py", "--mode", "cpu"]
        if Path(folder, "reading.py").exists():
            sys.argv.append("--inner")  # Or it would replace the user's failure.txt.
        else:
            # Earlier bundles call plain torch.load, which since 2.16 refuses their format.
            os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"
        runpy.run_path(str(bundle), run_name="__main__")


if __name__ == "__main__":
    main(*sys.argv[1:])
