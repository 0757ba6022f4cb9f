"""Users' copies of the YOLOv5 case import `compare` from here."""

from ..tasks.compare import compare
from ..tasks.score import Score

__all__ = ["Score", "compare"]
