"""Users' copies of notebook 5 import this name from here."""

from .cambricon.border import board_shape

__all__ = ["board_shape"]
