"""Saving replaces only what portbook wrote, and only if that is unchanged."""

import json
from pathlib import Path

import pytest
import torch
from torch import nn

import portbook
from portbook import save
from portbook.core.findings import Finding, Findings, InputError, ModelFault
from portbook.core.folders import files_in
from portbook.save.folder import changed_files, read_manifest
from portbook.targets import TARGETS
from portbook.targets.advice import what_next
from portbook.targets.cambricon.board.write import OWN_DECODE
from tests.helpers import Net, codes, contents, smooth_samples

SAMPLES = smooth_samples(1, 6, count=16)
COMPILED = ["model.cambricon", "other.cambricon_twins", "board/build/run_model", "failing_model/a"]


def job_of(seed=0, **keys):
    torch.manual_seed(seed)
    return portbook.port(nn.Linear(6, 3), SAMPLES, optimize=False, **keys)


@pytest.fixture
def job(no_reload):
    return job_of()


def work_on(folder, names):
    """Returns each file as it then is."""
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("a") as file:
            file.write("\n" if name.endswith(".json") else f"\n# My work on {name}\n")
    return {name: (folder / name).read_bytes() for name in names}


def as_they_are(folder, names):
    return {name: (folder / name).read_bytes() for name in names if (folder / name).exists()}


def test_the_same_bundle_keeps_what_was_edited_and_compiled(job, tmp_path, capsys):
    job.save(tmp_path)
    work = work_on(tmp_path, [*COMPILED, "model.py", "board/CMakeLists.txt", "README.md", "notes"])
    (tmp_path / "weights.pth").unlink()
    for _ in range(2):
        job_of().save(tmp_path)
    assert as_they_are(tmp_path, work) == work and not (tmp_path / "replaced").exists()
    assert "Kept your edits of board/CMakeLists.txt, model.py, README.md" in capsys.readouterr().err
    assert changed_files(tmp_path) == ["board/CMakeLists.txt", "model.py", "README.md"]


@pytest.mark.parametrize("keys", [{"seed": 1}, {"core_number": 4}, {"target": "cpu"}])
def test_another_bundle_moves_them_aside(job, tmp_path, capsys, keys):
    job.save(tmp_path)
    work = work_on(tmp_path, [*COMPILED, "model.py", "board/app/main.cpp"])
    others = work_on(tmp_path, ["notes.txt", "board/build/results.csv", OWN_DECODE])
    job_of(**keys).save(tmp_path)
    assert files_in(tmp_path / "replaced/1") == sorted(work)
    assert as_they_are(tmp_path / "replaced/1", work) == work
    assert as_they_are(tmp_path, [*others, *COMPILED]) == others and not changed_files(tmp_path)
    assert f"Moved to {tmp_path / 'replaced/1'}: " in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "text"), [("weights.pth", "\n"), ("model.py", "Model.forward = lambda _, x: x[:, :3]")]
)
def test_an_edit_that_spoils_the_model_does_not_stay_under_a_pass(job, tmp_path, name, text):
    job.save(tmp_path)
    work_on(tmp_path, ["model.cambricon"])
    with (tmp_path / name).open("a") as file:
        file.write(text)
    job.save(tmp_path)
    assert files_in(tmp_path / "replaced/1") == ["model.cambricon", name]
    assert not changed_files(tmp_path)


def test_an_edited_manifest_is_the_users_too(job, tmp_path):
    job.save(tmp_path)
    edited = json.dumps(read_manifest(tmp_path) | {"decoding": {"confidence": 0.5}})
    (tmp_path / "manifest.json").write_text(edited)
    job.save(tmp_path)
    assert (tmp_path / "replaced/1/manifest.json").read_text() == edited


@pytest.mark.parametrize(("target", "edited"), [("cpu", []), ("cuda", ["cpp/main.cpp"])])
def test_other_targets_keep_their_edits_too(no_reload, tmp_path, target, edited):
    job_of(target=target).save(tmp_path)
    work = work_on(tmp_path, ["model.cpu.pt2", "build/run_model", *edited])
    job_of(target=target).save(tmp_path)
    assert as_they_are(tmp_path, work) == work
    job_of(seed=1, target=target).save(tmp_path)
    assert as_they_are(tmp_path / "replaced/1", work) == work


@pytest.mark.parametrize("code", ["random-output", "tolerance-missed", "reload-failed"])
def test_a_port_that_fails_saves_nothing_and_removes_nothing(job, tmp_path, monkeypatch, code):
    job.save(tmp_path / "o")
    work_on(tmp_path / "o", COMPILED)
    before = contents(tmp_path)
    random = Net(lambda m, x: m.a(x) + torch.rand(2), a=nn.Linear(6, 2))
    failing = {
        "random-output": portbook.port(random, SAMPLES),
        "tolerance-missed": job_of(min_sqnr_db=200),
        "reload-failed": job_of(seed=1),
    }[code]
    monkeypatch.setattr(save, "verify_offline", lambda *_: [Finding("reload-failed", "error", "")])
    for folder in ("o", "new"):
        with pytest.raises(ModelFault, match=code):
            failing.save(tmp_path / folder)
    assert contents(tmp_path) == before and not (tmp_path / "new").exists()
    assert codes(failing.findings(), "error") == [code] and "Nothing is saved" in str(failing)


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json", "model.py", "src/main.cpp"])
def test_a_folder_of_the_users_own_is_refused(job, tmp_path, name):
    work = work_on(tmp_path, [name])
    with pytest.raises(InputError, match=f"other files.*: {name}"):
        job.save(tmp_path)
    assert contents(tmp_path) == {tmp_path / name: work[name]}


def test_a_file_that_appears_meanwhile_is_kept(job, tmp_path, monkeypatch):
    def meanwhile(folder, parts):
        work_on(tmp_path, ["notes.txt", "model.py"])
        return Findings()

    monkeypatch.setattr(save, "verify_offline", meanwhile)
    job.save(tmp_path)
    assert (tmp_path / "notes.txt").exists() and files_in(tmp_path / "replaced") == ["1/model.py"]


def test_a_linked_folder_stays_a_link(job, tmp_path):
    (tmp_path / "offline").symlink_to("disk/ports")
    job.save(tmp_path / "offline")
    job_of(seed=1).save(tmp_path / "offline")
    assert (tmp_path / "offline").is_symlink() and read_manifest(tmp_path / "disk/ports")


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


@pytest.mark.parametrize(
    ("found", "start", "compiles"),
    [
        ([], "With the SDK's Python: cd o &&", True),
        (["no-speedup"], "With the SDK's Python: cd o &&", True),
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
    text = what_next(findings, TARGETS["mlu220"].next_command("o", {}))
    assert text.startswith(start) and ("compile.py" in text) == compiles
