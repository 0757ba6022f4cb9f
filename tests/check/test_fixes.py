"""Every fix that is a recipe key or a line of code, applied. A fix that cannot work is a fault.

A row names a finding, words of its fix, and a model. `fixed` is False for the model that has the
fault, and True once the user has done what those words say.
"""

import re

import pytest
import torch
from torch import nn
from torch.nn import functional

import portbook
from tests.fixes import keys_in
from tests.helpers import ROOT, Net, codes

X = torch.randn(24, 4, generator=torch.Generator().manual_seed(0))
LENGTHS = [(X[None, :length],) for length in (3, 3, 5)]
BATCHES = [(X[:2],), (X[2:4],), (X[:3],)]


def port(forward, samples=X, target="cuda", keys=None, **parts):
    torch.manual_seed(0)
    model = Net(forward, **{"a": nn.Linear(4, 4), "b": nn.Linear(4, 2)} | parts)
    if "held" in parts and isinstance(parts["held"], Buffer):
        del model.held
        model.register_buffer("held", parts["held"].tensor, persistent=False)
    return portbook.port(model, samples, target=target, **{"optimize": False} | (keys or {}))


class Buffer:
    def __init__(self, tensor):
        self.tensor = tensor


def either(wrong, right, samples=X, target="cuda", **keys):
    return lambda fixed: port(right if fixed else wrong, samples, target, keys)


def with_attribute(fixed, forward=lambda m, x: m.a(x) + m.held, target="cuda"):
    return port(forward, target=target, held=Buffer(X[0]) if fixed else X[0])


def with_layers(fixed):
    layers = [nn.Linear(4, 2)]
    return port(lambda m, x: m.layers[0](x), layers=nn.ModuleList(layers) if fixed else layers)


def with_norm(fixed):
    norm = (
        nn.InstanceNorm1d(1, affine=True) if fixed else nn.BatchNorm1d(1, track_running_stats=False)
    )
    return port(lambda m, x: m.norm(m.a(x)[:, None]), norm=norm)


def with_statistics(fixed):
    norm = nn.BatchNorm1d(4, track_running_stats=fixed)
    for _ in range(30):
        norm(X)
    return port(lambda m, x: m.b(m.norm(x)), target="mlu220", norm=norm)


def discards(m, x):
    ones = torch.ones(4)
    ones.to(x.device)
    return x + ones


def caches(m, x):
    m.ramp = m.ramp if hasattr(m, "ramp") else torch.arange(x.size(1)).type_as(x)
    return x * m.ramp[:, None]


def counts(m, x):
    m.total = getattr(m, "total", 0) + x
    return m.total


def assigns_data(m, x):
    y = m.a(x)
    y.data = y.relu()
    return y


def summed(x):
    total = x[:, 0]
    for step in range(1, x.size(1)):
        total = total + x[:, step]
    return total


def builds(m, x):
    return x * torch.arange(x.size(1)).type_as(x)[:, None]


def joins_boxes_and_scores(m, x, width):
    raw = m.a(x).sigmoid()
    joined = torch.cat([raw[:, :2] * width, raw[:, 2:]], 1)
    return nn.functional.linear(joined, m.b.weight / torch.tensor([width, width, 1, 1]).type_as(x))


def squares(m, x, cast):
    y = cast(m.a(x) * 1000)
    return m.b((y * y.square().mean(1, keepdim=True).rsqrt()).type_as(x))


def detector(boxes, scores):
    """From 32x32 pictures to corners and scores."""

    def forward(m, x):
        raw = m.a(x[:, 0, :16, :4])
        return boxes(raw.sigmoid().cumsum(2) / 4), scores(m.b(raw) * 3)

    pictures = torch.randn(8, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    return port(forward, pictures, keys={"task": "detection"})


def in_pixels(shares):
    return shares * 32


def with_background(scores):
    return torch.cat([scores[..., :1] * 0 + 4, scores / 9], 2).softmax(2)


def with_dropout(fixed):
    model = nn.Sequential(nn.Linear(4, 2), nn.Dropout())
    return portbook.port(model.eval() if fixed else model, X, target="cuda")


LINES = [
    ("training-mode", ".eval()", with_dropout),
    (
        "half-overflow",
        "Make these layers' values smaller",
        lambda fixed: port(lambda m, x: m.b(m.a(x) * (1e3 if fixed else 1e6))),
    ),
    ("plain-attribute", "register_buffer('held', ..., persistent=False)", with_attribute),
    ("plain-attribute", "nn.ModuleList", with_layers),
    ("trace-failed", "nn.ModuleList", with_layers),
    ("tensor-constant", "register_buffer", with_attribute),
    (
        "tensor-constant",
        "leave the .data out",
        either(lambda m, x: x + m.a.bias.data, lambda m, x: x + m.a.bias),
    ),
    (
        "fixed-device",
        ".type_as(x)",
        either(lambda m, x: x + torch.ones(4), lambda m, x: x + torch.ones(4).type_as(x)),
    ),
    (
        "hard-coded-device",
        ".type_as(x)",
        either(lambda m, x: x + torch.ones(4).cuda(), lambda m, x: x + torch.ones(4).type_as(x)),
    ),
    ("discarded-to", "Assign it", either(discards, lambda m, x: x + torch.ones(4).type_as(x))),
    (
        "baked-device",
        "torch.zeros(n).type_as(x)",
        either(
            lambda m, x: x + torch.zeros(4, device=m.a.weight.device),
            lambda m, x: x + torch.zeros(4).type_as(x),
        ),
    ),
    (
        "baked-device",
        ".type_as(x)",
        either(
            lambda m, x: x + torch.tensor([1, 2, 3, 4], device=x.device),
            lambda m, x: x + torch.tensor([1, 2, 3, 4]).type_as(x),
        ),
    ),
    (
        "baked-device",
        "slice a buffer",
        lambda fixed: port(
            lambda m, x: x + (m.held[:4] if fixed else torch.arange(4, device=m.held.device)),
            held=Buffer(torch.arange(9)),
        ),
    ),
    (
        "host-read",
        "torch.clamp",
        either(lambda m, x: x.new_tensor(x.numpy().clip(0)), lambda m, x: torch.clamp(x, 0)),
    ),
    (
        "frozen-value",
        "Use tensor operations",
        either(lambda m, x: x / x.max().item(), lambda m, x: x / x.max()),
    ),
    (
        "value-branch",
        "torch.where",
        either(lambda m, x: x if x.sum() > 0 else -x, lambda m, x: torch.where(x.sum() > 0, x, -x)),
    ),
    (
        "capture-failed",
        "mask instead of branching",
        either(
            lambda m, x: m.b(x if x[0, 0] > 0 else -x),
            lambda m, x: m.b(torch.where(x[:, :1] > 0, x, -x)),
            target="cpu",
        ),
    ),
    (
        "data-attribute",
        ".detach()",
        either(lambda m, x: m.a(x).data + x, lambda m, x: m.a(x).detach() + x),
    ),
    (
        "data-attribute",
        ".detach()",
        either(lambda m, x: m.b(m.a(x).data), lambda m, x: m.b(m.a(x).detach())),
    ),
    (
        "capture-failed",
        "tensor operations",
        either(assigns_data, lambda m, x: m.a(x).relu(), target="cpu"),
    ),
    ("data-attribute", "x = y", either(assigns_data, lambda m, x: m.a(x).relu())),
    (
        "random-output",
        "training=self.training",
        either(
            lambda m, x: functional.dropout(x),
            lambda m, x: functional.dropout(x, training=m.training) + 1,
        ),
    ),
    ("cached-state", "Compute a cache anew", either(caches, builds, LENGTHS)),
    (
        "cached-state",
        "Pass the state in as an input",
        lambda fixed: (
            port(lambda m, x, total: total + x, [(X[:1], X[1:2])]) if fixed else port(counts)
        ),
    ),
    ("batch-statistics", "nn.InstanceNorm", with_norm),
    ("batch-statistics", "track_running_stats=True", with_statistics),
    (
        "frozen-loop",
        "tensor operations, such as cumsum",
        either(lambda m, x: summed(x), lambda m, x: x.cumsum(1)[:, -1], LENGTHS),
    ),
    (
        "frozen-shape",
        "without int()",
        either(lambda m, x: x / int(x.size(1)), lambda m, x: x / x.size(1), LENGTHS),
    ),
    (
        "frozen-batch",
        "without int(), len()",
        either(lambda m, x: x.view(len(x), -1), lambda m, x: x.view(x.size(0), -1), BATCHES),
    ),
    (
        "dict-output",
        "Return a tuple",
        either(lambda m, x: {"a": m.a(x), "b": m.b(x)}, lambda m, x: (m.a(x), m.b(x))),
    ),
    (
        "one-shape",
        "pad every input",
        lambda fixed: port(lambda m, x: m.a(x), LENGTHS[:2] if fixed else LENGTHS, "mlu220"),
    ),
    (
        "fixed-batch",
        "take its batch size from the input",
        either(
            lambda m, x: m.a(x.view(2, 4)),
            lambda m, x: m.a(x.view(x.size(0), 4)),
            BATCHES[:2],
            "mlu220",
            batch_size=1,
        ),
    ),
    (
        "shared-scale",
        "Normalise the boxes",
        lambda fixed: port(
            lambda m, x: joins_boxes_and_scores(m, x, 1 if fixed else 640), target="mlu220"
        ),
    ),
    (
        "half-overflow",
        "in .float()",
        lambda fixed: port(
            lambda m, x: squares(m, x, torch.Tensor.float if fixed else torch.clone)
        ),
    ),
    (
        "odd-detections",
        "end with a sigmoid",
        lambda fixed: detector(in_pixels, torch.sigmoid if fixed else torch.clone),
    ),
    (
        "odd-detections",
        "in the input's pixels",
        lambda fixed: detector(in_pixels if fixed else torch.clone, torch.sigmoid),
    ),
    (
        "odd-detections",
        "Leave that column out",
        lambda fixed: detector(in_pixels, lambda x: with_background(x)[..., int(fixed) :]),
    ),
]


PAGE = (ROOT / "docs/findings.md").read_text()
ROWS = re.findall(r"(?m)^\| `([\w-]+)` \| (.*?) \|(.*?)\|", PAGE)
STEPS = {code: list(map(int, re.findall(r"\d", steps))) for code, steps, _ in ROWS}


def findings_at(job, code):
    return [finding for step in STEPS[code] for finding in job.findings(step)]


def found(job, code):
    return [finding for finding in findings_at(job, code) if finding.code == code]


@pytest.mark.full
@pytest.mark.parametrize(("code", "words", "make"), LINES, ids=[row[0] for row in LINES])
def test_a_line_of_code_cures(code, words, make):
    assert any(words in finding.fix for finding in found(make(False), code))
    cured = make(True)
    assert found(cured, code) == []
    others = set(codes(cured.findings(2) + cured.findings(4)))
    assert not others


def loud(m, x):
    """A few huge values, so that int8 rounds all the others to 0."""
    return m.b(torch.exp((2.5 * m.a(x)).clamp(max=9))).tanh()


def on_uneven(**keys):
    """One channel is far larger than the others, and counts for no more."""

    def make(folder):
        x = torch.randn(24, 4, 3, 3, generator=torch.Generator().manual_seed(0))
        x[:, 0] *= 300
        torch.manual_seed(0)
        conv = nn.Conv2d(4, 2, 3)
        conv.weight.data[:, 0] /= 300
        return portbook.port(conv, x, int16_share=0, min_sqnr_db=15, **keys)

    return make


def with_vendors_pixels(folder):
    conv, pixels = nn.Conv2d(3, 2, 1), torch.rand(8, 3, 4, 4).mul(255).round() / 255
    scales = {"scale": [127.0, 127.0], "quantized_mode": [1], "input_mean": [0.0] * 3}
    saved = conv.state_dict() | {key: torch.tensor(value) for key, value in scales.items()}
    torch.save({f"0.{key}": x for key, x in saved.items()}, folder / "weights.pth")
    return portbook.port(nn.Sequential(conv), pixels, vendor_checkpoint=folder / "weights.pth")


def on_mlu(forward, samples=X, **keys):
    return lambda folder: port(forward, samples, "mlu220", keys)


def by_batch(m, x):
    return m.a(x) * (2 if len(x) > 3 else 1)


MODEL = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, num_classes=2):
        super().__init__()
        self.a = nn.Linear(4, num_classes)

    def forward(self, x{arguments}):
        return self.a(x), x + 1

def samples():
    return torch.randn(12, 4, generator=torch.Generator().manual_seed(0))
"""


def from_files(checkpoint=None, arguments="", key="checkpoint", **keys):
    def make(folder):
        (file := folder / "model.py").write_text(MODEL.format(arguments=arguments))
        recipe = {"model": f"{file}:Model", "calibration": f"{file}:samples", "optimize": False}
        if checkpoint:
            torch.save(checkpoint, folder / "weights.pth")
            recipe[key] = str(folder / "weights.pth")
        return portbook.Job.from_recipe(recipe | keys)

    return make


def weights(classes=2, **more):
    return {"a.weight": X[:classes], "a.bias": X[:classes, 0]} | {
        f"a.{key}": torch.tensor(value) for key, value in more.items()
    }


def vendors(scale=40.0):
    return weights(scale=[scale, 50.0], quantized_mode=[1])


def as_vendors(job):
    return {"vendor_checkpoint": job.recipe.checkpoint, "checkpoint": None}


def with_float_weights(job):
    torch.save(weights(), path := f"{job.recipe.vendor_checkpoint}.float")
    return {"checkpoint": path, "vendor_checkpoint": None}


# The last column is None where the words themselves are the keys, as in "batch_size: 1".
KEYS = [
    ("class-count", "model_args: {num_classes: 3}", from_files(weights(3)), None),
    (
        "several-weights",
        "weights_key: ",
        from_files({"g": weights(), "d": weights() | {"a.bias": X[0, :2]}}),
        None,
    ),
    ("spare-outputs", "outputs: ", from_files(task="classification"), None),
    ("vendor-quantized", "set vendor_checkpoint to it", from_files(vendors()), as_vendors),
    (
        "tolerance-missed",
        "Give the float weights as checkpoint",
        from_files(vendors(0.7), key="vendor_checkpoint"),
        with_float_weights,
    ),
    ("batch-differs", "batch_size: 1", on_mlu(by_batch, batch_size=4), None),
    (
        "fixed-batch",
        "batch_size: 2",
        on_mlu(lambda m, x: m.a(x.view(2, 4)), BATCHES[:2], batch_size=1),
        None,
    ),
    ("tolerance-missed", "optimize: true", on_uneven(optimize=False), None),
    (
        "tolerance-missed",
        "Leave extra_traffic out",
        on_uneven(extra_traffic=0),
        lambda job: {"extra_traffic": None},
    ),
    ("firstconv", "firstconv: true", with_vendors_pixels, None),
    (
        "unproven-operator",
        "set cut to a module before it",
        on_mlu(lambda m, x: m.b(m.a(x).atan()), cut=["b"]),
        lambda job: {"cut": ["a"]},
    ),
    ("tolerance-missed", "min_sqnr_db: ", on_mlu(loud, min_sqnr_db=35), None),
    (
        "tolerance-missed",
        "layer_bits: ",
        on_mlu(loud, min_sqnr_db=55, optimize=True, int16_share=0, layer_bits={"a": 16}),
        None,
    ),
    (
        "tolerance-missed",
        "tolerance: ",
        on_mlu(lambda m, x: m.b(x).sin().mul(30).sin(), task="classification", tolerance=0),
        None,
    ),
    (
        "shared-scale",
        "16 bits in layer_bits",
        on_mlu(lambda m, x: joins_boxes_and_scores(m, x, 640)),
        lambda job: {"layer_bits": {"b": 16}},
    ),
    (
        "half-overflow",
        "half_input: false",
        on_mlu(lambda m, x: squares(m, x, torch.clone), half_input=True),
        None,
    ),
    (
        "not-finite",
        "half_input: false",
        on_mlu(lambda m, x: m.b(x) * 1e6, half_input=True),
        None,
    ),
    (
        "faint-output",
        "layer_bits: ",
        on_mlu(
            lambda m, x: m.b(x / 20 + torch.arange(4.0).type_as(x)),
            optimize=True,
            int16_share=0,
            extra_traffic=0,
        ),
        None,
    ),
]


@pytest.mark.full
@pytest.mark.parametrize(("code", "words", "make", "cure"), KEYS, ids=[row[0] for row in KEYS])
def test_a_recipe_key_cures(tmp_path, code, words, make, cure):
    job = make(tmp_path)
    fix = next(finding.fix for finding in found(job, code) if words in finding.fix)
    keys = cure(job) if cure else dict([next(iter(keys_in(fix[fix.index(words) :]).items()))])
    cured = job.replace(**keys)
    is_note = all(finding.severity == "note" for finding in found(job, code))
    assert [
        finding for finding in found(cured, code) if is_note or finding.severity != "note"
    ] == []
    assert codes(findings_at(cured, code), "error") == []


# These need files or models that another test has, which applies the fix.
ELSEWHERE = {
    "private-samples": "test_a_model_that_takes_no_made_up_input_asks_for_keep_samples",
    "pixel-range": "test_from_any_usual_scaling_to_any_other_the_keys_cure",
    "channel-order": "test_swapped_channels_are_named_and_the_line_cures_them",
    "onnx-failed": "test_an_opset_that_was_asked_for_and_cannot_be_written_is_an_error",
    "library-operator": "test_the_reload_has_no_torchvision_and_the_cpp_project_links_it",
    "failing-operator": "test_the_users_line_and_a_cut_that_works",
    "past-limit": "test_a_cut_before_it_ends_the_warning",
    "head-width": "test_landmarks_are_no_classes_unless_decode_reads_them",
    "no-checkpoint": "test_a_callable_must_load_the_weights_that_reach_the_output",
    "task-needed": "test_classes_that_decibels_hide_are_asked_about",
    "weight-shapes": "test_the_suggested_entry_builds_the_trained_model_with_its_names",
}
NOTHING_TO_APPLY = {
    "It takes another file": "bad-checkpoint lfs-pointer web-page cut-off-file torchscript-file"
    " nan-weights torch-quantized",
    "It takes the code that was trained": "missing-weights unused-weights fused-batchnorm"
    " unknown-block edited-block other-activation no-layers",
    "It takes other samples or labels": "batch-labels unlabelled-samples range-mismatch few-samples"
    " identical-samples noise-samples label-range class-lost class-unseen vendor-scale",
    "It says where to look, since the cause is not known": "nan-output float-fails trace-differs"
    " rehearsal-differs rehearsal-stopped trace-unmovable unsupported-operator"
    " board-differs",
    "It takes another function": "metric-reversed predict-differs",
    "It takes another target, or another way to run the files": "no-speedup half-loss",
    "It takes other software or hardware": "no-sdk gpu-failed format-version missing-operator"
    " compile-failed split-model stored-operand twins-differ cpp-failed board-build-failed"
    " installation",
    "It is to run a step again, or to accept a change": "stopped out-of-date not-saved"
    " not-measured changed-since-loading"
    " reload-failed metric-dropped answers-changed new-finding",
    "Its fix is that of tolerance-missed": "lost-detections float-layer-on-mlu",
    "Its fix is that of data-attribute": "computed-constant",
    "Every refusal has a fix of its own, and a test beside its reader": "bad-input",
}


def test_every_code_has_its_fix_applied_or_a_reason_why_not():
    """A note has nothing to fix, and `explain` answers for programs that are not ours."""
    faults = {code for code, step, severity in ROWS if step != "log" and severity != " note "}
    excused = {code for group in NOTHING_TO_APPLY.values() for code in group.split()}
    applied = {row[0] for row in LINES + KEYS} | ELSEWHERE.keys()
    assert faults - applied - excused == set()
    assert excused <= faults - applied
    tests = "".join(file.read_text() for file in ROOT.glob("tests/*/test_*.py"))
    assert [name for name in ELSEWHERE.values() if f"def {name}(" not in tests] == []
