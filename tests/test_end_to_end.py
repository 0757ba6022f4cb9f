"""Whole ports, which take minutes each: real models, every target, the cases, and the wheel."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import papermill
import pytest
import yaml

from portbook import Job
from portbook.models.drawings import write_samples
from portbook.workbook import NOTEBOOKS
from portbook.workbook.driver import KERNEL, own_kernel
from tests.helpers import ROOT, compile_py, hub_keys, portbook, predicted, yolov5n_keys
from tests.save.test_onnx_and_cpp import ALBEF

pytestmark = pytest.mark.full


def run(folder, keys, *options, status=0):
    (folder / "r.yaml").write_text(yaml.safe_dump(keys))
    done = portbook("run", "r.yaml", "-o", "my {out} 目录", *options, cwd=folder)
    assert done.returncode == status, done.text
    return json.loads(
        (folder / "my {out} 目录/report.json").read_text()
    ), folder / "my {out} 目录/offline"


def with_fewer_photos(keys, folder, every):
    """`make bench` takes all of them."""
    (folder / "photos").mkdir()
    for photo in sorted(Path(keys["evaluation"]).iterdir())[::every]:
        (folder / "photos" / photo.name).symlink_to(photo)
    return keys | {"evaluation": str(folder / "photos")}


class TestResNet:
    def test_plain_min_max_matches_the_vendors_quantizer(self, data, tmp_path, legacy_python):
        keys = with_fewer_photos(hub_keys(data, "resnet18"), tmp_path, every=4)
        keys |= {"optimize": False, "tolerance": 0.1, "half_input": False}
        report, offline = run(tmp_path, keys)
        # Of these 125 photos. Another CPU changes one or two answers.
        assert report["metrics"]["agreement"] == pytest.approx(0.832, abs=0.025)
        assert report["verdict"] == "pass"
        assert compile_py(legacy_python, offline).returncode == 0


class TestYolo:
    def test_yolov5n(self, data, tmp_path, legacy_python):
        keys = with_fewer_photos(yolov5n_keys(data), tmp_path, every=6)
        keys["input_shape"] = [1, 3, 320, 320]
        report, offline = run(tmp_path, keys | {"tolerance": 0.05, "half_input": False})
        assert report["verdict"] == "pass"
        assert report["metrics"]["float"] == pytest.approx(0.394, abs=0.005)  # Of these 22 photos.
        done = compile_py(legacy_python, offline)
        assert not done.returncode, done.stdout
        photo = sorted((data / "coco/evaluation").iterdir())[1]
        ours, legacy = (
            predicted(offline, photo, python=x)[0] for x in (sys.executable, legacy_python)
        )
        assert ours and ours[0]["name"] in {box["name"] for box in legacy}
        report, offline = run(tmp_path, keys, "-p", "std", "1/255", status=1)
        errors = [found for found in report["findings"] if found["severity"] == "error"]
        assert [error["code"] for error in errors] == ["pixel-range"]


class TestTargets:
    @pytest.mark.parametrize("case", ["ocr", "yolov5", "albef"])
    def test_each_case_model_on_the_cpu_target(self, tmp_path, case):
        # In int8, these two layers hide how the faint scores differ between samples.
        keys = ALBEF | {"layer_bits": {"image_attention.query": 32, "image_attention.out": 32}}
        if case == "ocr":
            keys = {
                "model": "portbook.models.dbnet:build",
                "checkpoint": str(NOTEBOOKS / "cases/dbnet.pth"),
            }
            keys |= {"input_shape": [1, 3, 128, 128], "task": "segmentation"} | write_samples(
                "pages", tmp_path
            )
        if case == "yolov5":
            keys = {
                "model": "yolov5",
                "checkpoint": str(NOTEBOOKS / "cases/best.pt"),
                "input_shape": [1, 3, 160, 160],
            }
            keys |= write_samples("scenes", tmp_path)
        job = Job.from_recipe(keys, target="cpu").save(tmp_path / "offline")
        metrics = json.loads((tmp_path / "offline/manifest.json").read_text())["metrics"]
        assert not job.findings().errors
        assert metrics["basis"] == "measured"
        assert metrics["quantized"] == pytest.approx(
            metrics["simulated"], abs=3 if case == "albef" else 0.01
        )

    def test_cuda_with_cpp_and_a_second_run_that_reuses_step_3(self, tmp_path):
        first, offline = run(tmp_path, ALBEF | {"target": "cuda"})
        second, _ = run(
            tmp_path,
            ALBEF | {"target": "cuda", "build_cpp": True},
            "--baseline",
            offline.parent / "report.json",
        )
        new = {f["code"] for f in second["findings"]} - {f["code"] for f in first["findings"]}
        assert new == {"reused", "cpp-ran", "baseline"} and first["metrics"] == second["metrics"]
        assert (offline / "model.onnx").exists()


class TestCases:
    @pytest.mark.parametrize(
        ("name", "parameters"),
        [
            ("ocr_dbnet", {"input_shape": [1, 3, 96, 128]}),
            ("yolov5", {"target": "mlu270"}),
            ("albef", {"build_cpp": False}),
        ],
    )
    def test_with_other_parameters(self, tmp_path, legacy_python, name, parameters):
        with own_kernel():
            options = {
                "kernel_name": KERNEL,
                "execution_timeout": 900,
                "progress_bar": False,
                "cwd": tmp_path,
            }
            papermill.execute_notebook(
                NOTEBOOKS / f"cases/{name}.ipynb", None, parameters | {"out": "o"}, **options
            )
        if name == "albef":
            assert (tmp_path / "o/offline/cpp/main.cpp").exists()
        else:
            assert (done := compile_py(legacy_python, tmp_path / "o/offline")).returncode == 0, (
                done.stdout
            )

    def test_a_misspelled_notebook_parameter_is_refused(self, tmp_path):
        with (
            own_kernel(),
            pytest.raises(papermill.PapermillExecutionError, match="Did you mean 'optimize'"),
        ):
            options = {
                "kernel_name": KERNEL,
                "execution_timeout": 900,
                "progress_bar": False,
                "cwd": tmp_path,
            }
            papermill.execute_notebook(
                NOTEBOOKS / "03_quantize_layers.ipynb", None, {"optimise": False}, **options
            )


def test_the_wheel_works_outside_the_checkout(tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run(
        [*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, ROOT], check=True
    )
    (wheel,) = tmp_path.glob("*.whl")
    assert not [
        name
        for name in zipfile.ZipFile(wheel).namelist()
        if "/runs/" in name or "checkpoints/" in name
    ]
    subprocess.run([*pip, "install", "--no-deps", "--target", tmp_path / "site", wheel], check=True)
    options = {
        "cwd": tmp_path,
        "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        "check": True,
    }
    where = "from portbook.workbook import NOTEBOOKS; print(NOTEBOOKS)"
    assert subprocess.run(
        [sys.executable, "-c", where], capture_output=True, **options
    ).stdout.startswith(bytes(tmp_path))
    for arguments in (["init", "mine"], ["run", "mine/recipes/demo.yaml"]):
        subprocess.run([tmp_path / "site/bin/portbook", *arguments], **options)
    assert (tmp_path / "mine/cases/best.pt").exists() and (
        tmp_path / "runs/demo/offline/model.py"
    ).exists()
