"""Step 4: record the model with torch.export and TorchScript; check and repair such files."""

from .archive import check_archive, open_archive, repair_archive
from .script import plain_trace
from .tracing import rehearse_trace, trace_model

__all__ = [
    "check_archive",
    "open_archive",
    "plain_trace",
    "rehearse_trace",
    "repair_archive",
    "trace_model",
]
