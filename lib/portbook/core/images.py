"""Users' copies of the OCR case import `preprocess` from here."""

from ..preprocessing.images import preprocess

__all__ = ["preprocess"]
