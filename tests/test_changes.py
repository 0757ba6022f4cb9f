"""A job never changes. A change to its files or to `job.model` is refused, and nothing else is."""

import dataclasses
import os

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import portbook
from portbook import Job
from portbook.core.findings import InputError
from portbook.core.tensors import sqnr
from tests.helpers import Net, codes, jit
from tests.projects import Project

pytestmark = pytest.mark.usefixtures("no_reload")
ROWS = torch.randn(32, 3, 8, 8, generator=torch.Generator().manual_seed(0))
FILES = ["w.pth", "helper.py", "config.json", "elsewhere.py", "model.py", "x.npz"]


@pytest.mark.parametrize(("edit", "name"), list(zip(Project.EDITS, FILES, strict=True)))
def test_a_changed_file_is_named_before_a_verdict_or_a_save(project, edit, name):
    Job.from_recipe(project.recipe).findings(1)  # So the next job finds some modules imported.
    job = Job.from_recipe(project.recipe)
    assert job.findings(1).verdict == "pass"
    project.edit(edit, 1)
    for ask in (job.findings, job.replace(tolerance=0.5).findings, lambda: job.save(project.out)):
        with pytest.raises(
            InputError, match=rf"loaded: [^,]*{name}\.\nFix: Run again from the cell"
        ):
            ask()
    assert (
        not project.out.exists() and Job.from_recipe(project.recipe).findings(1).verdict == "pass"
    )
    project.edit(edit, 0)
    assert job.findings(1).verdict == "pass"


def test_other_files_and_a_mere_touch_are_no_change(project, monkeypatch):
    Job.from_recipe(project.recipe).findings(1)
    monkeypatch.syspath_prepend(project.folder)
    (project.folder / "my_plots.py").write_text("")
    __import__("my_plots")
    job, in_memory = Job.from_recipe(project.recipe), portbook.port(nn.Linear(8, 2), ROWS)
    job.findings(1), in_memory.findings(1)
    (project.folder / "my_plots.py").write_text("edited = True")
    (project.folder / "notes.txt").touch()
    os.utime(project.folder / "w.pth")
    project.edit("source", 0)
    assert job.findings(1).verdict == "pass"
    project.edit("library", 1)
    assert in_memory.findings(1).verdict == "pass"


@pytest.mark.parametrize("change", ["photo", "new photo", "mask", "decode"])
def test_photos_labels_behind_a_link_and_decode_count_too(tmp_path, change):
    for folder in ("photos/a", "labels", "masks"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "labels/a").symlink_to(tmp_path / "masks")
    Image.new("RGB", (4, 4)).save(tmp_path / "photos/a/1.png")
    Image.new("L", (4, 4)).save(tmp_path / "masks/1.png")
    (tmp_path / "post.py").write_text("def decode(y): return y[0].argmax(0)")
    keys = {"model": "torch.nn:Conv2d", "model_args": [3, 2, 1], "input_shape": [1, 3, 4, 4]}
    keys |= {"calibration": tmp_path / "photos", "labels": tmp_path / "labels"}
    job = Job.from_recipe(keys, task="segmentation", decode=f"{tmp_path}/post.py:decode")
    job.findings(1)
    if change == "decode":
        (tmp_path / "post.py").write_text("def decode(y): return y[0].argmin(0)")
    else:
        name = {"photo": "photos/a/1", "new photo": "photos/a/2", "mask": "masks/1"}[change]
        Image.new("L", (4, 4), 1).save(tmp_path / f"{name}.png")
    with pytest.raises(InputError, match="have changed"):
        job.findings(1)


def test_an_error_of_a_model_whose_file_has_been_corrected_names_that_file(project):
    project.write_line("x = x.view(5, 5)")
    job = Job.from_recipe(project.recipe)
    with pytest.raises(InputError, match="is invalid for input"):
        job.findings()
    project.edit("source", 0)
    with pytest.raises(InputError, match="have changed .*model.py"):
        job.outputs  # noqa: B018


class Settings:
    gain = 1


def conv_net():
    torch.manual_seed(0)
    layers = {"a": nn.Conv2d(3, 4, 3, padding=1), "act": nn.LeakyReLU(), "settings": Settings()}
    return Net(lambda m, x: m.act(m.a(x)) * m.settings.gain, **layers)


@pytest.mark.parametrize("is_judged_first", [False, True])
@pytest.mark.parametrize(
    ("edit", "name"),
    [
        (lambda m: m.a.weight.data.neg_(), "a.weight"),
        (lambda m: setattr(m.a, "stride", (2, 2)), "a.stride"),
        (lambda m: setattr(m.a, "bias", None), "a.bias"),
        (lambda m: setattr(m.act, "negative_slope", 0.9), "act.negative_slope"),
        (lambda m: setattr(m, "act", nn.ReLU()), "act"),
        (lambda m: setattr(m, "function", lambda m, x: m.a(x)), "function"),
        (lambda m: setattr(m.settings, "gain", 2), "settings"),
        (lambda m: m.a.register_forward_hook(lambda *args: -args[2]), "a._forward_hooks"),
    ],
)
def test_an_edit_of_the_model_is_named_and_can_be_ported(tmp_path, edit, name, is_judged_first):
    job = portbook.port(conv_net(), ROWS, optimize=False)
    assert not is_judged_first or job.findings(1).verdict == "pass"
    edit(job.model)
    for ask in (job.findings, job.replace, lambda: str(job), lambda: job.save(tmp_path / "o")):
        with pytest.raises(InputError, match=rf"never changes: {name}.*\nFix: .*portbook\.port"):
            ask()
    assert torch.equal(job.outputs["output"], conv_net()(ROWS[:1]))
    if is_judged_first:
        edited = portbook.port(job.model, ROWS, optimize=False)
        assert sqnr(job.model(ROWS).detach(), edited.quantized(ROWS)) > 25


def test_calling_the_model_is_no_edit():
    def forward(m, x):
        return m.a(x) + m.grids.setdefault(x.shape[2:], torch.ones(x.shape[2:]))

    layer = nn.utils.spectral_norm(nn.Conv2d(3, 4, 1))
    job = portbook.port(Net(forward, a=layer, grids={}), ROWS)
    job.model(ROWS).sum().backward()
    job.model(ROWS[..., :4])
    assert codes(job.findings(1)) == []
    job.model.a.weight_orig.data += 1
    with pytest.raises(InputError, match=r"never changes: a\.weight_orig\."):
        job.findings(1)


@pytest.mark.parametrize("name", ["recipe", "model", "score"])
def test_nothing_can_be_assigned(name):
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(portbook.port(nn.Linear(8, 2), np.ones((4, 8))), name, None)


def test_a_folder_with_packages_in_its_name_is_the_users(tmp_path, monkeypatch):
    (folder := tmp_path / "my-packages").mkdir()
    project = Project(folder)
    monkeypatch.syspath_prepend(project.library)
    (job := Job.from_recipe(project.recipe)).findings(1)
    project.edit("helper", 1)
    with pytest.raises(InputError, match=r"helper\.py"):
        job.findings(1)


def test_a_new_job_has_the_config_that_a_library_reads_on_import(project):
    config = project.library / "shift.txt"
    (project.library / "elsewhere.py").write_text(f"SHIFT = float(open({str(config)!r}).read())")
    for shift in (1, 2):
        config.write_text(str(shift))
        assert Job.from_recipe(project.recipe).model.shift == shift


def test_a_file_that_the_model_itself_writes_is_no_change(project):
    (count := project.folder / "calls.txt").write_text("")
    project.write_line(
        f"n = open({str(count)!r}).read(); print(len(n), file=open({str(count)!r}, 'a'))"
    )
    assert Job.from_recipe(project.recipe).findings(2).verdict == "pass"


def test_scripting_the_model_and_a_removed_hook_are_no_edit():
    job = portbook.port(nn.Sequential(nn.Linear(8, 2)), ROWS)
    jit.script(job.model)
    job.model[0].register_full_backward_hook(print).remove()
    assert job.findings(1).verdict == "pass"
