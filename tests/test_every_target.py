"""The demo through `portbook run` to each target. Only `make test-newest` runs this file."""

import json

import pytest

from portbook.targets import TARGETS
from tests.helpers import compile_py, portbook

pytestmark = [pytest.mark.full, pytest.mark.newest]


@pytest.mark.parametrize("target", TARGETS)
def test_the_demo_passes(tmp_path, request, target):
    done = portbook("run", "-p", "target", target, cwd=tmp_path)
    assert done.returncode == 0 and "Verdict: pass" in done.stdout, done.text
    offline = tmp_path / "runs/demo/offline"
    manifest = json.loads((offline / "manifest.json").read_text())
    assert manifest["metrics"]["agreement"] > 0.99
    has_script = "model.torchscript.pt" in manifest["checksums"] or "file-left-out" in done.stdout
    assert has_script == ("model.pt2" in manifest["checksums"]) == (target == "cuda")
    if target.startswith("mlu"):
        done = compile_py(request.getfixturevalue("legacy_python"), offline)
        assert done.returncode == 0 and "torch 1.3.1" in done.stdout, done.stdout
    else:
        assert "model.onnx" in manifest["checksums"]
