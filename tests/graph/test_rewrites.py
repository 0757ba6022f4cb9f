"""Every rewrite keeps the float output: in the graph, in the written source, and on torch 1.3.1."""

import re
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from portbook import check
from portbook.core.findings import InputError, ModelFault
from portbook.core.samples import Samples
from portbook.core.tensors import relative_error, run_model
from portbook.graph import capture
from portbook.save.onnx.export import Session
from portbook.targets import TARGETS
from tests.helpers import Net, bundled_model, codes, compile_py, ported, smooth_samples

pytestmark = pytest.mark.usefixtures("every_layer_gains")

MLU = TARGETS["mlu220"]


def write_slices(x):
    y = x.clone()
    y[:, :2] = y[:, 2:4] * 2
    y[:, :, ::2] += 1
    y[..., -1] = 0
    y[y > 1] = 1
    y[:, [5, 0]] = x[:, :2]
    z = torch.zeros_like(x)
    z[:, 1:] = x[:, :-1]
    return y + z


def tokens(x):
    return x.flatten(2).transpose(1, 2)


def weights(*shape):
    return nn.Parameter(torch.randn(shape))


def groups():
    """Functions and modules of a (batch, 8, 6, 10) tensor."""
    torch.manual_seed(0)
    encoder = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
    return {
        "activations": [
            *(
                F.silu,
                F.hardswish,
                F.hardsigmoid,
                F.mish,
                F.gelu,
                F.relu6,
                F.selu,
                F.celu,
                F.elu,
                F.logsigmoid,
            ),
            *(
                F.softplus,
                F.softsign,
                F.tanhshrink,
                F.leaky_relu,
                F.hardtanh,
                nn.GELU("tanh"),
                nn.PReLU(8),
                nn.GLU(1),
            ),
            *(
                nn.SiLU(inplace=False),
                nn.Softplus(2),
                nn.LogSoftmax(1),
                nn.Softmax2d(),
                nn.Hardshrink(),
                nn.Dropout(),
            ),
        ],
        "convs": [
            nn.Conv2d(8, 4, 4, padding="same"),
            nn.Conv2d(8, 4, 3, padding="same", dilation=2),
            *(
                nn.Conv2d(8, 4, 3, padding=1, padding_mode=mode)
                for mode in ("reflect", "replicate", "circular")
            ),
            nn.Conv2d(8, 16, (1, 3), groups=8),
            nn.ConvTranspose2d(8, 4, 2, stride=2),
            nn.ConvTranspose2d(8, 4, 3, stride=2, padding=1, output_padding=1),
            nn.ConvTranspose2d(8, 4, (4, 3), stride=(2, 3), padding=(3, 0), groups=2, dilation=2),
            nn.Sequential(
                nn.Flatten(2),
                nn.Conv1d(8, 4, 3, stride=2, padding=1),
                nn.BatchNorm1d(4),
                nn.MaxPool1d(2),
            ),
            nn.Sequential(
                nn.Flatten(2),
                nn.ConvTranspose1d(8, 4, 4, stride=2, padding=1),
                nn.AdaptiveAvgPool1d(7),
            ),
            nn.utils.parametrizations.weight_norm(nn.Conv2d(8, 4, 1)),
        ],
        "norms": [
            *(
                nn.LayerNorm(10),
                nn.LayerNorm([6, 10]),
                nn.GroupNorm(2, 8),
                nn.InstanceNorm2d(8, affine=True),
            ),
            *(
                nn.RMSNorm(10),
                nn.LocalResponseNorm(3),
                F.normalize,
                lambda x: x.std(1) + x.var((1,), unbiased=False),
            ),
            lambda x: x.amax((2, 3)) - x.amin(dim=(2, 3)) + x.sum((2, 3)),
            lambda x: torch.cat([x.max(1, keepdim=True)[0], x.mean(1, keepdim=True)], 1),
        ],
        "attention": [
            Net(lambda m, x: m.encoder(tokens(x)), encoder=encoder),
            lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
            lambda x: torch.einsum("bchw,bdhw->bcd", x, x),
            lambda x: x @ x.transpose(-1, -2),
            Net(
                lambda m, x: m.lstm(x.mean(3))[0],
                lstm=nn.LSTM(6, 4, batch_first=True, bidirectional=True),
            ),
            Net(lambda m, x: m.gru(x.mean(3))[0], gru=nn.GRU(6, 4, batch_first=True)),
        ],
        "shapes": [
            *(
                write_slices,
                nn.ChannelShuffle(2),
                nn.PixelShuffle(2),
                nn.PixelUnshuffle(2),
                nn.ReflectionPad2d(2),
            ),
            *(
                nn.ZeroPad2d((1, -1, 0, 2)),
                nn.Unflatten(1, (2, 4)),
                lambda x: x.flip(1, 3).roll((1, -2), (2, 3)),
            ),
            lambda x: torch.stack(x.chunk(2, 1), 2).flatten(1, 2),
            lambda x: x[:, [3, 0, 1]].repeat(1, 2, 1, 1),
            lambda x: x.movedim(1, -1).unbind(1)[2].swapaxes(1, 2),
            lambda x: x.repeat_interleave(2, dim=1),
            lambda x: x + torch.linspace(0, 1, 10, device=x.device) + torch.arange(6).view(-1, 1),
        ],
        "resizes": [
            *(
                nn.Upsample(scale_factor=2),
                nn.Upsample((9, 7)),
                nn.Upsample(scale_factor=1.5, mode="bilinear"),
            ),
            *(nn.UpsamplingBilinear2d(scale_factor=2), nn.Upsample(scale_factor=2, mode="bicubic")),
            *(nn.Upsample((4, 4), mode="nearest-exact"), nn.Upsample((3, 5), mode="area")),
            *(
                nn.AdaptiveAvgPool2d(4),
                nn.AdaptiveAvgPool2d(1),
                nn.AdaptiveMaxPool2d(1),
                nn.AdaptiveMaxPool2d((2, 5)),
            ),
            lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
            *(
                nn.MaxPool2d(3, 2, ceil_mode=True),
                nn.MaxPool2d(1, 2, ceil_mode=True),
                nn.MaxPool2d(2, dilation=2),
            ),
            *(
                nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
                nn.AvgPool2d(3, 2, 1, ceil_mode=True),
            ),
        ],
        "rarer forms": [
            # As in GPT-2.
            Net(
                lambda m, x: torch.addmm(m.b, x.flatten(1)[:, :5], m.w),
                w=weights(5, 3),
                b=weights(3),
            ),
            Net(lambda m, x: x @ m.v + x.mean(3) @ m.w, v=weights(10), w=weights(6, 6)),
            nn.InstanceNorm2d(8, track_running_stats=True),
            lambda x: x.clamp(-x.flip(3).abs(), x.flip(2).abs()),
            lambda x: torch.div(x * 3, 0.7, rounding_mode="trunc") * 0.01 + x,
            lambda x: torch.var_mean(x, dim=(2, 3))[0] + x.norm(3, dim=(2, 3)),
            lambda x: x[:, :1, :1].squeeze((1, 2)) + x.new_ones(x.size(0), 10),
            lambda x: x.index_select(3, torch.tensor([9, 0, 4])),
        ],
        "arithmetic": [
            lambda x: torch.maximum(x, -x * 2) - torch.minimum(x, x.flip(3)),
            lambda x: torch.where(x > 0, x, 0.1 * x).masked_fill(x >= 0.5, 1.0),
            lambda x: (x > 0).long().sum(1) / 4,  # torch 1.3 would divide integers to integers.
            lambda x: (1 - x).square() + 2 / (x.abs() + 1) + x.clamp(min=0) ** 1.5 + 2**x,
            lambda x: (x > 0).cumsum(2) * x.cumsum(3) * ((x > 0) & ~(x > 1)),
            lambda x: torch.lerp(x, x.exp(), 0.3) + torch.addcmul(x, x, x),
        ],
    }


def model_of(parts):
    """Each result is an output and also feeds a layer, so that none is left to the host."""

    def forward(m, x):
        x = m.first(x)
        results = [getattr(m.parts, str(i), part)(x) for i, part in enumerate(parts)]
        return *results, m.last(torch.stack([y.flatten(1).mean(1) for y in results], 1))

    modules = nn.ModuleDict(
        {str(i): part for i, part in enumerate(parts) if isinstance(part, nn.Module)}
    )
    return Net(forward, first=nn.Conv2d(3, 8, 1), parts=modules, last=nn.Linear(len(parts), 2))


@pytest.fixture(scope="module", params=list(groups()))
def bundle(request, tmp_path_factory):
    model = model_of(groups()[request.param])
    done = ported(
        model,
        smooth_samples(1, 3, 6, 10, count=3),
        tmp_path_factory.mktemp("b") / "offline",
        optimize=False,
    )
    return model, done


def test_the_written_model_matches_on_new_inputs_and_needs_only_known_operators(bundle):
    model, done = bundle
    doubts = [finding.message for finding in done.findings if finding.severity != "note"]
    meant = "max_pool2d, with dilation|multiplier"  # Two of the forms are doubtful.
    assert all(re.search(meant, doubt) for doubt in doubts), doubts
    assert not list(bundled_model(done.folder).buffers(recurse=False))
    sample = smooth_samples(3, 3, 6, 10, seed=5)[0]
    assert (
        relative_error(run_model(model, sample), run_model(bundled_model(done.folder), sample))
        < 1e-4
    )


@pytest.mark.full
def test_it_matches_on_the_old_interpreter(bundle, legacy_python):
    done = compile_py(legacy_python, bundle[1].folder)
    assert done.returncode == 0 and "torch 1.3.1" in done.stdout, done.stdout


def test_a_rewrite_is_listed_with_the_users_line():
    model = Net(lambda m, x: m.b(F.silu(m.a(x))), a=nn.Linear(4, 4), b=nn.Linear(4, 2))
    (note,) = capture(model, smooth_samples(1, 4), target=MLU).findings
    assert (note.code, note.file, note.line) == (
        "rewritten",
        __file__,
        model.function.__code__.co_firstlineno,
    )


def test_operators_with_no_rewrite_get_findings():
    def forward(m, x):
        x = m.a(x).sort(1)[0]
        return m.b(torch.fft.rfft(x).abs())

    graph = capture(
        Net(forward, a=nn.Linear(4, 4), b=nn.Linear(3, 2)), smooth_samples(1, 4), target=MLU
    )
    first = forward.__code__.co_firstlineno
    found = {(f.code, f.line - first) for f in check.check_operators(graph, MLU)[1]}
    assert found == {("unproven-operator", 1), ("unsupported-operator", 2)}


def test_an_arange_over_the_batch_is_folded_by_fixing_the_batch():
    model = Net(lambda m, x: m.a(x + torch.arange(x.size(0))[:, None] * 0), a=nn.Linear(4, 2))
    graph = capture(model, smooth_samples(1, 4), target=MLU)
    assert not graph.any_batch and check.check_operators(graph, MLU)[1] == []


def test_a_model_that_cannot_be_captured_is_blamed_on_its_line():
    model = Net(lambda m, x: m.a(x) if x.sum() > 0 else -m.a(x), a=nn.Linear(4, 2))
    with pytest.raises(ModelFault) as fault:
        capture(model, smooth_samples(1, 4), target=MLU)
    (finding,) = fault.value.findings
    assert (finding.code, finding.line) == (
        "capture-failed",
        model.function.__code__.co_firstlineno,
    )


def with_nms(m, x):
    from torchvision.ops import nms

    rows = m.a(x).flatten(2)[0].t()
    boxes, scores = (
        torch.cat([rows[:, :2], rows[:, :2] + rows[:, 2:4].exp()], 1),
        rows[:, 4].sigmoid(),
    )
    return boxes[nms(boxes, scores, 0.5)], scores[scores > 0.5]


def two_layers(m, x):
    return m.b(m.a(x).relu().mean((2, 3))).softmax(1)


TAILS = {
    "argmax": (
        lambda m, x: (m.a(x).argmax(1), m.a(x).flatten(1).topk(3)[0] + x.mean((1, 2, 3))[:, None]),
        [],
    ),
    "nms": (with_nms, []),
    "named": (two_layers, ["a"]),
}


@pytest.fixture(scope="module", params=list(TAILS))
def with_tail(request, tmp_path_factory):
    torch.manual_seed(0)
    forward, cut = TAILS[request.param]
    model = Net(forward, a=nn.Conv2d(3, 5, 1), b=nn.Linear(5, 2))
    return ported(
        model, smooth_samples(1, 3, 4, 4), tmp_path_factory.mktemp("t") / "offline", cut=cut
    )


def test_a_tail_goes_to_the_host_and_is_checked(with_tail):
    assert "host-tail" in codes(with_tail.findings, "note") and with_tail.graph.layers == ["a"]
    done = compile_py(sys.executable, with_tail.folder)
    assert done.returncode == 0 and "The host's outputs" in done.stdout, done.stdout


@pytest.mark.full
def test_the_host_code_runs_on_the_old_interpreter(with_tail, legacy_python):
    done = compile_py(legacy_python, with_tail.folder)
    assert done.returncode == 0, done.stdout


def test_a_misspelled_cut_suggests_a_module():
    with pytest.raises(InputError, match="nearest: a"):
        capture(
            Net(two_layers, a=nn.Conv2d(3, 5, 1), b=nn.Linear(5, 2)),
            smooth_samples(1, 3, 4, 4),
            target=MLU,
            cut=["aa"],
        )


@pytest.mark.parametrize("target", ["mlu220", "cpu"])
def test_layers_keep_their_names_and_hostile_names_stay_text(tmp_path, target):
    torch.manual_seed(0)
    name = "x'\"]); import os #\n<b>层"

    def forward(m, image, ids):
        x = m.parts[name](m.parts[name](image))  # Used twice: one scale.
        x = F.conv2d(F.conv2d(x, m.one), m.two).mean((2, 3))
        return {"a": [m.parts["class"](x + m.words(ids).sum(1))], "b": x}

    parts = nn.ModuleDict({name: nn.Conv2d(3, 3, 1), "class": nn.Linear(3, 2)})
    weights = {key: nn.Parameter(torch.randn(3, 3, 1, 1)) for key in ("one", "two")}
    model = Net(forward, parts=parts, words=nn.Embedding(9, 3), **weights)
    samples = Samples.of((x, torch.randint(9, (1, 5))) for (x,) in smooth_samples(1, 3, 4, 4))
    done = ported(model, samples, tmp_path / "offline", target=target)
    assert done.graph.layers == [f"parts.{name}", "one", "two", "parts.class"]
    assert done.graph.output_names == ["a.0", "b"]
    if target == "cpu":
        outputs = Session(done.folder / "model.onnx")(samples[1])
    else:
        outputs = run_model(bundled_model(done.folder), samples[1])
    assert relative_error(run_model(model, samples[1]), outputs) < 0.05


def test_a_packed_sequence_is_named_as_the_cause():
    def forward(m, x, lengths):
        return m.rnn(
            nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        )[1][0]

    samples = Samples.of((torch.rand(1, 5, 3), torch.tensor([n])) for n in (2, 4))
    with pytest.raises(ModelFault, match="padded batch"):
        ported(Net(forward, rnn=nn.LSTM(3, 2)), samples)
