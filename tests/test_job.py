"""`portbook.port`, and the Job behind it."""

import json
import subprocess
import sys

import pytest
import torch
from IPython.core.formatters import DisplayFormatter
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import portbook
from portbook import Job
from portbook.core.findings import InputError
from portbook.core.tensors import sqnr
from portbook.job import KEYS_OF
from tests.helpers import Net, codes
from tests.projects import simulated_bundle

ROWS = torch.randn(42, 6, generator=torch.Generator().manual_seed(0)).clamp(-1, 1)


def small():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3))


def manifest_in(folder):
    return json.loads((folder / "manifest.json").read_text())


def test_a_model_in_memory_is_ported_in_one_call_and_left_as_it_was(tmp_path):
    model = small()
    before = {name: x.clone() for name, x in model.state_dict().items()}
    job = portbook.port(model, DataLoader(ROWS, batch_size=16, shuffle=True)).save(tmp_path / "o")
    assert model.training and all(map(torch.equal, before.values(), model.state_dict().values()))
    assert str(job).startswith("Verdict: pass\nSequential (from memory) for Cambricon MLU220")
    assert "Verdict: pass" in job._repr_html_() and "reloaded" in codes(job.findings(5), "note")
    manifest = manifest_in(tmp_path / "o")
    assert (manifest["verdict"], manifest["steps"]) == ("pass", [1, 2, 3, 4, 5])
    assert manifest["metrics"]["quantized"] == job.score.ported
    assert manifest["inputs"][0]["shape"] == [1, 6] and len(job.evaluation) == 10
    assert torch.allclose(simulated_bundle(tmp_path / "o")(ROWS), job.quantized(ROWS), atol=1e-5)
    assert 30 < sqnr(model.eval()(ROWS).detach(), job.quantized(ROWS)) < 60


def test_labels_come_with_the_batches():
    model = small().eval()
    labels = model(ROWS).argmax(1)
    labels[:21] = (labels[:21] + 1) % 3
    loader = DataLoader(TensorDataset(ROWS, labels), batch_size=16)
    score = portbook.port(model, loader, loader, task="classification").score
    assert score.labelled and (score.original, score.samples) == (0.5, 42)
    assert "batch-labels" in codes(portbook.port(model, loader).findings(1), "note")
    one_hot = DataLoader(TensorDataset(ROWS, torch.eye(3)[labels]), batch_size=16)
    job = portbook.port(model, one_hot, task="classification")
    assert codes(job.findings(1)) == ["batch-labels"] and not job.evaluation.labels


class Named(nn.Linear):
    def forward(self, x, unused=None, shift=None):
        return {"sum": super().forward(x) + shift, "parts": [shift * 2]}


def test_dicts_go_in_by_name_and_come_out_as_the_model_returns_them():
    model = Named(6, 1)
    batches = ({"shift": rows[:, :1], "x": rows} for rows in ROWS.split(8))
    outputs = portbook.port(model, batches).quantized(ROWS, ROWS[:, :1])
    assert torch.equal(outputs["parts"][0], ROWS[:, :1] * 2) and outputs["sum"].shape == (42, 1)
    assert not model._forward_pre_hooks


def test_the_port_takes_an_argument_that_holds_several_tensors():
    model = Net(lambda m, x, more: m.a(x * more["gain"] + more["shift"]), a=nn.Linear(6, 2))
    job = portbook.port(model, [(ROWS, {"gain": ROWS, "shift": ROWS})])
    outputs = job.quantized(ROWS, {"shift": ROWS * 0, "gain": ROWS})
    assert torch.equal(outputs, job.quantized((ROWS, ROWS, ROWS * 0))[0])


def test_batches_stay_whole_where_their_items_affect_one_another():
    model = Net(lambda m, x: m.a(x - x.mean(0)), a=nn.Linear(6, 2))
    assert portbook.port(model, ROWS[:6]).calibration[0][0].shape == (6, 6)


@pytest.mark.parametrize(
    ("model", "samples", "keys", "words"),
    [
        (small(), [], {}, "no samples"),
        (small(), 5, {}, "holds no samples"),
        (small(), [("a",)], {}, "is a str"),
        (small(), "missing", {}, "does not exist"),
        (small(), ROWS, {"traget": "cpu"}, "Did you mean 'target'"),
        (small(), ROWS, {"model_args": [1]}, "Leave it out"),
        (small().state_dict(), ROWS, {}, "not an nn.Module"),
    ],
)
def test_bad_arguments_get_their_cause(model, samples, keys, words):
    with pytest.raises(InputError, match=words):
        portbook.port(model, samples, **keys)


def test_each_result_is_computed_once_and_shared_where_a_key_does_not_affect_it(monkeypatch):
    calls, capture = [], portbook.job.capture
    monkeypatch.setattr(
        portbook.job, "capture", lambda *a, **k: calls.append(1) or capture(*a, **k)
    )
    job = portbook.port(small(), iter(ROWS.split(7)))
    job.findings()
    wide = job.replace(layer_bits={"0": 16, "3": 16})
    assert wide.score.ported > job.score.ported + 30 and len(calls) == 1
    assert job.replace(core_number=4).score is job.score
    assert job.replace(target="cpu").graph is not job.graph
    assert len(job.replace(task="classification").evaluation) == 10  # The iterator is spent.


def test_a_key_with_no_effect_is_named(project):
    findings = Job.from_recipe(project.recipe, target="cpu", mean=0.5, int16_share=0.2).findings()
    assert [found.message for found in findings if found.code == "unused-key"] == [
        "mean has no effect on samples that are tensors already.",
        "int16_share has no effect on cpu.",
    ]


def test_a_trace_that_fails_its_rehearsal_is_a_finding(monkeypatch):
    monkeypatch.setattr("portbook.trace.script.follow_input", lambda graph: None)
    model = Net(lambda m, x: m.a(x) + torch.ones(2, device=x.device), a=nn.Linear(6, 2))
    assert codes(portbook.port(model, ROWS, target="cuda").findings(4), "error") == [
        "trace-unmovable"
    ]


def test_the_package_imports_without_torch():
    script = "import sys, portbook.cli; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


class WithLoss(nn.Linear):
    def forward(self, x, labels=None, features=False):
        scores = super().forward(x)
        return scores if labels is None else nn.functional.cross_entropy(scores, labels)


@pytest.mark.parametrize("form", [tuple, lambda pair: {"x": pair[0], "labels": pair[1]}])
def test_optional_labels_are_labels_and_no_input(form):
    model = WithLoss(6, 3)
    job = portbook.port(model, [form((ROWS, model(ROWS).argmax(1)))], task="classification")
    assert job.calibration.input_names == ["x"] and job.score.original == 1
    assert torch.equal(job.quantized(x=ROWS.numpy()), job.quantized(ROWS.double()))


def test_the_one_input_of_a_dict_needs_no_name_and_inference_mode_changes_nothing():
    with torch.inference_mode():
        batches = [{"image": ROWS.clone(), "label": torch.zeros(42, dtype=torch.long)}]
        assert codes(portbook.port(small(), batches, task="tensor").findings()) == []


def test_a_class_from_any_module_can_be_traced():
    odd = type("Net", (nn.Linear,), {"__module__": "<run_path>.3d-net"})
    assert codes(portbook.port(nn.Sequential(odd(6, 2)), ROWS).findings(4)) == []


def test_a_saved_job_names_its_folder_and_a_command_that_can_be_pasted(tmp_path, no_reload):
    job = portbook.port(small(), ROWS).save(folder := tmp_path / "my port; $(x)'s")
    assert f"Saved in {folder}.\nNext: With the SDK's Python: cd " in str(job)
    command = str(job).partition("Python: ")[2].partition("python compile.py")[0]
    assert subprocess.check_output(f"{command} pwd", shell=True, text=True) == f"{folder}\n"


def test_repr_computes_nothing_and_a_notebook_displays_the_verdict(tmp_path):
    job = portbook.port(small(), tmp_path)
    assert repr(job) == "<Job: The model (from memory) for Cambricon MLU220>"
    assert not any(map(job.has, KEYS_OF))
    shown = DisplayFormatter().format(portbook.port(small(), ROWS))[0]
    assert "Verdict: pass" in shown["text/plain"] and "Verdict: pass" in shown["text/html"]


def test_a_result_uses_no_result_that_reads_later_keys(project, monkeypatch, tmp_path):
    """Or `replace` would share it after a change of those keys."""
    running, used = [], set()
    results = {name: vars(Job)[name] for name in KEYS_OF}
    for name in KEYS_OF:

        def watched(job, name=name):
            used.update((user, name) for user in running[-1:])
            running.append(name)
            try:
                return results[name].__get__(job)
            finally:
                running.pop()

        monkeypatch.setattr(Job, name, property(watched))
    Job(Job.from_recipe(project.recipe).recipe, cache=tmp_path).findings()
    assert ("preprocessing", "task") in used
    assert [pair for pair in used if KEYS_OF[pair[1]] > KEYS_OF[pair[0]]] == []


def test_a_trace_shares_the_models_weights_until_one_is_written():
    from portbook.core.running.memory import share_weights

    model, copy = (nn.Linear(64, 64).requires_grad_(False) for _ in range(2))
    other = torch.randn(64, 64)
    kept, before = other.clone(), copy.weight.copy_(model.weight).clone()
    share_weights([copy.weight, other], model)
    assert torch._C._is_cow_tensor(copy.weight) and torch.equal(other, kept)
    copy.weight.zero_()
    assert torch.equal(model.weight, before)


def test_known_outputs_are_copies_and_are_limited(monkeypatch):
    from portbook.core.running import known

    monkeypatch.setattr(known, "MOST_KEPT", 3)
    buffer, calls, kept = torch.zeros(2), [], known.Known()

    def model(inputs):
        calls.append(float(inputs[0]))
        return (buffer.fill_(inputs[0]),)

    answers = [float(kept(model, (torch.tensor(x),))[0][0]) for x in (1.0, 2.0, 1.0, 2.0)]
    assert answers == [1, 2, 1, 2] and calls == [1, 2, 2]
