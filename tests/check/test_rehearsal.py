import random

import pytest
import torch
from torch import nn
from torch.nn import functional

from portbook import check
from portbook.targets import TARGETS
from portbook.targets.cambricon.torch13.unreached import unreached_layers
from tests.helpers import Net, codes, smooth_samples

SAMPLES = smooth_samples(2, 4)


def discards(m, x):
    offset = torch.ones(4)
    offset.to(x.device)  # discarded-to
    return x + offset


def makes_on_cpu(m, x):
    offset = torch.arange(4)  # fixed-device
    return x + offset.float() * 2


def from_a_list(m, x):
    offset = torch.Tensor([1, 2, 3, 4])  # fixed-device
    return x + offset


def names_cuda(m, x):
    return x + torch.ones(4).cuda()  # hard-coded-device


def reads_item(m, x):
    return x / x.max().item()  # host-read


def counts_calls(m, x):
    m.total = getattr(m, "total", 0) + x  # cached-state
    return m.total


def always_drops(m, x):
    x = x + 1
    return functional.dropout(x, 0.5)  # random-output


def draws_in_python(m, x):
    factor = random.random()  # random-output
    return x * factor


def asks_the_device(m, x):
    if x.device.type == "cpu":
        x = x * 2
    return x + 1  # rehearsal-differs


def findings_for(model):
    return check.rehearse(model, SAMPLES, TARGETS["cuda"]) + check.check_state(model, SAMPLES)


@pytest.mark.parametrize(
    "forward",
    [
        discards,
        makes_on_cpu,
        from_a_list,
        names_cuda,
        counts_calls,
        always_drops,
        draws_in_python,
        asks_the_device,
    ],
)
def test_one_finding_on_the_marked_line(forward):
    (finding,) = [finding for finding in findings_for(Net(forward)) if finding.severity != "note"]
    with open(finding.file) as file:
        assert file.readlines()[finding.line - 1].endswith(f"# {finding.code}\n")


def test_a_read_that_works_on_a_gpu_is_a_note_on_its_line():
    (finding,) = [found for found in findings_for(Net(reads_item)) if found.code != "rehearsed"]
    assert (finding.code, finding.severity) == ("host-read", "note")
    assert finding.line == reads_item.__code__.co_firstlineno + 1


def test_what_a_gpu_accepts_draws_nothing():
    def forward(m, x):
        m.last = x  # Kept for a look, and never read.
        x = (
            x[:, torch.tensor([1, 0, 2, 3])] * torch.tensor(2.0)
            + torch.ones(4).to(x.device)
            + m.plain.to(x)
        )
        x += torch.tensor([1.0], device=x.device) + x.new_tensor([2.0]) + torch.ones(4).type_as(x)
        x.data = x * x.new(4).fill_(2) + x.new([1.0])
        return m.rnn(x)[0]

    findings = findings_for(model := Net(forward, plain=torch.ones(4), rnn=nn.LSTM(4, 2)))
    assert {finding.code for finding in findings} == {
        "rehearsed"
    } and "the CPU's outputs" in findings[-1].message
    assert not hasattr(model, "last")


def test_layers_in_a_plain_list_are_named():
    (finding,) = findings_for(Net(lambda m, x: m.layers[0](x), layers=[nn.Linear(4, 4)]))
    assert finding.code == "plain-attribute" and "ModuleList" in finding.fix


def test_a_batchnorm_without_statistics_is_named_on_its_line():
    class Normed(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(nn.BatchNorm1d(4, track_running_stats=False))

        def forward(self, x):
            return self.body(x)

    (finding,) = check.check_state(Normed().eval(), SAMPLES)
    assert (finding.code, finding.module) == ("batch-statistics", "body.0")
    assert finding.line == Normed.__init__.__code__.co_firstlineno + 2


def test_unreached_layers():
    model = Net(
        lambda m, x: functional.linear(x, m.used.weight), used=nn.Linear(4, 2), aux=nn.Linear(4, 2)
    )
    assert [f.module for f in unreached_layers(model, SAMPLES)] == ["aux"]


@pytest.mark.cuda
def test_a_real_gpu_agrees_with_the_stand_in():
    assert "GPU" in findings_for(Net(lambda m, x: m.a(x), a=nn.Linear(4, 2)))[0].message
    assert codes(findings_for(Net(makes_on_cpu))) == ["fixed-device"]
    with pytest.raises(RuntimeError, match="same device"):
        Net(makes_on_cpu).cuda()(SAMPLES[0][0].cuda())


@pytest.mark.skipif(torch.cuda.is_available(), reason="with a GPU, the line asks for it by name")
def test_a_device_chosen_at_start_up_is_only_a_warning():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    found = check.rehearse(Net(lambda m, x: x + torch.ones(4).to(device)), SAMPLES, TARGETS["cuda"])
    assert [(f.code, f.severity) for f in found] == [("fixed-device", "warning")]
