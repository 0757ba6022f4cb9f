"""Each file in tests/cases has one fault, marked on its line, or none."""

from pathlib import Path

import pytest
import torch

from portbook.core.recipe import make_recipe
from portbook.workbook import check_recipe
from tests.helpers import ROOT, codes

FAULTS = {
    "device_baked_in_trace": ("baked-device", "pass"),
    "device_numpy_round_trip": ("host-read", "fail"),
    "device_plain_attribute": ("plain-attribute", "fail"),
    "trace_cached_grid": ("cached-state", "pass"),
    "trace_dict_output": ("dict-output", "pass"),
    "trace_empty_branch": ("value-branch", "fail"),
    "trace_python_loop": ("frozen-loop", "fail"),
    "trace_train_mode": ("training-mode", "pass"),
}


def findings_for(file, samples="samples", target="cuda"):
    return check_recipe(
        make_recipe(
            {"model": f"{file}:build", "calibration": f"{file}:{samples}", "target": target}
        )
    ).all


@pytest.mark.parametrize(
    "file", sorted((ROOT / "tests/cases").glob("*.py")), ids=lambda file: file.stem
)
@pytest.mark.usefixtures("either_torch")
def test_the_first_finding_is_the_fault_on_its_line(file):
    findings = findings_for(file)
    if file.stem.startswith("clean"):
        assert findings.verdict == "pass"
        return
    code, verdict = FAULTS[file.stem]
    first = next(found for found in findings if found.severity != "note" or found.code == code)
    assert (first.code, findings.verdict) == (code, verdict)
    assert "# FAULT" in Path(first.file).read_text().splitlines()[first.line - 1] and first.fix


@pytest.mark.usefixtures("either_torch")
def test_with_one_shape_a_loop_is_only_a_note_and_an_unexposed_branch_an_error():
    loop = findings_for(ROOT / "tests/cases/trace_python_loop.py", "example")
    assert loop.verdict == "pass" and "frozen-loop" in codes(loop, "note")
    branch = findings_for(ROOT / "tests/cases/trace_empty_branch.py", "example")
    assert codes(branch, "error") == ["value-branch"]


STOCK = {
    "resnet50": "torchvision.models.resnet50()",
    "vit": "timm.create_model('vit_tiny_patch16_224', img_size=64, depth=2)",
    "torchvision_vit": "torchvision.models.VisionTransformer(64, 16, 2, 2, 32, 64)",
    "bert": "transformers.BertModel(transformers.BertConfig(num_hidden_layers=2, hidden_size=48))",
}


@pytest.mark.full
@pytest.mark.newest
@pytest.mark.parametrize("name", STOCK)
def test_stock_models_draw_no_error(tmp_path, name):
    inputs = "torch.rand(1, 3, 64, 64),"
    if name == "bert":
        inputs = "torch.randint(99, (1, n)), (torch.arange(n) < 6).long()[None]"
    source = (
        f"import torch, {STOCK[name].partition('.')[0]}\ndef build(): return {STOCK[name]}.eval()\n"
    )
    (tmp_path / "stock.py").write_text(
        f"{source}def samples(): return [({inputs}) for n in (8, 8, 12)]"
    )
    findings = findings_for(tmp_path / "stock.py")
    assert not findings.errors, findings
    assert "rehearsed" in codes(findings, "note") or torch.cuda.is_available(), findings
