"""`portbook run`: its time beside release 33bc8fe's, and its result beside `portbook.port`'s."""

import json
import os
import statistics
import subprocess
import sys

import pytest
import torch

import portbook
from portbook.workbook import run_workbook
from tests.helpers import ROOT, hub_keys, yolov5n_keys


def test_the_demo_against_the_first_release(tmp_path, timed, release):
    first = release("33bc8fe")

    def seconds(root, out):
        command = [sys.executable, "-m", "portbook", "run", "-o", tmp_path / out]
        env = os.environ | {"PYTHONPATH": str(root / "lib")}
        return timed(lambda: subprocess.run(command, env=env, check=True, capture_output=True))[1]

    # In turns, and each into a new folder, so that no cache helps.
    pairs = [(seconds(first, f"old{n}"), seconds(ROOT, f"new{n}")) for n in range(3)]
    old, new = map(statistics.median, zip(*pairs, strict=True))
    print(f"\ndemo: {new:.0f} s, or {new / old:.2f} of the {old:.0f} s of 33bc8fe (goal: 0.6)")
    assert new <= 0.75 * old


@pytest.mark.parametrize("name", ["resnet18", "yolov5n"])
def test_the_notebooks_and_the_one_call_give_the_same_port(data, tmp_path, name):
    keys = yolov5n_keys(data) if name == "yolov5n" else hub_keys(data, name)
    source = portbook.Job.from_recipe(keys, int16_share=0)
    report = run_workbook(source.recipe, tmp_path / "run")
    keys = source.recipe.model_dump(exclude={"model", "checkpoint"}, exclude_unset=True)
    job = portbook.port(source.model, **keys).save(tmp_path / "call")
    print(f"\n{job}")
    by_run, by_call = (
        json.loads((tmp_path / folder / "manifest.json").read_text())
        for folder in ("run/offline", "call")
    )
    assert report.all.verdict == by_run["verdict"] == by_call["verdict"] == "pass"
    for key in ("metrics", "decoding", "preprocessing", "layer_bits"):
        assert by_run[key] == by_call[key]
    weights = [
        torch.load(tmp_path / folder / "weights.pth", weights_only=False)
        for folder in ("run/offline", "call")
    ]
    assert all(torch.equal(value, weights[1][key]) for key, value in weights[0].items())
