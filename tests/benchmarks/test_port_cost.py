"""What a port itself costs in memory and CPU time. Each one runs in a new process."""

import os
import subprocess
import sys

import pytest

from tests.helpers import ROOT, hub_keys

# A small parent, since a child's peak starts at its parent's.
PARENT = """
import resource, subprocess, sys
subprocess.run([sys.executable, "-c", *sys.argv[1:]], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss * 1024)
"""
LINEARS = """
import sys, portbook, torch
from torch import nn
torch.manual_seed(0)
blocks = [(nn.Linear(2048, 2048), nn.LayerNorm(2048), nn.ReLU()) for _ in range(12)]
model = nn.Sequential(*(layer for block in blocks for layer in block)).eval()
keys = {"target": sys.argv[1], "task": "tensor", "min_sqnr_db": 0}
portbook.port(model, [torch.randn(64, 2048)], **keys).save("offline")
"""
WEIGHT_BYTES = 12 * 2048 * 2048 * 4
DISTILBERT = """
import portbook, transformers
hub = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
model = transformers.AutoModelForSequenceClassification.from_pretrained(hub)
tokenize = transformers.AutoTokenizer.from_pretrained(hub)
samples = [dict(tokenize(x, return_tensors="pt", return_token_type_ids=False)) for x in {texts!r}]
portbook.port(model, samples, target="cpu").save("offline")
"""
RECIPE = """
import portbook
job = portbook.Job.from_recipe({keys!r})
if not job.findings().errors:
    job.save("offline")
print(job)
"""


def cost(folder, script, *arguments, release=ROOT):
    """What it printed, the CPU seconds of all its processes, and the largest peak in bytes."""
    folder.mkdir(exist_ok=True)
    env = os.environ | {"PYTHONPATH": str(release / "lib")}
    command = [sys.executable, "-c", PARENT, script, *arguments]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    *lines, figures = done.stdout.splitlines()
    return "\n".join(lines), *map(float, figures.split())


@pytest.mark.parametrize("target", ["cuda", "mlu220"])
def test_memory_for_50_million_weights(tmp_path, target):
    copies = cost(tmp_path, LINEARS, target)[2] / WEIGHT_BYTES
    print(f"\n{target}: a peak of {copies:.1f} times the weights (goal: 10)")
    assert copies <= 10.5


def test_distilbert_against_an_earlier_release(tmp_path, release, texts):
    script = DISTILBERT.format(texts=texts)
    old = cost(tmp_path / "old", script, release=release("88e3ddc"))[1]
    new = cost(tmp_path / "new", script)[1]
    print(f"\nDistilBERT for cpu: {new:.0f} CPU s, {new / old:.2f} of 88e3ddc's (goal: 0.4)")
    assert new <= 0.8 * old


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("resnet50", {"optimize": False}),
        ("resnet18", {"min_sqnr_db": 45, "task": "tensor", "labels": None}),
    ],
    ids=["one key is the cause", "widths are searched"],
)
def test_a_port_that_fails_against_one_that_passes(data, tmp_path, name, cause):
    keys = hub_keys(data, name)
    passed, passing, _ = cost(tmp_path / "passes", RECIPE.format(keys=keys))
    failed, failing, _ = cost(tmp_path / "fails", RECIPE.format(keys=keys | cause))
    print(f"\n{failed}\n{name}: {failing / passing:.2f} of {passing:.0f} CPU s (goal: 2)")
    assert passed.startswith("Verdict: pass") and failed.startswith("Verdict: fail")
    assert failing <= 2 * passing
