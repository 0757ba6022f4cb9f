"""The saved int8 file on ONNX Runtime, measured, beside that runtime's own best quantizer."""

from functools import partial

import pytest
import torch
from onnxruntime import quantization as peer

import portbook
from portbook.core.recipe import make_recipe
from portbook.save.onnx.export import Session, write_float
from portbook.targets.onnxruntime.measure import latencies
from tests.helpers import ported, yolov5n_keys, zoo_job

# Its agreement on the same photos, measured elsewhere.
NNCF = {"resnet18": 0.94, "resnet50": 0.974}


class Reader(peer.CalibrationDataReader):
    def __init__(self, samples):
        self.feeds = ({samples.input_names[0]: x.numpy()} for (x,) in samples)

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "yolov5n"])
def test_latency_and_agreement(subject, tmp_path, name):
    case = subject(name)
    done = ported(
        case.model,
        case.calibration,
        tmp_path / "offline",
        make_recipe(case.keys | {"target": "cpu"}),
    )
    print(
        f"\n{name}:",
        *(f"{r.name} {r.sqnr_db:.1f}{'' if r.kept else ' (not kept)'};" for r in done.result.rungs),
    )
    files = {
        "float": tmp_path / "float.onnx",
        "peer": tmp_path / "peer.onnx",
        "portbook": done.folder / "model.onnx",
    }
    write_float(case.model, done.parts.examples, files["float"])
    peer.quant_pre_process(files["float"], tmp_path / "prepared.onnx", skip_symbolic_shape=True)
    options = {"per_channel": True, "reduce_range": True, "activation_type": peer.QuantType.QUInt8}
    peer.quantize_static(
        tmp_path / "prepared.onnx", files["peer"], Reader(case.calibration), **options
    )

    calls = [partial(Session(file, threads=1), case.evaluation[0]) for file in files.values()]
    slow, theirs, ours = latencies(calls, seconds=15)
    print(
        f"latency: float {slow:.1f} ms, peer {theirs:.1f}, portbook {ours:.1f}, or"
        f" {ours / theirs:.2f}x the peer's (goal: 1.0)"
    )
    scores = {title: case.score(Session(files[title])) for title in ("peer", "portbook")}
    for title, score in scores.items():
        score.basis = "measured"
        print(
            f"{title}, {files[title].stat().st_size / files['float'].stat().st_size:.2f}x the size:"
            f" {score}"
        )
    print("portbook:", simulated := case.score(done.port))
    assert abs(simulated.ported - scores["portbook"].ported) <= 2 * (
        simulated.uncertainty + scores["portbook"].uncertainty
    )
    assert scores["portbook"].agreement > scores["peer"].agreement
    if name in NNCF:
        assert ours <= 1.05 * theirs and scores["portbook"].agreement >= NNCF[name]


# Of the time against a plain float export: the goal, and the level that is asserted.
SHARES = {"yolov5n": (0.85, 0.85), "ultraface": (0.95, 0.95)}
SHARES |= dict.fromkeys(["alike", "fastestdet", "text_direction"], (1.02, 1.02))


@pytest.mark.parametrize("name", SHARES)
def test_a_small_model_against_float(data, tmp_path, name):
    if name == "yolov5n":
        job = portbook.Job.from_recipe(
            yolov5n_keys(data), input_shape=[1, 3, 320, 320], target="cpu"
        )
    else:
        job = zoo_job(data, name, target="cpu")
    job.save(tmp_path / "offline")
    write_float(job.model, job.parts.examples, tmp_path / "float.onnx")
    files = tmp_path / "float.onnx", tmp_path / "offline/model.onnx"
    slow, ours = latencies([partial(Session(x, threads=1), job.evaluation[0]) for x in files], 10)
    goal, reached = SHARES[name]
    print(f"\n{name}: {ours / slow:.2f} of float's time (goal: {goal}). {job.quantization}")
    print(job.outcome.score)
    assert job.outcome.score.basis == "measured"
    assert job.findings().verdict == "pass" and ours <= reached * slow


class MeanOfTokens(torch.nn.Module):
    def __init__(self, encoder):
        super().__init__()
        self.encoder = encoder

    def forward(self, input_ids, attention_mask):
        mask = attention_mask[..., None].float()
        return (self.encoder(input_ids, attention_mask)[0] * mask).sum(1) / mask.sum(1)


# As a classifier, DistilBERT changes two close answers of 24, so three more layers stay in float.
@pytest.mark.parametrize(
    ("name", "task", "most_size", "most_time", "least_score"),
    [
        ("distilbert", "tensor", 1.1, 1.05, 20),
        ("distilbert", "classification", 1.35, 1.3, 0.95),
        ("minilm", "embedding", 1.1, 1.05, 0.98),
    ],
)
def test_a_language_model_against_dynamic_quantization(
    tmp_path, texts, name, task, most_size, most_time, least_score
):
    import transformers

    if name == "distilbert":
        hub = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
        model = transformers.AutoModelForSequenceClassification.from_pretrained(hub)
    else:
        hub = "sentence-transformers/all-MiniLM-L6-v2"
        model = MeanOfTokens(transformers.AutoModel.from_pretrained(hub))
    tokenize = transformers.AutoTokenizer.from_pretrained(hub)
    samples = [dict(tokenize(x, return_tensors="pt", return_token_type_ids=False)) for x in texts]
    job = portbook.port(model, samples, target="cpu", task=task).save(tmp_path / "offline")
    write_float(job.model, job.parts.examples, tmp_path / "float.onnx")
    peer.quantize_dynamic(tmp_path / "float.onnx", tmp_path / "peer.onnx")
    files = tmp_path / "peer.onnx", tmp_path / "offline/model.onnx"
    size = files[1].stat().st_size / files[0].stat().st_size
    print(f"\n{name}: {size:.2f} of the peer's size (goal: 1.1). {job.outcome.score}")
    assert size <= most_size and job.outcome.score.ported >= least_score
    for shape in (1, 13), (1, 74), (8, 25):
        inputs = torch.randint(1000, 20000, shape), torch.ones(shape, dtype=torch.long)
        theirs, ours = latencies([partial(Session(x, threads=1), inputs) for x in files], 5)
        print(f"  {shape}: {ours / theirs:.2f} of the peer's time (goal: 1.0)")
        assert ours <= most_time * theirs
