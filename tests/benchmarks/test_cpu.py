"""The saved int8 file on ONNX Runtime, measured, beside that runtime's own best quantizer."""

from functools import partial

import pytest
from onnxruntime import quantization as peer

from portbook.core.recipe import make_recipe
from portbook.save.onnx.export import Session, write_float
from portbook.targets.onnxruntime.measure import latencies
from tests.helpers import ported, zoo_job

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
        f" {ours / theirs:.2f}x the peer's"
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


@pytest.mark.filterwarnings("ignore:.*is saved with the verdict")
@pytest.mark.parametrize("name", ["fastestdet", "ultraface", "text_direction", "alike"])
def test_every_edge_model_is_saved(data, tmp_path, name):
    job = zoo_job(data, name, target="cpu").save(tmp_path / "offline")
    print(f"\n{job}")
    assert (tmp_path / "offline/model.onnx").exists() and job.outcome.score.basis == "measured"
    assert not job.findings().errors
