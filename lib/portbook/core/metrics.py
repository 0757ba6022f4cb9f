"""Users' copies of the YOLOv5 case import `compare` from here."""

from ..tasks.compare import compare
from .score import Score

__all__ = ["Score", "compare"]
