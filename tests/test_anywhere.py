"""Without POSIX's modules and through links."""

import os
import subprocess
import sys

import pytest

from portbook.core.findings import InputError
from tests.helpers import ROOT

# Other packages choose what to import by sys.platform, so only portbook loses these modules.
NO_POSIX = """
import builtins, os, sys
real = builtins.__import__
def without(name, globals=None, *args, **kwargs):
    is_ours = (globals or {}).get("__name__", "").startswith("portbook")
    if is_ours and name in ("fcntl", "pwd", "grp", "resource", "termios", "pty"):
        raise ImportError(name)
    return real(name, globals, *args, **kwargs)
builtins.__import__ = without
from portbook.workbook import open_run
del os.link, os.symlink, os.fork
print(open_run(sys.argv[1], 1).finish())
"""


def test_a_step_runs_without_posix_modules(tmp_path):
    printed = subprocess.check_output([sys.executable, "-c", NO_POSIX, tmp_path], text=True)
    assert "Step 1: pass" in printed and (tmp_path / "report.json").exists()


def test_imported_through_a_link_it_blames_the_users_line(tmp_path):
    (tmp_path / "linked").symlink_to(ROOT / "lib")
    case = ROOT / "tests/cases/device_numpy_round_trip.py"
    (tmp_path / "r.yaml").write_text(f"model: {case}:build\ncalibration: {case}:samples")
    done = subprocess.run(
        [sys.executable, "-m", "portbook", "check", tmp_path / "r.yaml"],
        env=os.environ | {"PYTHONPATH": str(tmp_path / "linked")},
        capture_output=True,
        text=True,
    )
    assert f"[host-read] {case}:" in done.stdout and "linked" not in done.stdout


@pytest.mark.parametrize("code", ["bad-input", "cut-off-file"])
def test_an_error_keeps_its_code_as_text(code):
    error = InputError("Two\nlines.", "A fix.", code)
    assert InputError.from_text(str(error)).finding == error.finding
