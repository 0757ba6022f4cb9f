"""Saving replaces portbook's own files in a folder, and touches nothing else."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from torch import nn

import portbook
from portbook import save
from portbook.core.findings import Finding, Findings, InputError
from portbook.save.advice import what_next
from portbook.save.folder import read_manifest
from tests.helpers import contents, recipe_with, smooth_samples

KILLED = """
import os, pathlib, sys
from portbook.save.folder import saving_into
with saving_into(pathlib.Path(sys.argv[1])) as new:
    (new / "model.py").touch()
    os._exit(9)
"""


@pytest.fixture
def job(no_reload):
    return portbook.port(nn.Linear(6, 3), smooth_samples(1, 6, count=16))


def meanwhile(monkeypatch, action):
    monkeypatch.setattr(save, "verify_offline", lambda folder: action() or Findings())


def test_a_file_that_appears_meanwhile_stays(job, tmp_path, monkeypatch):
    meanwhile(monkeypatch, (tmp_path / "o/notes.txt").touch)
    job.save(tmp_path / "o")
    assert (tmp_path / "o/notes.txt").exists() and read_manifest(tmp_path / "o")[
        "verdict"
    ] == "pass"
    meanwhile(monkeypatch, (tmp_path / "p/model.py").touch)
    with pytest.raises(InputError, match="model.py appeared"):
        job.save(tmp_path / "p")
    assert contents(tmp_path / "p") == {tmp_path / "p/model.py": b""}


def test_a_build_folder_loses_only_the_old_program(job, tmp_path):
    job.save(tmp_path)
    (build := tmp_path / "board/build").mkdir()
    for name in ("CMakeCache.txt", "results.csv", "run_model"):
        (build / name).touch()
    job.save(tmp_path)
    assert sorted(file.name for file in build.iterdir()) == ["CMakeCache.txt", "results.csv"]


def test_nothing_is_written_beside_the_folder_and_it_may_be_the_current_one(
    job, tmp_path, monkeypatch
):
    (tmp_path / "o").mkdir()
    monkeypatch.chdir(tmp_path / "o")
    changed = tmp_path.stat().st_mtime_ns
    job.save(".").save(".")
    assert tmp_path.stat().st_mtime_ns == changed and Path("weights.pth").exists()


def test_a_folder_that_cannot_be_made_gets_a_fix(job, tmp_path, monkeypatch):
    def refuse(*args, **kwargs):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(Path, "mkdir", refuse)
    with pytest.raises(InputError, match="Cannot write in .*: Permission denied"):
        job.save(tmp_path / "o")


def test_the_next_save_clears_what_a_killed_one_left(job, tmp_path):
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path / "o"]).returncode == 9
    assert list(tmp_path.rglob(".writing-*"))
    job.save(tmp_path / "o")
    assert not list(tmp_path.rglob(".writing-*")) and not list(tmp_path.rglob(".lock"))


def test_a_save_that_stops_among_its_moves_gives_no_pass_and_can_be_repeated(
    job, tmp_path, monkeypatch
):
    job.save(tmp_path)
    real = os.replace

    def stopping(source, target):
        if Path(target) == tmp_path / "weights.pth":
            raise KeyboardInterrupt
        real(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", stopping)
        job.save(tmp_path)
    assert read_manifest(tmp_path)["verdict"] == "out of date"
    job.save(tmp_path)
    assert read_manifest(tmp_path)["verdict"] == "pass"


@pytest.mark.parametrize(
    ("found", "start", "compiles"),
    [
        ([], "In o/", True),
        (["baked-device"], "In o/", True),
        (["training-mode", "pixel-range"], "First correct pixel-range. Its fix.", False),
        (["pixel-range", "tolerance-missed"], "First correct pixel-range.", False),
        (["few-samples", "tolerance-missed"], "First correct tolerance-missed.", False),
        (["few-samples"], "First correct few-samples.", True),
    ],
)
def test_what_to_do_next_starts_with_the_first_thing_to_correct(found, start, compiles):
    findings = Findings(
        Finding(code, "error" if "missed" in code else "warning", "", "Its fix.") for code in found
    )
    text = what_next(recipe_with(), findings, "o")
    assert text.startswith(start) and ("compile.py" in text) == compiles
