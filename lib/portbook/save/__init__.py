"""Step 5: the offline files, their manifest, and the checks that they work without portbook."""

from .cpp import build_and_run
from .offline import save_offline, verify_offline
from .qdq import check_onnx
from .runtime import measure_onnx
from .vendor import compile_offline, read_twins

__all__ = [
    "build_and_run",
    "check_onnx",
    "compile_offline",
    "measure_onnx",
    "read_twins",
    "save_offline",
    "verify_offline",
]
