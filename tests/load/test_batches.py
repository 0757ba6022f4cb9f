"""Which part of a loader's batch is an input, which a label, and what the labels mean."""

import pytest
import torch
from torch import nn
from torch.nn import functional

import portbook
from portbook.core.findings import InputError
from tests.helpers import Net, codes

torch.manual_seed(0)
X, CONDITION, CLASSES = torch.randn(16, 6), torch.randn(16, 2), torch.arange(16) % 4


class WithY(nn.Linear):
    def __init__(self, use):
        super().__init__(6, 4)
        self.use = use

    def forward(self, x, y=None):
        return self.use(super().forward(x), y)


def added(out, y):
    return out if y is None else out + y.sum(1, keepdim=True)


def painted(out, y):
    picture = out[:, None, :, None].expand(-1, 3, 4, 4)
    return picture if y is None else picture + y.view(-1, 1, 1, 1)


@pytest.mark.parametrize("as_dict", [False, True])
@pytest.mark.parametrize(
    ("use", "y", "is_input"),
    [
        (added, CONDITION, True),
        (painted, CLASSES, True),
        (lambda out, y: out if y is None else functional.cross_entropy(out, y), CLASSES, False),
        (lambda out, y: out if y is None else (out, y.mean()), CONDITION, False),
        (lambda out, y: out if y is None else out - functional.one_hot(y, 4), CLASSES, False),
        (lambda out, y: out, CONDITION, False),
    ],
    ids="condition class-condition loss second-output margin unread".split(),
)
def test_an_optional_y_is_an_input_if_it_cannot_be_a_label(use, y, is_input, as_dict):
    job = portbook.port(model := WithY(use), [{"x": X, "y": y} if as_dict else (X, y)])
    assert job.calibration.input_names == (["x", "y"] if is_input else ["x"])
    assert job.outputs["output"].equal(model(X[:1], y[:1] if is_input else None))


@pytest.mark.parametrize("y", [X[:, :4], CLASSES[:, None]], ids=["floats", "classes"])
def test_a_y_that_may_be_either_is_asked_about(y):
    with pytest.raises(InputError, match=r"(?s)input or a label.*forward_args=\{'y': None\}"):
        portbook.port(WithY(added), [(X, y)], task="tensor")
    job = portbook.port(WithY(added), [(X, y)], task="tensor", forward_args={"y": None})
    assert job.calibration.input_names == ["x"]


def test_a_mask_goes_to_a_forward_that_takes_any_keyword():
    class Masked(nn.Linear):
        def forward(self, x, **more):
            return super().forward(x * more.get("mask", 1))

    job = portbook.port(Masked(6, 4), [{"x": X, "mask": X > 0}])
    assert job.calibration.input_names == ["x", "mask"]


@pytest.mark.parametrize(
    ("model", "labels", "keys", "task"),
    [
        (nn.Linear(6, 4), CLASSES, {}, "classification"),
        (nn.Linear(6, 1), CLASSES % 2, {}, "classification"),
        (nn.Linear(6, 4), CLASSES, {"task": "tensor"}, "tensor"),
        (nn.Linear(6, 4), CLASSES, {"metric": lambda *_: 1}, "tensor"),
        (nn.Linear(6, 1), CLASSES + 20, {}, "tensor"),  # Ages.
        (nn.Unflatten(1, (2, 3)), CLASSES, {}, "tensor"),  # An autoencoder.
    ],
)
def test_with_no_task_class_labels_mean_classification(model, labels, keys, task):
    job = portbook.port(model, [(X, labels)], **keys)
    assert job.recipe.task == task and bool(job.evaluation.labels) == (task == "classification")
    assert codes(job.findings(1)) == []


@pytest.mark.parametrize(
    ("use", "task"),
    [
        (lambda out, extra: out if extra is None else out + extra.view(4, 4, 4), "classification"),
        (lambda out, extra: out, "classification"),
        (lambda out, extra: out if extra is None else out * extra[:, None], "tensor"),
        (lambda out, extra: out * extra[:, None], "tensor"),
    ],
    ids=["a mask", "unread", "a speaker", "required"],
)
def test_with_no_task_class_numbers_go_to_an_optional_argument_that_uses_them(use, task):
    class Optional(WithY):
        def forward(self, x, extra=None):
            return super().forward(x, extra)

    job = portbook.port(Optional(use), [(X, CLASSES)])
    assert (job.recipe.task, len(job.calibration[0])) == (task, 2 if task == "tensor" else 1)


def test_batches_are_split_beside_an_output_that_never_changes():
    model = Net(lambda m, x: (m.a(x), m.priors), a=nn.Linear(6, 4))
    model.register_buffer("priors", torch.randn(30, 4))
    job = portbook.port(model, [X], [X[:7] + 1], task="tensor")
    assert (len(job.calibration), job.score.samples) == (16, 7)
