"""Fixtures for every test, and a run folder of its own for each notebook under nbval."""

import gc
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

# Two workers with two threads each would fight over two cores.
if os.environ.get("PYTEST_XDIST_WORKER"):
    os.environ.setdefault("OMP_NUM_THREADS", "1")

# As in an activated environment: a saved CMakeLists.txt asks the Python on PATH for its torch.
os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

ROOT = Path(__file__).parent
SCRATCH = Path(tempfile.mkdtemp(prefix="portbook-nbval-"))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """So a notebook runs alone, on the demo, whatever the user has left in notebooks/runs."""
    os.environ.pop("PORTBOOK_STAGING", None)
    if item.path.suffix == ".ipynb":
        os.environ["PORTBOOK_STAGING"] = str(SCRATCH / item.path.stem)
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA GPU")


def pytest_unconfigure():
    shutil.rmtree(SCRATCH, ignore_errors=True)


def missing(reason):
    """In CI, a test that skips would hide that it has stopped running."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def data():
    folder = os.environ.get("PORTBOOK_DATA")
    if not folder or not Path(folder).is_dir():
        missing("needs PORTBOOK_DATA, the folder with imagenet/, coco/, yolov5/ and cambricon/")
    return Path(folder).absolute()


@pytest.fixture(scope="session")
def legacy_python():
    python = ROOT / ".venv-legacy/bin/python"
    if not python.exists():
        missing("needs Python 3.5 with torch 1.3.1, which `make test-full` builds with conda")
    return python


@pytest.fixture
def project(tmp_path, monkeypatch):
    from tests.projects import Project

    made = Project(tmp_path)
    monkeypatch.syspath_prepend(made.library)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield made
    sys.modules.pop("elsewhere", None)


@pytest.fixture
def no_torchscript(monkeypatch):
    """A torch of the future, with neither the public names of TorchScript nor the private ones."""
    import torch

    from tests.doubles.no_torchscript.sitecustomize import gone

    for owner, name in gone(torch):
        monkeypatch.delattr(owner, name, raising=False)


@pytest.fixture(params=["with TorchScript", "export alone"])
def either_torch(request):
    """Whether there is TorchScript."""
    if request.param == "export alone":
        request.getfixturevalue("no_torchscript")
    return request.param == "with TorchScript"


@pytest.fixture
def no_reload(monkeypatch):
    """For tests that save many times: a new process takes seconds, and has tests of its own."""
    from portbook import Findings, save

    monkeypatch.setattr(save, "verify_offline", lambda *_: Findings())
    monkeypatch.setattr(save, "try_predict", lambda *_: Findings())


@pytest.fixture
def every_layer_gains(monkeypatch):
    """For tests of cpu's int8 file. Their models are so small that all would stay in float."""
    from portbook.targets.onnxruntime import levels

    def pinned_only(graph, pins):
        return [name for name in graph.layers if pins.get(name) == 32]

    monkeypatch.setattr(levels, "float_layers", pinned_only)


def pytest_collection_finish():
    """Python's collector would walk all of torch's objects again and again."""
    gc.freeze()
    gc.set_threshold(50_000)
