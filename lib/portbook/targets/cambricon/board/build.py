"""Build board/ against the SDK, on a machine that has one."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

from ....core.findings import Finding, Findings, InputError
from ....core.folders import replacing_folder, write_plan
from ....core.running.programs import run_program
from ....save.folder import read_manifest

USUAL_HOME = "/usr/local/neuware"
BY_HAND = "Build it where the SDK is, as offline/README.md says."


class Build(NamedTuple):
    findings: Findings
    program: Path | None = None
    log: str = ""  # What a failed step printed.


def build_board(folder: str | Path) -> Build:
    """Make `folder/board/build/run_model` with the CNRT under NEUWARE_HOME. It is not run."""
    board = Path(folder).expanduser().absolute() / "board"
    manifest = read_manifest(board.parent)
    if manifest and "chip" not in manifest:
        return Build(Findings([Finding("board-not-built", "note", "Only an MLU has board/.")]))
    if not (board / "CMakeLists.txt").is_file():
        raise InputError(f"{folder} has no board/ project.", "Save a port to an MLU target there.")
    home = Path(os.environ.get("NEUWARE_HOME") or USUAL_HOME).absolute()
    if not (home / "include/cnrt.h").is_file():
        return not_built(f"there is no CNRT in {home}; NEUWARE_HOME names that folder")
    if not shutil.which("cmake"):
        return not_built("CMake is not on PATH")

    # Elsewhere, since a build folder remembers its place, and a run folder moves when it is done.
    with tempfile.TemporaryDirectory() as build:
        # The CMake of the SDK's images has neither -S nor -B.
        for arguments in ([f"-DNEUWARE_HOME={home}", str(board)], ["--build", "."]):
            done = run_program(["cmake", *arguments], cwd=build)
            if done.returncode:
                return failed(home, done.stdout)
        with replacing_folder(board.parent) as new:  # The user may have built another there.
            (new / "board/build").mkdir(parents=True)
            shutil.copy(Path(build, "run_model"), new / "board/build")
            write_plan(new, {})
    message = f"board/build/run_model is built against {home}. It has not been run."
    built = Finding("board-built", "note", message, "On a card: board/build/run_model check")
    return Build(Findings([built]), board / "build/run_model")


def failed(home: Path, log: str) -> Build:
    message = f"Building board/ against {home} failed: {log.strip()[-600:]}"
    fix = (
        "It needs CMake 3.5, a C++11 compiler, and a CNRT 4 for this machine. For an edge"
        " toolkit, cross-compile as offline/README.md says."
    )
    return Build(Findings([Finding("board-build-failed", "error", message, fix)]), log=log)


def not_built(reason: str) -> Build:
    message = f"board/ is not built here, since {reason}."
    return Build(Findings([Finding("board-not-built", "note", message, BY_HAND)]))
