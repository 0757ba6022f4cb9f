"""`make test-card`: the demo from compiling to a measured verdict, by the commands of its README.

With PORTBOOK_VENDOR_PYTHON it uses the real SDK and card. Without, both are the test doubles.
"""

import json
import os
import re
import subprocess
import sys
from functools import partial

import pytest

from tests.board.rig import neuware_double
from tests.doubles.cnrt.chip import Chip
from tests.helpers import ROOT, portbook

REAL_SDK = os.environ.get("PORTBOOK_VENDOR_PYTHON")
OLD_CMAKE = ROOT / ".venv-legacy/cmake/bin"


def finished(done):
    print(done.stdout, done.stderr or "")
    assert done.returncode == 0
    return done.stdout


@pytest.mark.full
def test_the_demo_from_compiling_to_a_measured_verdict(tmp_path):
    offline, target = tmp_path / "run/offline", os.environ.get("PORTBOOK_TARGET") or "mlu270"
    finished(portbook("run", "-o", "run", "-p", "target", target, cwd=tmp_path))
    print("With the real SDK and card." if REAL_SDK else "With the test doubles, and no card.")

    folders = [os.path.dirname(REAL_SDK or sys.executable), os.environ["PATH"]]
    env = dict(os.environ)
    if not REAL_SDK:
        folders.insert(0, str(OLD_CMAKE))  # That of the SDK's images, where conda has made it.
        home = neuware_double(tmp_path / "neuware", flags=["-DDOUBLE_OF_4_2", "-Wno-unused"])
        env |= {"NEUWARE_HOME": str(home), "CMAKE_BUILD_TYPE": "Debug", "MAKEFLAGS": "-j2"}
        env |= {"PYTHONPATH": str(ROOT / "tests/doubles"), "DOUBLE_LOG": os.devnull}
    env["PATH"] = os.pathsep.join(folders)
    here = partial(subprocess.run, capture_output=True, text=True)
    on_card = here if REAL_SDK else Chip(offline).run

    readme = (offline / "README.md").read_text()
    compiling, building, checking = re.findall(r"(?s)```sh\n(.*?)```", readme)
    finished(here(["bash", "-ec", compiling + building], cwd=offline, env=env))
    env.setdefault("NEUWARE_HOME", "/usr/local/neuware")
    assert "PASS" in finished(on_card(["bash", "-ec", checking], cwd=offline, env=env))

    finished(portbook("measure", "run", cwd=tmp_path))
    running = (
        checking.splitlines()[0] + "\nrun/offline/board/build/run_model run run/board-inputs o"
    )
    finished(on_card(["bash", "-ec", running], cwd=tmp_path, env=env))
    printed = finished(portbook("measure", "run", "o", cwd=tmp_path))
    assert "(measured, 600 samples)" in printed and printed.endswith("Verdict: pass\n")
    for name in ("report.json", "offline/manifest.json"):
        metrics = json.loads((tmp_path / "run" / name).read_bytes())["metrics"]
        assert metrics["basis"] == "measured" and metrics["board"]["milliseconds"] > 0
        assert metrics["quantized"] == pytest.approx(metrics["simulated"], abs=0.01)
    assert "(measured, 600 samples)" in (offline / "README.md").read_text()
    assert "<th>Simulated</th><th>Measured</th>" in (tmp_path / "run/report.html").read_text()
