"""Step 3: calibrate, choose how each layer is rounded, and rank the layers by their error."""

from .checks.sanity import check_samples
from .checks.verdict import in_words, judge
from .evaluation import evaluate
from .layerwise import rank_layers
from .port import make_port
from .quantizer import quantize
from .result import Quantization

__all__ = [
    "Quantization",
    "check_samples",
    "evaluate",
    "in_words",
    "judge",
    "make_port",
    "quantize",
    "rank_layers",
]
