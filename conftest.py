"""Fixtures for every test, and a run folder of its own for each notebook under nbval."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

# Two workers with two threads each would fight over two cores.
if os.environ.get("PYTEST_XDIST_WORKER"):
    os.environ.setdefault("OMP_NUM_THREADS", "1")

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


@pytest.fixture(scope="session")
def data():
    folder = os.environ.get("PORTBOOK_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs PORTBOOK_DATA, the folder with imagenet/, coco/, yolov5/ and cambricon/")
    return Path(folder).absolute()


@pytest.fixture(scope="session")
def legacy_python():
    python = ROOT / ".venv-legacy/bin/python"
    if not python.exists():
        pytest.skip("needs Python 3.5 with torch 1.3.1, which `make test-full` builds with conda")
    return python
