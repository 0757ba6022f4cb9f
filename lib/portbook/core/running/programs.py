"""Run other programs: the SDK's interpreter, a fresh Python, CMake."""

import subprocess
from collections.abc import Sequence
from pathlib import Path


def run_program(
    command: Sequence[str | Path],
    seconds: float = 3600,
    env: dict[str, str] | None = None,
    cwd: str | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run without a shell.

    Both streams end up in `stdout`, in the order in which they were written.
    """
    return subprocess.run(
        [str(part) for part in command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        timeout=seconds,
        env=env,
        cwd=cwd,
    )
