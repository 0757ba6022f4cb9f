"""The MLU220's arithmetic, simulated, beside the vendor's plain min-max."""

import subprocess
import sys

import numpy as np
import pytest

from portbook import quantize
from portbook.core.recipe import make_recipe
from portbook.core.tensors import run_model
from portbook.graph import capture
from portbook.graph.plan import Plan, apply_layer
from tests.helpers import ROOT, hub_keys

# Vendor's, all int8, with int16.
AGREEMENT = {"resnet18": (0.852, 0.96, 0.97), "resnet50": (0.876, 0.96, 0.98)}


def step_3(case, **keys):
    recipe = make_recipe(case.keys | keys)
    assert not quantize.check_samples(case.model, case.calibration, case.evaluation, recipe)
    graph = capture(case.model, case.calibration, target=recipe.chip, task=recipe.task)
    result = quantize.quantize(graph, case.calibration, recipe)
    return graph, result, quantize.make_port(graph, result)


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "yolov5n", "vit"])
def test_accuracy_and_time(subject, timed, name):
    case = subject(name)
    one_pass = timed(
        lambda: [run_model(case.model, batch) for batch in case.calibration.batches()]
    )[1]
    (graph, result, mixed), seconds = timed(lambda: step_3(case, tolerance=0))
    print(f"\n{name}: step 3 takes {seconds:.0f} s, or {seconds / one_pass:.1f} float passes")
    print(
        *(
            f"{rung.name} {rung.sqnr_db:.1f}{'' if rung.kept else ' (not kept)'}"
            for rung in result.rungs
        ),
        sep="; ",
    )
    plain = quantize.quantize(graph, case.calibration, make_recipe(case.keys | {"optimize": False}))
    ports = {"min-max": quantize.make_port(graph, plain)}
    ports |= {
        "all int8": quantize.make_port(graph, result, dict.fromkeys(graph.layers, 8)),
        "a tenth int16": mixed,
    }
    scores = {}
    for title, port in ports.items():
        scores[title] = case.score(port)
        print(
            f"{name}, {title}: {scores[title]} {scores[title].sqnr_db:.1f} dB, boxes"
            f" {scores[title].boxes}"
        )
    if name in AGREEMENT:
        vendor, narrow, wide = AGREEMENT[name]
        assert scores["min-max"].agreement == pytest.approx(vendor, abs=0.025)
        assert scores["all int8"].agreement >= narrow and scores["a tenth int16"].agreement >= wide
    if name == "resnet50":
        assert seconds <= 15 * one_pass
    if name == "yolov5n":
        assert (
            scores["all int8"].original == pytest.approx(0.51, abs=0.01)
            and scores["all int8"].loss <= 0.01
        )


def test_ranking_against_a_sweep(subject, timed):
    case = subject("resnet50")
    recipe, photos = make_recipe(case.keys | {"optimize": False}), case.calibration.spread(8)
    graph, batches = capture(case.model, photos, target=recipe.chip), list(photos.batches())
    result = quantize.quantize(graph, photos, recipe)

    def sweep():
        expected, noise = [graph(batch)[0] for batch in batches], []
        for name in graph.layers:
            plan, values = (
                Plan({name: result.narrow.grids[name]}),
                result.narrow.weights[name].values,
            )

            def one(other, x, name=name, values=values):
                layer = graph.modules[other]
                return apply_layer(layer, x, values, layer.bias) if other == name else layer(x)

            pairs = zip(batches, expected, strict=True)
            noise.append(
                sum(
                    float((graph.run(batch, plan.round, one)[0] - y).square().sum())
                    for batch, y in pairs
                )
            )
        return np.argsort(np.argsort(-np.array(noise))) + 1

    true, seconds = timed(sweep)
    ours = np.array([layer.rank for layer in result.layers])
    faster, shared = seconds / result.seconds["rank_layers"], int(((true <= 5) & (ours <= 5)).sum())
    correlation = np.corrcoef(true, ours)[0, 1]
    print(
        f"\nranking: {faster:.1f}x faster, rank correlation {correlation:.2f}, {shared} of the"
        " worst 5"
    )
    assert faster >= 10 and correlation >= 0.9 and shared >= 4


# Not ru_maxrss: a child starts with its parent's, which here is larger than its own.
PEAK = """
from portbook import graph, quantize
from tests.helpers import opened
recipe, model, samples, _ = opened(**{keys!r})
quantize.quantize(graph.capture(model, samples, target=recipe.chip), samples, recipe)
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""


def test_memory_with_ten_times_the_samples(data, tmp_path):
    for copy in range(10):
        for photo in (data / "imagenet/calibration").iterdir():
            (tmp_path / f"{copy}-{photo.name}").symlink_to(photo)
    keys = hub_keys(data, "resnet18")
    scripts = [PEAK.format(keys=keys), PEAK.format(keys=keys | {"calibration": str(tmp_path)})]
    few, many = (
        int(subprocess.check_output([sys.executable, "-c", script], cwd=ROOT)) for script in scripts
    )
    print(f"\npeak memory: {few / 1024:.0f} MB with 64 samples, {many / few:.2f}x that with 640")
    assert many <= 1.2 * few
