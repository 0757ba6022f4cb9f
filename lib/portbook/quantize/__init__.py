"""Step 3: calibrate, choose how each layer is rounded, and rank the layers by their error."""

from .checks.verdict import in_words, judge
from .layerwise import rank_layers
from .port import make_port
from .quantizer import quantize
from .result import Quantization

__all__ = ["Quantization", "in_words", "judge", "make_port", "quantize", "rank_layers"]
