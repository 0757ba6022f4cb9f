"""This machine's GPU, if it has one that works."""

import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

# A full GPU also fails inside the libraries, which raise no OutOfMemoryError.
FULL = re.compile(
    "out of memory|ALLOC_FAILED|STATUS_NOT_INITIALIZED|unable to find (an engine|a valid cudnn)",
    re.IGNORECASE,
)


def has_gpu() -> bool:
    """One that is too old for this PyTorch, or too full, is listed and cannot compute."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch's own, about an old GPU or driver.
        if not torch.cuda.is_available():
            return False
        try:
            x = torch.ones(1, 1, 2, 2, device="cuda")
            return float(torch.conv2d(x @ x, x)) == 8
        except Exception:  # Starting CUDA fails with several types.
            return False


def is_full(error: BaseException | str) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or bool(FULL.search(str(error)))


@contextmanager
def in_float32(cudnn: bool = True, repeatable: bool = True) -> Iterator[None]:
    """Compute in full float32. Without TF32, whose 10 bits would pass for errors of the port."""
    backends: Any = torch.backends
    libraries = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    libraries += [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
    with ExitStack() as undo:

        def change(owner: object, name: str, value: object) -> None:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        for library in libraries:
            undo.callback(setattr, library, "fp32_precision", library.fp32_precision)
        # The older switches must agree with those, and raise if the caller has set only the newer.
        with suppress(RuntimeError):
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        with suppress(RuntimeError):
            change(backends.cudnn, "allow_tf32", False)
        for library in libraries:
            library.fp32_precision = "ieee"
        change(backends.cudnn, "enabled", cudnn)
        change(backends.cudnn, "benchmark", False)
        change(backends.cudnn, "deterministic", repeatable)
        yield
