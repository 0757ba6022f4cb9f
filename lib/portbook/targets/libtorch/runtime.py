"""Runs model.torchscript.pt, or else model.pt2, for predict.py."""

import importlib
import runpy
import warnings
from pathlib import Path
from typing import Any

import torch
from standalone import Refusal


class Runtime:
    def __init__(self, folder: Path, manifest: dict, device: Any = None) -> None:
        self.device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        gpus = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
        devices = ["cpu", "cuda", *gpus] if gpus else ["cpu"]
        if self.device not in devices:
            raise Refusal(f"There is no device {self.device} here.", f"Choose from {devices}.")
        if "torchvision" in manifest["needs"]:
            importlib.import_module("torchvision")  # It registers its operators.
        file = folder / "model.torchscript.pt"
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # That TorchScript is deprecated.
            if file.exists():
                load = getattr(torch.jit, "load", None) or torch.jit._serialization.load  # 2.16
                self.module = load(str(file), self.device)
            else:
                file = folder / "model.pt2"
                load = runpy.run_path(str(folder / "cpp/compile_pt2.py"))["load"]
                self.module = load(torch.device(self.device)).module()
        self.title = f"This runs {file.name} with PyTorch, on {self.device}."

    def __call__(self, inputs: list) -> list:
        tensors = [torch.tensor(x, device=self.device) for x in inputs]
        try:
            with torch.no_grad():
                outputs = self.module(*tensors)
        except Exception as error:  # PyTorch's checks raise several types.
            cause = str(error).strip().rpartition("\n")[2]
            fix = "README.md lists the sizes that it takes."
            raise Refusal(f"The model refuses these inputs: {cause}", fix) from None
        outputs = [outputs] if isinstance(outputs, torch.Tensor) else outputs
        return [(x.float() if x.dtype == torch.bfloat16 else x).cpu().numpy() for x in outputs]
