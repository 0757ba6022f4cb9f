"""Step 5: the offline files, their manifest, and the checks that they work without portbook."""

from .cambricon.board import build_board
from .cambricon.border import board_shape
from .cambricon.vendor import compile_offline
from .libtorch.cpp import build_and_run
from .offline import verify_offline
from .onnx.measure import measure_onnx
from .onnx.qdq import check_onnx

__all__ = [
    "board_shape",
    "build_and_run",
    "build_board",
    "check_onnx",
    "compile_offline",
    "measure_onnx",
    "verify_offline",
]
