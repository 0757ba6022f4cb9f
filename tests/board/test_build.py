"""board/ as a CMake project. NEUWARE_HOME holds the test double of CNRT, never the SDK."""

import json
import re
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from portbook.core.findings import InputError
from portbook.explain.answer import explain
from portbook.save.folder import changed_files
from portbook.targets.cambricon import build_board
from tests.board.rig import Board, boxes_in, neuware_double, saved, write_photos
from tests.helpers import codes


@pytest.fixture
def board(detector, tmp_path):
    return saved(detector, tmp_path / "my 目录/offline")


def test_the_manifest_lists_the_project(board):
    listed = json.loads((board.folder / "manifest.json").read_bytes())["checksums"]
    assert {"board/src/model_config.cpp", "board/vectors/sample1.input0.bin"} < set(listed)
    assert changed_files(board.folder) == []


def test_without_the_sdk_nothing_is_built(board, tmp_path, monkeypatch):
    monkeypatch.setenv("NEUWARE_HOME", str(tmp_path))
    build = build_board(board.folder)
    assert (codes(build.findings, "note"), build.program) == (["board-not-built"], None)
    with pytest.raises(InputError, match="no board/ project"):
        build_board(tmp_path)


@pytest.mark.full
def test_cmake_names_a_missing_library(board, tmp_path, monkeypatch):
    (tmp_path / "include").mkdir()
    (tmp_path / "include/cnrt.h").touch()
    monkeypatch.setenv("NEUWARE_HOME", str(tmp_path))
    build = build_board(board.folder)
    assert codes(build.findings) == ["board-build-failed"]
    assert "[board-no-sdk]" in explain(build.log).errors[0].message


@pytest.mark.full
def test_the_same_boxes_here_and_on_aarch64(board, arm, tmp_path, monkeypatch):
    monkeypatch.setenv("NEUWARE_HOME", str(neuware_double(tmp_path / "new ware")))
    monkeypatch.setenv("CMAKE_BUILD_TYPE", "Debug")  # Quicker, and aarch64's is a release.
    build = build_board(board.folder)
    assert codes(build.findings, "note") == ["board-built"], build.log
    assert [build.program] == board.command and not (board.folder / "replaced").exists()
    assert "PASS" in board.run("check")

    # As on an edge board: the model and the vectors in a folder of their own.
    shutil.copytree(board.folder / "board/vectors", tmp_path / "edge/board/vectors")
    shutil.copy(board.folder / "model.cambricon", tmp_path / "edge")
    edge = Board(tmp_path / "edge/board", board.chip, arm.command)
    assert "PASS" in edge.run("check")
    photos = write_photos(tmp_path / "new", [(97, 41), (30, 66), (32, 32)])
    here, there = (torch.cat(boxes_in(target.run(*photos))) for target in (board, edge))
    assert len(here) > 3 and torch.allclose(here, there, atol=0.11)


@pytest.mark.full
def test_the_readmes_application(board, sanitized, tmp_path):
    example = re.search(r"(?s)```cpp\n(.*?)```", (board.folder / "board/README.md").read_text())[1]
    photo = write_photos(tmp_path, [(20, 10)])[0]
    np.array(Image.open(photo))[..., ::-1].tofile(board.folder / "frame")
    main = """
    int main() {
      unsigned char pixels[600];
      std::ifstream("frame").read(reinterpret_cast<char*>(pixels), 600);
      for (board::Box box : look(pixels, 20, 10, 60).boxes) std::printf("%.3f ", box.score);
    }"""
    (tmp_path / "mine.cpp").write_text("#include <cstdio>\n#include <fstream>\n" + example + main)
    sources = tmp_path / "mine.cpp", board.folder / "board/src/model_config.cpp"
    program = sanitized.link(tmp_path / "mine", *sources, groups=("src", "double"))
    done = board.chip.run([program], board.folder)
    sanitized.link(board.command[0], sources[1])
    expected = [f"{score:.3f}" for score in boxes_in(board.run(photo))[0][:, 4]]
    assert expected and (done.stdout.split(), done.stderr) == (expected, "")
