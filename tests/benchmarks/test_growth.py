"""Time and memory on large input, each in a new process with a cap on its memory."""

import os
import random
import subprocess
import sys
import time

import pytest
from PIL import Image

from portbook.tasks.labels.pairing import pair_up

GB = 2**30


def run(folder, *arguments):
    """The exit status, the text, the seconds, and the largest process's peak memory in GB."""
    import resource

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (4 * GB, 4 * GB))

    # A small parent, since a child's peak starts at its parent's.
    script = (
        "import resource, subprocess, sys; code = subprocess.call(sys.argv[1:]); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(code)"
    )
    command = [sys.executable, "-c", script, sys.executable, "-m", "portbook", *arguments]
    started = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, preexec_fn=cap)
    assert "Traceback" not in done.stderr, done.stderr
    peak = int(done.stdout.split()[-1]) * 1024 / 1e9
    return done.returncode, done.stdout + done.stderr, time.perf_counter() - started, peak


@pytest.fixture(scope="module")
def start_up(tmp_path_factory):
    """The seconds that `check` takes to refuse a missing function: the peer for a quick refusal."""
    folder = tmp_path_factory.mktemp("peer")
    (folder / "r.yaml").write_text("model: torch.nn:Missing")
    return run(folder, "check", "r.yaml")[2]


RECIPES = {
    "input_shape": "input_shape: [1, 3, 30000, 30000]",
    "image": "input_shape: [1, 3, 224, 224]\ncalibration: .",
    "samples": "calibration: m.py:samples",
    "labels": "input_shape: [1, 3]\ntask: classification\nlabels: y.npy",
    "keys": "".join(f"key{index}: 1\n" for index in range(45_000)),
}


@pytest.mark.parametrize("name", RECIPES)
def test_a_refusal_is_quick(tmp_path, start_up, name):
    (tmp_path / "r.yaml").write_text(f"model: torch.nn:Identity\n{RECIPES[name]}")
    (tmp_path / "m.py").write_text(
        "import torch\ndef samples(): return (torch.ones(1, 4) for _ in range(100_001))"
    )
    Image.new("L", (60000, 1)).save(tmp_path / "line.png")
    (tmp_path / "y.npy").touch()
    os.truncate(tmp_path / "y.npy", 72 * 2**20)
    status, _, seconds, peak = run(tmp_path, "check", "r.yaml")
    print(f"\n{name}: refused in {seconds / start_up:.1f} start-ups (goal: 4), {peak:.1f} GB")
    assert status == 2 and seconds < (7 if name == "samples" else 4) * start_up


@pytest.mark.parametrize("target", ["mlu220", "cpu", "cuda"])
def test_memory_with_150_classes_at_512x512(data, tmp_path, target):
    (tmp_path / "photos").mkdir()
    for photo in sorted((data / "coco/calibration").iterdir())[:12]:
        (tmp_path / "photos" / photo.name).symlink_to(photo)
    (tmp_path / "r.yaml").write_text(
        "model: torch.nn:Conv2d\nmodel_args: [3, 150, 1]\ncalibration: photos\n"
        f"input_shape: [1, 3, 512, 512]\ntask: segmentation\ntarget: {target}\ntolerance: 1\n"
        "accept: [no-checkpoint]"
    )
    status, text, seconds, peak = run(tmp_path, "run", "r.yaml")
    print(f"\n150 classes on {target}: {peak:.2f} GB (goal: 2), {seconds:.0f} s")
    assert status == 0 and peak < 2.8, text


def test_pairing_grows_linearly(tmp_path, timed):
    def seconds(count):
        names = [f"{index}/frame.png" for index in range(count)]
        return timed(lambda: pair_up(names, [(name, 0) for name in names], tmp_path))[1]

    few, many = seconds(1000), seconds(10_000)
    print(f"\npairing 10,000 folders: {many:.2f} s, {many / few:.0f} times that for 1,000")
    assert many < 30 * few


def test_explain_on_20_mb(tmp_path, start_up):
    dice, lines = random.Random(0), []
    for step in range(210_000):
        lines.append(
            f"[{step}] INFO train: loss {dice.random():.6f} on device cuda:0, input type float, "
            f"tensor shape (8, {step % 97})"
        )
    (tmp_path / "big.log").write_text("\n".join([*lines, "RuntimeError: To do for CPU"]))
    assert (tmp_path / "big.log").stat().st_size > 18e6
    _, text, seconds, _ = run(tmp_path, "explain", "big.log")
    print(f"\nexplain on 20 MB: {seconds:.1f} s ({seconds / start_up:.1f} start-ups)")
    assert "Line 210001" in text and seconds < start_up
