"""Step 5: the offline folder, its manifest, and the check that it works without portbook."""

from .offline import verify_offline

__all__ = ["verify_offline"]
