"""Models that need no wrapper: constant arguments, chosen outputs, and awkward attributes."""

import io
import json
import re
import threading
from collections import UserDict

import numpy as np
import pytest
import torch
import yaml
from torch import nn

import portbook
from portbook import load
from portbook.core.findings import InputError
from portbook.core.tensors import fresh_copy, run_model
from tests.helpers import Net, bundled_model, codes, ported, recipe_with, smooth_samples
from tests.load.detectors import Distributed

ROWS = torch.randn(16, 4, generator=torch.Generator().manual_seed(0))
IMAGES = list(smooth_samples(1, 3, 32, 32, count=4))


@pytest.fixture(autouse=True)
def same_weights():
    torch.manual_seed(0)


def suggested(text, key):
    """The recipe's line in a fix, as keys."""
    return yaml.safe_load(re.search(rf"{key}: [\[{{].*[\]}}]", str(text))[0])


class Flagged(nn.Linear):
    def forward(self, x, targets, shift=0, train=True):
        scores = super().forward(x) + shift
        return (scores - targets).square().mean() if train else scores


@pytest.mark.parametrize("samples", [ROWS, [{"x": ROWS, "shift": ROWS[:, :2], "train": None}]])
def test_the_suggested_forward_args_work(samples):
    model, keys = Flagged(4, 2), {}
    for _ in range(2):
        try:
            portbook.port(model, samples, **keys).outputs  # noqa: B018
        except InputError as error:
            keys = suggested(error, "forward_args")
    assert keys["forward_args"] == {"targets": None, "train": False}
    if samples is ROWS:
        job = portbook.port(model, samples, **keys)
        assert torch.allclose(job.quantized(ROWS[:3]), model(ROWS[:3], None, train=False), atol=0.1)
        assert not model._forward_pre_hooks


def test_an_input_after_a_constant_reaches_its_own_argument():
    model, constants = Flagged(4, 2), "{targets: null, train: false}"
    job = portbook.port(model, [{"x": ROWS, "shift": ROWS[:, :2]}], forward_args=constants)
    assert job.calibration.input_names == ["x", "shift"]
    assert torch.allclose(job.outputs["output"], model(ROWS, None, ROWS[:, :2], False)[:1])


def test_a_training_flag_is_turned_off_and_an_unknown_argument():
    job = portbook.port(model := Flagged(4, 4), [(ROWS, ROWS)])
    assert codes(job.findings(1)) == [] and "training-mode" in codes(job.findings(1), "note")
    assert job.outputs["output"].equal(model(ROWS[:1], ROWS[:1], train=False))
    with pytest.raises(InputError, match="forward_args has trian"):
        portbook.port(Flagged(4, 4), ROWS, forward_args={"trian": False})


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(9, 4), nn.Linear(4, 2)

    def forward(self, image, text):
        return self.head(image + (self.words(text.input_ids) * text["mask"][..., None]).sum(1))


def test_an_argument_that_holds_several_tensors(tmp_path):
    ids, model = torch.arange(48).view(16, 3) % 9, Reader()
    np.savez(tmp_path / "s.npz", **{"text.input_ids": ids, "text.mask": ids > 2}, image=ROWS)
    expected = model.head(ROWS + (model.words(ids) * (ids > 2)[..., None]).sum(1))
    for samples in ([(ROWS, UserDict(input_ids=ids, mask=ids > 2))], tmp_path / "s.npz"):
        job = portbook.port(model, samples, target="cuda")
        assert job.calibration.input_names == ["image", "text.input_ids", "text.mask"]
        assert torch.allclose(job.trace.module(ROWS, ids, ids > 2), expected, atol=1e-6)


def test_named_samples_leave_the_callers_model_alone(tmp_path):
    model = Flagged(4, 2)
    np.savez(tmp_path / "s.npz", x=ROWS, targets=ROWS[:, :2], train=np.zeros(16, bool))
    samples = load.load_samples(recipe_with(calibration=tmp_path / "s.npz"), model).calibration
    assert not model._forward_pre_hooks and model(ROWS, 0, 1).dim() == 0
    assert load.try_model(model, samples)["output"].shape == run_model(model, samples[0])[0].shape
    assert run_model(model, samples[0])[0].shape == (1, 2)


@pytest.mark.parametrize(
    ("returned", "outputs", "expected"),
    [
        (lambda x: (x, {"a": x + 1, "b": [x + 2]}), [0], {"output": 0}),
        (lambda x: (x, {"a": x + 1, "b": [x + 2]}), "1.b.0, 0", {"output_0": 2, "output_1": 0}),
        (lambda x: (x, {"a": x + 1, "b": [x + 2]}), "output_1.a", {"output": 1}),
        (lambda x: {"loss": x, "logits": x + 1}, "logits", {"logits": 1}),
        (lambda x: {"loss": x, "logits": x + 1}, 1, {"logits": 1}),
        (lambda x: x, 0, {"output": 0}),
    ],
)
def test_outputs_by_position_or_name(returned, outputs, expected):
    job = portbook.port(Net(lambda _, x: returned(x)), torch.zeros(1, 1), outputs=outputs)
    assert {name: float(x) for name, x in job.outputs.items()} == expected


def test_an_output_that_does_not_exist_is_named():
    with pytest.raises(InputError, match=r"(?s)'2'.*output_0, output_1.features.0"):
        portbook.port(Distributed(), IMAGES, outputs=[2]).findings(1)


def test_the_suggested_outputs_keep_leftovers_on_the_chip(tmp_path):
    job = portbook.port(Distributed(), IMAGES, task="detection", optimize=False)
    (note,) = [found for found in job.findings(1) if found.code == "spare-outputs"]
    job = job.replace(**suggested(note.fix, "outputs"))
    assert "spare-outputs" not in codes(job.findings(1), "note")
    ported(job.model, job.calibration, tmp_path / "o", job.recipe)
    manifest = json.loads((tmp_path / "o/manifest.json").read_text())
    assert len(manifest["outputs"]) == 1 and len(bundled_model(tmp_path / "o")(*IMAGES[0])) == 4


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * x.sigmoid()


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return x * 2

    @staticmethod
    def setup_context(context, inputs, output):
        pass


def test_python_functions_are_inlined():
    model = Net(lambda m, x: Doubled.apply(m.swish(m.a(x))), a=nn.Linear(4, 3), swish=Swish.apply)
    job = portbook.port(model, ROWS)
    assert not job.findings(2).errors and not job.findings(4).errors
    assert torch.allclose(job.trace.module(ROWS), model(ROWS))
    assert model(ROWS).grad_fn.name() == "DoubledBackward"


class Holder:
    def __init__(self):
        self.lock, self.calls = threading.RLock(), []


def test_a_model_with_a_lock_and_an_open_file(tmp_path):
    def forward(model, x):
        with model.lock, model.holder.lock:
            model.holder.calls.append(1)
            return model.a(x)

    with (tmp_path / "log").open("w") as log:
        model = Net(forward, a=nn.Linear(4, 3), lock=threading.Lock(), holder=Holder(), log=log)
        job = portbook.port(model, ROWS)
        assert not job.findings(2).errors and not job.findings(4).errors
    assert not model.holder.calls


def test_a_holder_with_no_forward_stands_for_its_network():
    (holder := nn.Module()).model = nn.Linear(4, 2)
    assert torch.equal(portbook.port(holder, ROWS).outputs["output"], holder.model(ROWS[:1]))


def test_what_refuses_to_be_copied_is_named():
    class Session(io.StringIO):
        def __deepcopy__(self, memo):
            raise RuntimeError("one to a process")

    model = nn.Sequential(Net(lambda _, x: x, session=Session()))
    with pytest.raises(InputError, match=r"attribute 0\.session cannot be copied"):
        portbook.port(model, ROWS)
    model[0].session = None
    assert fresh_copy(model)[0].session is None
