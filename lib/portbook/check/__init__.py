"""Step 2: what this machine can do, and what in the model will break on the device."""

from ..explain.answer import explain
from .host import probe_host
from .operators import check_operators
from .rehearsal import rehearse
from .state import check_state

__all__ = ["check_operators", "check_state", "explain", "probe_host", "rehearse"]
