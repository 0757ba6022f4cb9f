"""The MLU220 and MLU270: a bundle of source and weights, for the vendor's SDK to compile."""

from .board.build import build_board
from .bundle.border import board_shape
from .sdk import compile_offline
from .target import Cambricon

__all__ = ["Cambricon", "board_shape", "build_board", "compile_offline"]
