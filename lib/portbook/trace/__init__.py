"""Step 4: TorchScript.

It is deprecated upstream, so no other package touches it but to save a file.
"""

from .archive import check_archive, open_archive, repair_archive
from .tracing import rehearse_trace, trace_model

__all__ = ["check_archive", "open_archive", "rehearse_trace", "repair_archive", "trace_model"]
