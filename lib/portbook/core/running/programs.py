"""Run other programs: the SDK's interpreter, a fresh Python, CMake."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from ..findings import InputError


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


def run_vendor_python(
    python: str, arguments: Sequence[str | Path], seconds: float = 3600
) -> subprocess.CompletedProcess[str]:
    # The SDK finds its libraries through the environment, so that stays; Jupyter's plot backend
    # does not.
    env = {key: value for key, value in os.environ.items() if key != "MPLBACKEND"}
    try:
        return run_program([python, "-B", "-u", *arguments], seconds, env)
    except OSError as error:
        fix = "Set it to the python program of the SDK's environment."
        raise InputError(f"vendor_python: cannot run {python} ({error.strerror}).", fix) from None
