"""A saved file answers as the model does, or it refuses the input."""

import json
import linecache
import random
import re
import sys
from itertools import product

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils import rnn

import portbook
from portbook import trace
from portbook.core.findings import ModelFault
from portbook.core.running.programs import run_program
from portbook.core.tensors import relative_error, run_model
from portbook.save.onnx.export import Session
from tests.helpers import Net, codes, jit

pytestmark = pytest.mark.usefixtures("every_layer_gains")


def onnx_file(path):
    session = Session(path)
    return lambda *inputs: session(inputs)


def saved_files(folder):
    loaders = {
        "model.torchscript.pt": jit.load,
        "model.pt2": lambda path: torch.export.load(path).module(),
        "model.onnx": onnx_file,
    }
    return {name: load(folder / name) for name, load in loaders.items() if (folder / name).exists()}


def answer(file, inputs):
    """The outputs, or the message with which the file refuses."""
    try:
        return run_model(file, inputs)
    except Exception as error:  # Each runtime has types of its own.
        return str(error)


def port(forward, shapes, target="cuda", **keys):
    torch.manual_seed(0)
    model = Net(forward, a=nn.Linear(4, 4))
    samples = [(torch.randn(shape),) for shape in shapes * (12 // len(shapes))]
    return model, portbook.port(model, samples, target=target, task="tensor", **keys)


def lengths(*sizes):
    return [(1, size, 4) for size in sizes]


def first_input(folder):
    return json.loads((folder / "manifest.json").read_text())["inputs"][0]


def source_of(finding):
    return linecache.getline(finding.file, finding.line)


def looped(x, k):
    for step in range(min(k, x.shape[1])):
        x = x + x[:, step : step + 1].sin()
    return x


STEPS = {
    "pad": lambda x, k: functional.pad(x, (0, 0, 0, -x.shape[1] % k)),
    "pad by int": lambda x, k: functional.pad(x, (0, 0, 0, -int(x.shape[1]) % k)),
    "pad and crop": lambda x, k: functional.pad(x, (0, 0, -x.shape[1] % k, 0))[:, : x.shape[1]],
    "slice": lambda x, k: x[:, : 3 * k],
    "slice by min": lambda x, k: x[:, : min(x.shape[1], 3 * k)],
    "halve": lambda x, k: x[:, x.shape[1] // 2 :],
    "loop": looped,
    "loop over all": lambda x, k: looped(x, 99),
    "above": lambda x, k: x * 2 if x.shape[1] > 4 * k else x,
    "several": lambda x, k: x.flip(1) + 1 if x.shape[1] > 1 else x,
    "remainder": lambda x, k: x * 2 if x.shape[1] % k else x,
    "one size": lambda x, k: -x if x.shape[1] == 5 * k else x,
    "batch": lambda x, k: x * 2 if x.shape[0] > 2 else x,
    "scale": lambda x, k: x / max(k, x.shape[1]),
}


def drawn(seed):
    draw = random.Random(seed)
    names = [list(STEPS)[seed % len(STEPS)], *draw.sample(list(STEPS), draw.randint(0, 1))]
    steps = [(STEPS[name], draw.randint(2, 6)) for name in names]

    def forward(m, x):
        for step, k in steps:
            x = step(m.a(x), k)
        return x.cumsum(1)

    first, gap = draw.randint(2, 20), draw.choice([0, 1, 2, 4, 6])
    target = draw.choice(["cuda", "cuda", "cpu"])
    # With its layer in float, the file for a CPU is exact too.
    keys = {"layer_bits": {"a": 32}} if target == "cpu" else {}
    return port(forward, lengths(first, first + gap, first + 2 * gap), target, **keys)


def check_every_size(seed, folder):
    """Returns whether the model was saved."""
    model, job = drawn(seed)
    try:
        job.save(folder)
    except ModelFault as fault:
        assert all(error.file == __file__ for error in fault.findings.errors), fault
        return False
    spec, limit = first_input(folder), 1e-3
    files = saved_files(folder)
    for batch, size in [(1, size) for size in range(1, 41)] + [(2, 9), (3, spec["shape"][1])]:
        x = (torch.randn(batch, size, 4),)
        expected = run_model(model, x)
        is_stated = all(
            least <= n <= (most or n) and (n - least) % spec.get("size_steps", {}).get(axis, 1) == 0
            for (axis, (least, most)), n in zip(
                spec["size_ranges"].items(), x[0].shape, strict=True
            )
        )
        for name, file in files.items():
            actual = answer(file, x)
            if isinstance(actual, str):
                assert not is_stated or name == "model.pt2", (name, batch, size, actual)
            else:
                assert relative_error(expected, actual) < limit, (name, batch, size)
    return True


@pytest.mark.parametrize(
    "seed", [*range(7), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(7, 42))]
)
def test_no_wrong_answer_at_any_size_from_1_to_40(tmp_path, no_reload, seed):
    check_every_size(seed, tmp_path)


def long_texts_differ(m, x):
    return m.a(x) * 2 if 1 < x.shape[1] <= 32 else m.a(x)  # Marked.


@pytest.mark.parametrize("target", ["cuda", "cpu"])
def test_every_form_refuses_by_the_axis_and_the_folder_states_the_range(tmp_path, target):
    model, job = port(long_texts_differ, lengths(5, 9, 12), target)
    findings = job.save(tmp_path).findings()
    (note,) = [found for found in findings if found.code == "frozen-shape"]
    assert "# Marked" in source_of(note) and "takes only 2 to 32" in note.message
    assert findings.verdict == "pass"
    assert first_input(tmp_path)["size_ranges"] == {"0": [1, None], "1": [2, 32], "2": [4, 4]}
    readme = (tmp_path / "README.md").read_text()
    assert "2 to 32" in readme and "1 or more" in readme
    files = saved_files(tmp_path)
    assert len(files) == (3 if target == "cuda" else 1)
    for name, file in files.items():
        for size in (2, 32):
            x = (torch.randn(3, size, 4).clamp(-2, 2),)
            assert relative_error(run_model(model, x), answer(file, x)) < 0.05, name
        assert "axis 1 of input_0 must be 2 to 32" in answer(file, (torch.randn(1, 1, 4),)), name
        assert re.search(r"axis 1 of|size\(\)\[1\]", answer(file, (torch.randn(1, 33, 4),))), name


@pytest.mark.parametrize("target", ["cuda", "cpu"])
@pytest.mark.parametrize(
    ("forward", "sizes"),
    [
        (long_texts_differ, (5, 9, 40)),
        (lambda m, x: -m.a(x) if x.shape[1] == 7 else m.a(x), (5, 6, 9)),  # Marked.
    ],
    ids=["a limit", "a gap"],
)
def test_samples_on_both_sides_are_an_error_on_that_line(tmp_path, forward, sizes, target):
    with pytest.raises(ModelFault) as fault:
        port(forward, lengths(*sizes), target)[1].save(tmp_path)
    (error,) = fault.value.findings.errors
    assert error.code == "frozen-shape" and "# Marked" in source_of(error)


def padded_to_four(m, x):
    height, width = x.shape[1:3]
    padded = functional.pad(x, (0, 0, -width % 4, 0, -height % 4, 0))
    return m.a(padded)[:, ::2, ::2].repeat(1, 2, 2, 1)[:, :height, :width]


def best_hundred(m, x):
    scores = m.a(x).sum(3).flatten(1)
    return scores.topk(min(100, scores.shape[1]), 1).values


def wide_or_tall(m, x):
    return m.a(x) * (2 if x.shape[1] * x.shape[2] > 600 else 1)


@pytest.mark.parametrize("target", ["cuda", "cpu"])
@pytest.mark.parametrize("forward", [padded_to_four, best_hundred, wide_or_tall])
def test_two_axes_that_limit_one_another(tmp_path, no_reload, forward, target):
    keys = {"layer_bits": {"a": 32}} if target == "cpu" else {}
    model, job = port(forward, [(1, 12, 16, 4), (1, 20, 12, 4), (1, 16, 20, 4)], target, **keys)
    job.save(tmp_path)
    for name, file in saved_files(tmp_path).items():
        answered = 0
        for height, width in product([1, 4, 6, 9, 12, 20, 28, 33, 64], repeat=2):
            x = (torch.randn(1, height, width, 4),)
            if not isinstance(actual := answer(file, x), str):
                assert relative_error(run_model(model, x), actual) < 1e-3, (name, height, width)
                answered += 1
        assert answered > 4, name


def test_with_one_shape_a_loop_is_fixed_and_a_free_trace_stays_free(tmp_path, no_reload):
    longer = (torch.randn(2, 9, 4),)
    port(lambda m, x: sum(m.a(row) for row in x.unbind(1)), lengths(5))[1].save(tmp_path)
    assert all(isinstance(answer(file, longer), str) for file in saved_files(tmp_path).values())
    model, job = port(lambda m, x: m.a(x).sum(1), lengths(5))
    job.save(tmp_path)
    script = saved_files(tmp_path)["model.torchscript.pt"]
    assert relative_error(run_model(model, longer), answer(script, longer)) < 1e-5
    spec = first_input(tmp_path)
    assert spec["size_ranges"]["1"] == [5, 5]
    assert spec["wider_ranges"] == {"model.torchscript.pt": {"1": [1, None, 1]}}


@pytest.mark.parametrize("target", ["cuda", "cpu"])
def test_an_empty_axis_and_one_far_size_are_refused(tmp_path, no_reload, target):
    def forward(m, x):
        return m.a(x).sum(1) + (1 if x.shape[1] in (0, 300) else 0)

    port(forward, lengths(5, 6, 9), target, min_sqnr_db=9)[1].save(tmp_path)
    assert first_input(tmp_path)["size_ranges"]["1"] == [1, 299]
    for file, size in product(saved_files(tmp_path).values(), [0, 300]):
        assert isinstance(answer(file, (torch.randn(1, size, 4),)), str)


def test_an_mlu_takes_one_size(tmp_path, no_reload):
    port(lambda m, x: m.a(x), lengths(5), "mlu220", batch_size=4)[1].save(tmp_path)
    assert first_input(tmp_path)["size_ranges"] == {"0": [4, 4], "1": [5, 5], "2": [4, 4]}


def test_the_models_own_limit_is_found(tmp_path, no_reload):
    def forward(m, x):
        return x + m.positions(torch.arange(x.shape[1], device=x.device))

    model = Net(forward, positions=nn.Embedding(77, 4))
    samples = [torch.randn(shape) for shape in lengths(*range(5, 13))]
    portbook.port(model, samples, target="cuda").save(tmp_path)
    assert first_input(tmp_path)["size_ranges"]["1"] == [1, 77]


def attention(m, x):
    batch, length, width = x.shape
    q = m.a(x).view(batch, length, 2, 2).transpose(1, 2)
    heads = functional.scaled_dot_product_attention(q, q, q).transpose(1, 2)
    total = x.clone()
    total.view(batch, -1)[:, 0].add_(1)  # This view must stay one.
    return heads.contiguous().view(batch, length, width) + total


def test_a_view_after_attention_works_under_another_kernel(tmp_path):
    model, job = port(attention, lengths(5))
    x = (torch.randn(1, 5, 4),)
    torch.export.save(torch.export.export(model, x), tmp_path / "own.pt2")
    trace.repair_archive(tmp_path / "own.pt2", tmp_path / "repaired.pt2", "cpu")
    job.save(tmp_path / "o")
    repaired = torch.export.load(tmp_path / "repaired.pt2").module()
    assert repaired.code.count("aten.view.") == 1
    with sdpa_kernel(SDPBackend.MATH):
        assert "view" in answer(torch.export.load(tmp_path / "own.pt2").module(), x)
        for file in (repaired, *saved_files(tmp_path / "o").values()):
            assert relative_error(run_model(model, x), answer(file, x)) < 1e-5


@pytest.mark.parametrize("enabled", [True, False])
def test_check_and_repair_see_autocast(tmp_path, enabled):
    def forward(m, x):
        with torch.autocast(x.device.type, torch.bfloat16, enabled):
            return m.a(x)

    program = torch.export.export(Net(forward, a=nn.Linear(4, 4)), (torch.randn(3, 4),))
    torch.export.save(program, tmp_path / "a.pt2")
    assert codes(trace.check_archive(tmp_path / "a.pt2")) == ["baked-device"] * enabled
    trace.repair_archive(tmp_path / "a.pt2", tmp_path / "b.pt2")
    assert b'"cpu"' not in (tmp_path / "b.pt2").read_bytes()


@pytest.mark.parametrize("target", ["cuda", "cpu", "mlu220"])
def test_the_stock_encoder_with_a_padding_mask(tmp_path, no_reload, target):
    torch.manual_seed(0)
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1)
    model = Net(lambda m, x, padding: m.encoder(x, src_key_padding_mask=padding), encoder=encoder)
    samples = [(torch.randn(1, 6, 8), torch.arange(6)[None] >= 6 - n % 3) for n in range(16)]
    job = portbook.port(model, samples, target=target).save(tmp_path)
    x, padding = samples[2]
    kept = run_model(model, (x, padding))[0][~padding]
    assert relative_error([kept], [job.quantized(x, padding)[~padding]]) < 0.05
    assert encoder.use_nested_tensor and "nested tensors" in repr(job.findings(1))


@pytest.mark.parametrize("target", ["cuda", "cpu"])
def test_a_sample_may_hold_an_empty_cache(tmp_path, no_reload, target):
    def forward(m, x, past):
        keys = torch.cat([past, m.a(x)], 1)
        return (x @ keys.mT).softmax(2) @ keys, keys

    torch.manual_seed(0)
    model = Net(forward, a=nn.Linear(4, 4))
    sizes = [(n, 0) if n % 2 else (1, n) for n in range(3, 19)]
    samples = [(torch.randn(1, new, 4), torch.randn(1, past, 4)) for new, past in sizes]
    job = portbook.port(model, samples, target=target).save(tmp_path)
    assert "one-shape" not in codes(job.findings())
    for name, file in saved_files(tmp_path).items():
        for new, past in [(30, 0), (1, 30), (4, 7)]:
            x = torch.randn(1, new, 4).clamp(-2, 2), torch.randn(1, past, 4).clamp(-2, 2)
            assert relative_error(run_model(model, x), answer(file, x)) < 0.2, (name, new, past)


class Ramp(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.register_buffer("ramp", torch.zeros(1, 1), persistent=False)

    def forward(self, x):
        self.ramp = torch.arange(x.shape[1], device=x.device)[:, None] / 9
        return super().forward(x + self.ramp)


@pytest.mark.parametrize("target", ["cuda", "cpu", "mlu220"])
def test_a_buffer_that_is_set_anew_from_the_length_is_no_state(tmp_path, no_reload, target):
    sizes = (5,) * 16 if target == "mlu220" else range(5, 21)
    model, samples = Ramp(), [torch.randn(shape) for shape in lengths(*sizes)]
    job = portbook.port(model, samples, target=target).save(tmp_path)
    assert codes(job.findings()) == []
    x = (torch.randn(2, 13, 4).clamp(-2, 2),)
    for name, file in saved_files(tmp_path).items():
        assert relative_error(run_model(model, x), answer(file, x)) < 0.05, name


def packed(m, x, lengths):
    steps = rnn.pack_padded_sequence(x, lengths.cpu(), True, enforce_sorted=False)  # Marked.
    return rnn.pad_packed_sequence(m.lstm(steps)[0], batch_first=True)[0]


def test_a_packed_lstm_keeps_torchscript_and_names_its_line(tmp_path, no_reload):
    model = Net(packed, lstm=nn.LSTM(4, 3, batch_first=True))
    samples = [(torch.randn(1, n, 4), torch.tensor([n - n % 3])) for n in range(6, 14)]
    findings = portbook.port(model, samples, target="cuda").save(tmp_path).findings()
    (warning,) = [found for found in findings if found.severity != "note"]
    assert warning.code == "onnx-failed" and "# Marked" in source_of(warning)
    (script,) = saved_files(tmp_path).values()
    for x in [
        (torch.randn(3, 30, 4), torch.tensor([4, 30, 17])),
        (torch.randn(1, 2, 4), torch.tensor([2])),
    ]:
        assert relative_error(run_model(model, x), answer(script, x)) < 1e-5


@pytest.mark.full
@pytest.mark.newest
def test_the_cpp_class_takes_a_permuted_photo_and_refuses_a_wrong_size(tmp_path, no_reload):
    model = Net(lambda m, x: m.conv(x) * (2 if x.shape[2] <= 32 else 1), conv=nn.Conv2d(3, 2, 3))
    samples = [torch.randn(1, 3, height, 10) for height in range(8, 16)]
    portbook.port(model, samples, target="cuda").save(tmp_path)
    for step in (
        ["-S", tmp_path / "cpp", "-B", tmp_path / "build"],
        ["--build", tmp_path / "build"],
    ):
        assert (done := run_program(["cmake", *step])).returncode == 0, done.stdout
    done = run_program([sys.executable, tmp_path / "cpp/compile_pt2.py", "cpu"])
    assert done.returncode == 0, done.stdout
    # A script that only raises would hide what the package does, so this one takes any input.
    jit.trace(model, (samples[0],)).save(str(tmp_path / "model.torchscript.pt"))

    def run(x):
        torch.save(
            (((x,), (run_model(model, (x.float(),))[0].contiguous(),)),), tmp_path / "samples.pt"
        )
        return run_program([tmp_path / "build/run_model", "cpu"]).stdout

    permuted = torch.randn(2, 20, 10, 3).permute(0, 3, 1, 2)
    assert "model.pt2, compiled" in (printed := run(permuted)) and "PASS" in printed
    assert "axis 2 of input_0 must be at most 32, not 33" in run(torch.randn(1, 3, 33, 10))
    assert "axis 3 of input_0 must be at least 10, not 9" in run(torch.randn(1, 3, 8, 9))
    assert "input_0 must be Float, not Byte" in run(torch.ones(1, 3, 8, 10).byte())


RESIZINGS = {
    "like another": lambda x: functional.interpolate(x[:, :, ::4, ::4], size=x.shape[2:]),
    "nearest by 0.7": lambda x: functional.interpolate(x, scale_factor=0.7),
    "bilinear by 0.7": lambda x: functional.interpolate(x, scale_factor=0.7, mode="bilinear"),
    "nearest by 2": lambda x: functional.interpolate(x, scale_factor=2),
}


@pytest.mark.parametrize("target", ["cuda", "cpu"])
@pytest.mark.parametrize("name", RESIZINGS)
def test_onnx_resizes_as_pytorch_does_at_every_height(tmp_path, no_reload, name, target):
    model = Net(lambda m, x: RESIZINGS[name](m.a(x)), a=nn.Conv2d(1, 1, 1))
    keys = {"layer_bits": {"a": 32}} if target == "cpu" else {}
    samples = [torch.randn(1, 1, height, 12) for height in range(9, 21)]
    portbook.port(model, samples, target=target, **keys).save(tmp_path)
    file = onnx_file(tmp_path / "model.onnx")
    for height in range(9, 420):
        x = (torch.randn(1, 1, height, 12),)
        assert relative_error(run_model(model, x), file(*x)) < 1e-3, height


@pytest.mark.parametrize("target", ["cuda", "cpu"])
@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM])
def test_a_recurrent_layer_takes_other_lengths_with_no_alarm(tmp_path, no_reload, kind, target):
    torch.manual_seed(0)
    model = Net(lambda m, x: m.a(m.rnn(x)[0]), rnn=kind(4, 4, batch_first=True), a=nn.Linear(4, 4))
    samples = [torch.randn(shape) for shape in lengths(6, 10, 10) * 8]
    assert codes(portbook.port(model, samples, target=target).save(tmp_path).findings()) == []
    x = (torch.randn(1, 37, 4),)
    assert relative_error(run_model(model, x), onnx_file(tmp_path / "model.onnx")(*x)) < 0.05


def test_a_line_that_compares_two_sizes(tmp_path, no_reload):
    model = Net(lambda m, x, z: x.sum(1) * z.sum(1) + (1 if x.shape[1] == z.shape[1] else 0))
    samples = [(torch.randn(1, a, 4), torch.randn(1, b, 4)) for a, b in [(4, 17), (6, 21)] * 4]
    portbook.port(model, samples, target="cuda").save(tmp_path)
    for file, size in product(saved_files(tmp_path).values(), range(1, 30)):
        assert isinstance(answer(file, torch.randn(2, 1, size, 4).unbind()), str)
