"""The docs are complete, their links lead somewhere, and their commands and examples run."""

import ast
import importlib
import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys

import nbformat
import pytest
import torch

from portbook.core.keys import Recipe
from portbook.explain.entries import entries
from portbook.models import demo
from tests.helpers import ROOT, jit, portbook

NOTEBOOKS = sorted(
    file
    for part in (".", "cases", "lessons")
    for file in (ROOT / "notebooks" / part).glob("*.ipynb")
)
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def codes_in(node):
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        yield from node.args[
            {"Finding": slice(1), "unusable": slice(1), "InputError": slice(2, 3)}.get(
                node.func.id, slice(0)
            )
        ]
        yield from (keyword.value for keyword in node.keywords if keyword.arg == "code")
    if isinstance(node, ast.Assign) and re.match(r"\(?code(,|$)", ast.unparse(node.targets[0])):
        yield node.value.elts[0] if isinstance(node.value, ast.Tuple) else node.value


def test_the_table_of_findings_has_every_code_and_no_other():
    nodes = (
        node for file in ROOT.glob("lib/**/*.py") for node in ast.walk(ast.parse(file.read_text()))
    )
    codes = {
        value.value for node in nodes for value in codes_in(node) if isinstance(value, ast.Constant)
    }
    listed = re.findall(r"(?m)^\| `([\w-]+)` \|", (ROOT / "docs/findings.md").read_text())
    codes.add("bad-input")
    # A code that only `explain` gives is described in errors.md.
    only_in_logs = {entry.code for entry in entries()} - codes
    assert sorted(code for code in listed if code not in only_in_logs) == sorted(codes)


@pytest.mark.parametrize("language", ["en", "zh"])
def test_the_errors_pages_are_current(language):
    script = runpy.run_path(str(ROOT / "scripts/write_errors_pages.py"))
    page = (ROOT / "docs" / script["PAGES"][language]).read_text(encoding="utf-8")
    assert page == script["page"](language), "Run scripts/write_errors_pages.py."
    assert [entry.code for entry in entries() if f"### `{entry.code}`" not in page] == []


def test_every_recipe_key_and_public_name_is_documented():
    page = (ROOT / "docs/recipe.md").read_text()
    assert [key for key in Recipe.model_fields if f"`{key}`" not in page] == []
    page = (ROOT / "docs/api.md").read_text()
    for package in (
        "load",
        "check",
        "graph",
        "quantize",
        "trace",
        "save",
        "views",
        "workbook",
        "targets",
        "targets.cambricon",
        "targets.libtorch",
        "targets.onnxruntime",
    ):
        assert [
            name
            for name in importlib.import_module(f"portbook.{package}").__all__
            if f"`{name}`" not in page
        ] == []


@pytest.mark.parametrize("file", PAGES + NOTEBOOKS, ids=lambda file: file.name)
def test_links_and_make_targets_exist(file):
    text = file.read_text()
    assert [
        link
        for link in re.findall(r"\]\(([\w./-]+\.\w+)\)", text)
        if not (file.parent / link).exists()
    ] == []
    for target in re.findall(r"(?m)(?:^|`)make ([a-z-]+)", text):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text()


def test_links_to_headings_exist():
    for file in PAGES + NOTEBOOKS:
        for page, anchor in re.findall(r"\]\(([\w./-]*)#([\w-]+)\)", file.read_text()):
            headings = re.findall(r"(?m)^#+ (.+)", (file.parent / (page or file.name)).read_text())
            anchors = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
            assert anchor in anchors, f"{file.name}: {page}#{anchor}"


@pytest.mark.parametrize("file", NOTEBOOKS, ids=lambda file: file.name)
def test_each_notebook_has_the_same_shape(file):
    cells = nbformat.read(file, as_version=4).cells
    prose, code = (
        "\n".join(c.source for c in cells if c.cell_type == "markdown"),
        [c for c in cells if c.cell_type == "code"],
    )
    assert "?**" in cells[0].source and cells[1].metadata.tags == ["parameters"]
    assert len(cells[1].source.splitlines()) <= 10
    assert re.search(r"(?s)## Verdict.*## Exercise.*<details>.*\*\*Next:", prose)
    assert all(cell.execution_count for cell in code), "Run `make notebooks`."
    ignored = [cell for cell in code if "nbval-ignore-output" in cell.metadata.get("tags", [])]
    assert len(ignored) <= len(code) / 4
    assert "glossary.md)" in prose
    outputs = [output for cell in code for output in cell.outputs]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not any(
        output.get("name") == "stderr" or str(ROOT) in json.dumps(output) for output in outputs
    )


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / page).read_text())


def test_the_chinese_readme_has_the_same_commands_links_and_figures():
    def facts(page):
        text = (ROOT / page).read_text(encoding="utf-8")
        code = "".join(blocks(page, "python") + blocks(page, "sh") + blocks(page, "yaml"))
        links = re.findall(r"\]\(((?:docs|notebooks)/[\w./]+)\)", text.replace(".zh.md", ".md"))
        return re.sub(r" *#.*", "", code), links, re.findall(r"\d+\.\d+", text)

    assert facts("README.zh.md") == facts("README.md")


def test_the_python_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(blocks("docs/api.md", "python")[0], {})
    assert "[reloaded]" in capsys.readouterr().out


@pytest.mark.full
def test_the_readmes_recipe_and_commands(tmp_path):
    (tmp_path / "recipe.yaml").write_text(blocks("README.md", "yaml")[0])
    (tmp_path / "model.py").write_text("from portbook.models.demo import ShapeNet as build")
    torch.save(demo.shapes().state_dict(), tmp_path / "weights.pth")
    (tmp_path / "photos").mkdir()
    for seed in range(16):
        demo.picture(seed).save(tmp_path / f"photos/{seed}.png")
    jit.trace(demo.shapes(), torch.rand(1, 3, 32, 32)).save(str(tmp_path / "traced.pt"))
    (tmp_path / "error.log").write_text("RuntimeError: To do for CPU")
    lines = "".join(blocks("README.md", "sh") + blocks("docs/verdict.md", "sh")).splitlines()
    commands = [
        shlex.split(line, comments=True)[1:] for line in lines if line.startswith("portbook ")
    ]
    commands.remove(["run"])  # Other tests run the demo.
    assert len(commands) > 4
    for command in commands:
        if "--baseline" in command:
            shutil.copy(tmp_path / "runs/recipe/report.json", tmp_path / "accepted.json")
        assert (done := portbook(*command, cwd=tmp_path)).returncode == 0, done.text
    shutil.copy(tmp_path / "photos/0.png", tmp_path / "photo.jpg")
    (predict,) = [shlex.split(line)[1:] for line in lines if line.startswith("python ")]
    assert b"score" in subprocess.check_output([sys.executable, *predict], cwd=tmp_path)
