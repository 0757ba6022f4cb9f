"""ONNX Runtime on a CPU: an int8 file, which is measured here."""

from .measure import measure_onnx
from .qdq import check_onnx
from .target import OnnxRuntime

__all__ = ["OnnxRuntime", "check_onnx", "measure_onnx"]
