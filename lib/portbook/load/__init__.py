"""Step 1: the model, its checkpoint and its samples."""

from .checkpoint import load_weights, read_vendor_scales
from .first_run import try_model
from .model import load_model
from .samples import load_samples

__all__ = ["load_model", "load_samples", "load_weights", "read_vendor_scales", "try_model"]
