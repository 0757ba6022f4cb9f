"""portbook: port a PyTorch model to an accelerator, one notebook at a time."""

__version__ = "0.1.0"
