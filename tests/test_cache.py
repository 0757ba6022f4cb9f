"""Step 3 is reused exactly when the quantizer's input is the same."""

import shutil

import pytest
import torch

from portbook import Job
from portbook.core.tensors import relative_error
from tests.helpers import codes
from tests.projects import Project


def job_of(project, recipe=None, **keys):
    recipe = Job.from_recipe(recipe or project.recipe, **{"optimize": False} | keys).recipe
    return Job(recipe, cache=project.out)


def is_reused(project, *recipe, **keys):
    return "reused" in codes(job_of(project, *recipe, **keys).quantization.findings, "note")


@pytest.mark.parametrize("target", ["mlu220", "cuda"])
@pytest.mark.parametrize("edit", Project.EDITS)
def test_every_kind_of_edit_is_quantized_anew(project, edit, target):
    assert not is_reused(project, target=target) and is_reused(project, target=target)
    project.edit(edit, 1)
    assert not is_reused(project, target=target)


def test_keys_count_only_if_step_3_reads_them(project):
    assert not is_reused(project) and is_reused(project, core_number=4)
    assert not is_reused(project, min_sqnr_db=30)
    (project.out / "quantization.pt").write_text("damaged")
    assert not is_reused(project, min_sqnr_db=30)


def test_a_comment_another_folder_and_other_threads_change_nothing(project, tmp_path):
    first = job_of(project, optimize=True)
    assert first.score
    (project.folder / "model.py").write_text("# New\n" + (project.folder / "model.py").read_text())
    moved, threads = shutil.copytree(project.folder, tmp_path / "moved"), torch.get_num_threads()
    torch.set_num_threads(threads + 1)
    try:
        second = job_of(project, moved / "recipe.yaml", optimize=True)
        assert "reused" in codes(second.findings(3), "note") and second.score == first.score
    finally:
        torch.set_num_threads(threads)
    assert relative_error(first.port(first.evaluation[0]), second.port(first.evaluation[0])) < 1e-5


def test_the_users_decode_counts_by_its_name_and_by_what_it_reads(project):
    (project.folder / "post.py").write_text(
        "def first(y): return y * float(open(__file__ + '.txt').read())\ndef second(y): return y"
    )
    for name, text in [("first", "1"), ("first", "2"), ("second", "2")]:
        (project.folder / "post.py.txt").write_text(text)
        decode = f"{project.folder}/post.py:{name}"
        assert not is_reused(project, decode=decode) and is_reused(project, decode=decode)
