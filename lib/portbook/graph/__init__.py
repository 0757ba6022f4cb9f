"""One graph: the form in which a model is checked for operators, quantized and written out."""

from .capture import capture
from .graph import Graph

__all__ = ["Graph", "capture"]
