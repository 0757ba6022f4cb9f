"""Step 5: the offline folder, its manifest, and the check that it works without portbook."""

from .offline import verify_offline
from .predicting import try_predict

__all__ = ["try_predict", "verify_offline"]
