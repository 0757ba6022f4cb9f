"""A run replaces its folder's results all at once, or not at all."""

import os
import shutil
import threading

import pytest

from portbook.core.files import files_in
from portbook.core.findings import InputError
from portbook.workbook import folder
from tests.helpers import contents


def write_run(out, text, offline=True):
    with folder.staging(out) as stage:
        (stage / "recipe.yaml").write_text(folder.HEADER)
        (stage / "report.json").write_text(text)
        if offline:
            (stage / "offline").mkdir()
            (stage / "offline/model").write_text(text)


def test_a_failed_run_changes_nothing_and_a_stopped_port_leaves_no_old_files(tmp_path):
    out = tmp_path / "a/b"
    with pytest.raises(OSError), folder.staging(out):
        raise OSError("No space left on device")
    assert list(tmp_path.iterdir()) == []
    write_run(out, "old")
    (out / "notes.txt").write_text("the user's own")
    before = contents(out)
    with pytest.raises(KeyboardInterrupt), folder.staging(out) as stage:
        (stage / "report.json").write_text("half")
        raise KeyboardInterrupt
    assert contents(out) == before
    write_run(out, "new", offline=False)
    assert sorted(file.name for file in out.iterdir()) == [
        "notes.txt",
        "recipe.yaml",
        "report.json",
    ]


@pytest.mark.parametrize("survived", range(5))
def test_an_interrupted_move_never_mixes_two_runs_and_is_finished_later(
    tmp_path, monkeypatch, survived
):
    write_run(tmp_path, "old")
    calls = iter(range(survived))

    with monkeypatch.context() as patch, pytest.raises((StopIteration, RuntimeError)):
        for module, name in ((os, "replace"), (shutil, "rmtree")):
            real = getattr(module, name)
            patch.setattr(
                module, name, lambda *a, real=real, **k: (k or next(calls), real(*a, **k))[1]
            )
        write_run(tmp_path, "new")
    if (tmp_path / "report.json").exists():
        assert (tmp_path / "report.json").read_text() == (tmp_path / "offline/model").read_text()
    with pytest.raises(KeyError), folder.staging(tmp_path):
        raise KeyError
    assert (
        (tmp_path / "report.json").read_text() == (tmp_path / "offline/model").read_text() == "new"
    )


def test_two_runs_into_one_folder_take_turns(tmp_path):
    second = threading.Thread(target=write_run, args=(tmp_path, "second"))
    with folder.staging(tmp_path) as stage:
        second.start()
        second.join(0.3)
        assert second.is_alive()
        (stage / "recipe.yaml").write_text(folder.HEADER)
    second.join()
    assert (tmp_path / "report.json").read_text() == "second"


def test_the_users_own_folder_is_refused(tmp_path):
    (tmp_path / "recipe.yaml").write_text("model: mine")
    with pytest.raises(InputError, match="not a run folder"):
        write_run(tmp_path, "new")
    assert (tmp_path / "recipe.yaml").read_text() == "model: mine"


@pytest.mark.parametrize("offline", [True, False])
def test_the_users_files_stay_where_cmake_builds(tmp_path, offline):
    write_run(tmp_path, "old")
    (build := tmp_path / "offline/board/build").mkdir(parents=True)
    for name in ("run_model", "notes.txt"):
        (build / name).touch()
    write_run(tmp_path, "new", offline)
    assert files_in(tmp_path / "offline") == ["board/build/notes.txt"] + ["model"] * offline
