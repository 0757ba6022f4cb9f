"""What several test files need: tiny models, a whole port in one call, and the command line."""

import json
import runpy
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from portbook import Job
from portbook.core.findings import Findings
from portbook.core.folders import replacing_folder
from portbook.core.keys import IN_MEMORY
from portbook.core.recipe import make_recipe
from portbook.core.samples import Samples
from portbook.core.torch_private import call_script
from portbook.load.model import Loaded
from portbook.load.samples import SampleSets
from portbook.quantize.evaluation import Evaluator
from portbook.save.offline import plan_offline, write_files
from portbook.targets import compiled_files

# TorchScript, wherever this torch keeps it.
jit = SimpleNamespace(
    trace=partial(call_script, "trace"),
    load=partial(call_script, "load"),
    script=torch.jit._script.script,
)
ROOT = Path(__file__).parents[1]
IMAGENET = {
    "input_shape": [1, 3, 224, 224],
    "mean": [0.485, 0.456, 0.406],
    "std": [0.229, 0.224, 0.225],
}


class Net(nn.Module):
    """A model from a function of (self, *inputs), and its parts."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)
        self.eval()

    def forward(self, *inputs):
        return self.function(self, *inputs)


def codes(findings, *severities):
    return [
        finding.code
        for finding in findings
        if finding.severity in (severities or ("error", "warning"))
    ]


def smooth_samples(*shape, count=8, seed=0):
    """Seeded samples whose neighbouring values are alike, as in photos."""
    generator = torch.Generator().manual_seed(seed)
    return Samples.of(
        (torch.randn(shape, generator=generator).cumsum(-1) / shape[-1] ** 0.5,)
        for _ in range(count)
    )


def with_statistics(model, samples):
    """Random weights hardly react to their input until BatchNorm has real statistics."""
    for module in model.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.momentum = 1.0
            nn.init.uniform_(module.weight, 0.5, 1.5)
            nn.init.normal_(module.bias, 0, 0.2)
    with torch.no_grad():
        model.train()(*(torch.cat(column) for column in zip(*samples, strict=True)))
    return model.eval()


def recipe_with(**keys):
    return make_recipe({"model": IN_MEMORY} | keys)


def opened(**keys):
    job = Job.from_recipe(keys)
    return job.recipe, job.model, *job.groups


def job_for(model, samples, recipe=None, **keys):
    """A job that calibrates and judges on the same samples, and on this very model."""
    return job_with(recipe or recipe_with(**keys), model, samples, samples)


def job_with(recipe, model, calibration, evaluation, given=None):
    """A job whose step 1 has loaded these."""
    job = Job(recipe, given or {})
    vars(job)["loaded"] = Loaded(model, Findings())
    vars(job)["samples"] = SampleSets(calibration, evaluation, Findings())
    return job


def with_samples(job, calibration, evaluation):
    return job_with(job.recipe, job.loaded.model, calibration, evaluation, job.given)


def write_offline(job, folder):
    """The job's files, whatever its verdict, and not tried. Returns what writing found."""
    with replacing_folder(folder) as new:
        findings = write_files(new, job.parts, job.target)
        plan_offline(new, folder, compiled_files())
    return findings


def evaluate(graph, port, samples, task):
    return Evaluator(graph, samples, task)(port)


def ported(model, samples, folder=None, recipe=None, **keys):
    """A job's results and files, without the seconds that trying those in a new process takes."""
    job = job_for(model, samples, recipe, **keys)
    findings = Findings(job.operators.findings).or_stop()
    done = SimpleNamespace(recipe=job.recipe, graph=job.graph, findings=findings, folder=folder)
    done.result, done.port = job.quantization, job.port
    if folder:
        done.parts = job.parts
        findings += write_offline(job, folder)
    return done


def bundled_model(folder):
    """The bundle's model with its float weights, loaded as a user would."""
    model = runpy.run_path(str(folder / "model.py"))["build"]()
    state = torch.load(folder / "weights.pth", weights_only=False)
    vendors = (".scale", ".quantized_mode", ".input_mean", ".input_std")
    model.load_state_dict({k: v for k, v in state.items() if not k.endswith(vendors)})
    return model


def compile_py(python, folder, mode="cpu", env=None, *options):
    """Isolated and from another folder, so that nothing but the bundle can be imported."""
    command = [python, *([] if env else ["-I"]), folder / "compile.py", "--mode", mode, *options]
    return subprocess.run(
        command, cwd="/", text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=env
    )


def run_predict(folder, *arguments, python=sys.executable):
    """In a process that cannot import portbook, as where the folder is received."""
    script = "import runpy, sys; sys.modules['portbook'] = None; sys.argv.pop(0)"
    script += "; runpy.run_path(sys.argv[0], run_name='__main__')"
    command = [python, "-I", "-c", script, folder / "predict.py", *arguments]
    return subprocess.run(
        list(map(str, command)), cwd=folder.parent, text=True, capture_output=True
    )


def predicted(folder, *arguments, python=sys.executable):
    """predict.py's answer for each file."""
    done = run_predict(folder, *arguments, "--json", python=python)
    assert done.returncode == 0, done.stderr
    return [json.loads(line)["answer"] for line in done.stdout.splitlines()]


def saved_model(folder, **options):
    """The folder's predict.py, imported into this process."""
    return runpy.run_path(str(folder / "predict.py"))["load"](**options)


def as_rows(boxes):
    """predict.py's boxes as rows of x1, y1, x2, y2, score and class."""
    return torch.tensor([[*x["box"], x["score"], x["class"]] for x in boxes]).reshape(-1, 6)


def portbook(*arguments, cwd, stdin=None):
    command = [sys.executable, "-m", "portbook", *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, input=stdin, capture_output=True, timeout=3000)
    done.stdout, done.text = done.stdout.decode(), done.stdout.decode() + done.stderr.decode()
    assert "Traceback" not in done.text, done.text
    return done


def hub_keys(data, name):
    photos = {key: str(data / "imagenet" / key) for key in ("calibration", "evaluation")}
    labels = {"labels": str(data / "imagenet/labels.csv"), "task": "classification"}
    return {"model": f"timm:{name}.a1_in1k"} | photos | labels | IMAGENET


def yolov5n_keys(data):
    folders = {key: str(data / "coco" / key) for key in ("calibration", "evaluation", "labels")}
    return {"model": "yolov5", "checkpoint": str(data / "yolov5/yolov5n.pt")} | folders


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def zoo_job(data, name, **keys):
    """One of the trained edge models, whose recipes lie beside the data."""
    recipe = data.parent / "zoo" / name / "recipe.yaml"
    if not recipe.exists():
        pytest.skip("needs the folder zoo beside PORTBOOK_DATA")
    return Job.from_recipe(recipe, **keys)
