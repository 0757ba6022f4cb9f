"""CUDA through libtorch: the float trace, with a C++ project that runs it."""

from .cpp import build_and_run
from .target import Libtorch

__all__ = ["Libtorch", "build_and_run"]
