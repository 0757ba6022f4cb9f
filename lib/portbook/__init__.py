"""portbook: port a PyTorch model to an accelerator, in one call or one notebook at a time."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .core.findings import Findings
    from .core.keys import Recipe
    from .job import Job, port

__version__ = "0.1.0"
__all__ = ["Findings", "Job", "Recipe", "port"]
MODULE_OF = {"Findings": ".core.findings", "Job": ".job", "Recipe": ".core.keys", "port": ".job"}


def __getattr__(name: str) -> Any:
    """Imported on first use, so that `portbook --help` does not wait for torch."""
    if name not in MODULE_OF:
        raise AttributeError(f"module 'portbook' has no attribute {name!r}")
    return getattr(import_module(MODULE_OF[name], __name__), name)
