"""Ordinary models and loaders get the right port, and a healthy port draws no alarm."""

import json
import random
import runpy
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional

import portbook
from portbook import quantize
from portbook.core.findings import InputError
from portbook.tasks.labels.annotations import read_annotations, read_coco
from portbook.tasks.labels.tables import read_texts
from portbook.tasks.score import Score
from portbook.trace import check_archive, repair_archive
from portbook.workbook import open_run
from tests.helpers import ROOT, Net, codes, jit, recipe_with

X = torch.randn(48, 16, generator=torch.Generator().manual_seed(0))


def ordinary(name, samples="samples", **keys):
    case = runpy.run_path(str(ROOT / f"tests/cases/ordinary/{name}.py"))
    return portbook.port(case["build"](), case[samples](), **keys)


def with_forward(forward):
    torch.manual_seed(0)
    model = type("Model", (nn.Module,), {"forward": forward})()
    model.body = nn.Linear(16, 4)
    return model


class TestSamples:
    def test_a_tuple_from_split_is_several_batches(self):
        for model in (nn.Linear(16, 4), with_forward(lambda m, x, mask=None: m.body(x))):
            for pieces in (X.split(8), X.chunk(2)):
                job = portbook.port(model, X, pieces)
                assert len(job.evaluation) == 48 and codes(job.findings(1)) == []
        two_inputs = with_forward(lambda m, a, b: m.body(a + b))
        assert portbook.port(two_inputs, X.chunk(2)).calibration.input_names == ["a", "b"]
        assert codes(portbook.port(nn.Linear(16, 4), [X.split(8)]).findings(1)) == ["batch-labels"]

    @pytest.mark.parametrize(
        "forward",
        [
            lambda m, x, mask=None: m.body(x) if mask is None else m.body(x) * mask[:, :, None],
            lambda m, x, gt=None: m.body(x) if gt is None else m.body(x)[0, gt],
            lambda m, x, *args: m.body(x),
        ],
    )
    def test_labels_go_to_no_optional_argument(self, forward):
        model = with_forward(forward)
        y = model.body(X).argmax(1)
        job = portbook.port(model, zip(X.split(16), y.split(16)), task="classification")  # noqa: B905
        assert job.calibration.input_names == ["x"] and job.score.original == 1
        assert job.score.labelled

    def test_optional_lengths_are_an_input(self):
        model = with_forward(lambda m, x, lengths=None: m.body(x) / lengths[:, None])
        job = portbook.port(model, [(X, torch.arange(1, 49))], task="classification")
        assert job.calibration.input_names == ["x", "lengths"]

    def test_a_path_in_a_batch_is_passed_over(self):
        model, paths = nn.Linear(16, 4), ["a.jpg"] * 48
        y = model(X).argmax(1)
        for batch in ({"image": X, "label": y, "path": paths}, (X, y, paths)):
            job = portbook.port(model, [batch], task="classification")
            assert codes(job.findings(1)) == [] and job.score.labelled

    def test_black_and_white_masks_mean_0_and_1_as_in_a_folder(self):
        mask = torch.rand(8, 4, 4) > 0.5

        def first_label(masks):
            job = portbook.port(
                nn.Conv2d(1, 3, 1), [(mask[:, None].float(), masks)], task="segmentation"
            )
            return job.evaluation.labels("3")

        assert first_label(mask.byte() * 255).equal(mask[3].long())
        assert first_label(mask.byte() * 254 + 1).equal(1 - 2 * mask[3].long())  # 255 is ignored.

    def test_an_input_that_never_changes_is_named(self):
        (found,) = ordinary("int8_streaming_state").sample_check
        assert found.severity == "error" and found.message.startswith("state is the same")
        assert ordinary("int8_streaming_state", "streamed").findings().verdict == "pass"

    def test_wrong_pixels_show_at_a_batchnorm_with_tiny_variances(self):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8, momentum=1))
        model[0].weight.data *= 1e-3
        pictures = functional.interpolate(torch.rand(32, 3, 4, 4), size=16, mode="bilinear")
        model(pictures)
        assert model[1].running_var.max() < model[1].eps / 10
        assert codes(portbook.port(model, pictures).preprocessing) == []
        assert codes(portbook.port(model, 255 * pictures).preprocessing, "error") == ["pixel-range"]


class TestTheCallersThings:
    @pytest.mark.parametrize("how", ["lambda", "default", "list", "forward", "part", "global"])
    def test_nothing_runs_the_callers_model(self, how):
        torch.manual_seed(0)
        body = nn.Sequential(nn.Linear(16, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 4))
        model = Net(lambda m, x: m.body(x), body=body).train()
        if how == "forward":
            model.forward = torch.compile(model.forward, backend="eager")
        elif how == "part":
            model.body = torch.compile(body, backend="eager")
        elif how == "list":
            model.steps, model.function = [lambda x: body(x)], lambda m, x: m.steps[0](x)
        else:
            model.function = {
                "lambda": lambda m, x: model.body(x),
                "default": lambda m, x, layers=body: layers(x),
                "global": eval("lambda m, x: net.body(x)", {"net": model}),
            }[how]
        assert portbook.port(model, X).findings().verdict == "pass"
        assert body[1].num_batches_tracked == 0 and model.training

    def test_autocast_and_the_default_dtype_stay_outside(self):
        model = Net(lambda m, x: m.a(x + torch.ones(16)), a=nn.Linear(16, 4))
        expected = repr(portbook.port(model, X))
        with torch.autocast("cpu"):
            assert repr(portbook.port(model, X)) == expected
            assert torch.is_autocast_enabled("cpu")
        torch.set_default_dtype(torch.float64)
        try:
            assert repr(portbook.port(model, X)) == expected
            assert torch.get_default_dtype() == torch.float64
        finally:
            torch.set_default_dtype(torch.float32)


class TestFewSamples:
    @pytest.mark.parametrize("judged", [12, 48])
    def test_under_2_percent_of_healthy_ports_fail_on_48_labelled_samples(self, judged):
        """A classifier that is right on 93%. Either a quarter of each draw is held out, or all."""
        torch.manual_seed(0)
        y = (torch.rand(2448) < 0.17).long()
        x = functional.pad(functional.one_hot(y, 2).float(), [0, 6]) + 0.46 * torch.randn(2448, 8)
        x[:, 2:] *= 8  # So that rounding changes some answers.
        model = nn.Linear(8, 2, bias=False)
        model.weight.data = torch.eye(2, 8)
        job = portbook.port(
            model, x[:36], [(x[48:], y[48:])], task="classification", optimize=False
        )
        assert 0.92 < job.score.original < 0.94 and 0.97 < job.score.agreement < 0.995
        verdicts = []
        for seed in range(200):
            drawn = job.evaluation.only(random.Random(seed).sample(job.evaluation.names, 48))
            rest = drawn.only(drawn.names[judged:])
            few = replace(drawn.only(drawn.names[:judged]), held_out_from=rest)
            score = replace(job.simulated, samples=few)(job.port)
            verdicts.append(quantize.judge(score, None, job.recipe).verdict)
        assert verdicts.count("fail") < 0.02 * len(verdicts) and "pass" not in verdicts

    def test_a_miss_within_the_error_warns_unless_the_tolerance_is_the_users(self):
        score = Score("map50", 0.515, 0.501, 0.95, 0.015, 30, 128, labelled=True)
        (found,) = quantize.judge(score, None, recipe_with())
        assert found.severity == "warning" and "about 7,200 evaluation samples" in found.fix
        assert quantize.judge(score, None, recipe_with(tolerance=0.01)).verdict == "fail"
        assert quantize.judge(replace(score, ported=0.48), None, recipe_with()).verdict == "fail"

    @pytest.mark.parametrize(
        ("name", "figure", "chance", "samples", "found"),
        [
            ("top1", 10 / 12, 10 / 12, 12, ["few-samples"]),
            ("top1", 0.83, 0.83, 600, ["float-fails"]),
            ("top1", 0, 0.001, 12, ["float-fails"]),
            ("map50", 0.23, None, 128, []),
            ("map50", 0.01, None, 128, ["float-fails"]),
        ],
    )
    def test_float_fails_needs_evidence(self, name, figure, chance, samples, found):
        score = Score(name, figure, figure, 1, 0.01, 30, samples, labelled=True, chance=chance)
        assert codes(quantize.judge(score, None, recipe_with())) == found


class TestWords:
    @pytest.mark.parametrize(("ported", "found"), [(130, []), (75, ["lost-detections"])])
    def test_gained_boxes_are_no_lost_detections(self, ported, found):
        rows = [{"threshold": 0.6, "float": 100, "ported": ported, "kept": 75}]
        details = {"threshold": 0.6, "boxes_kept": rows}
        score = Score("map50", 0.5, 0.5, 0.8, 0.01, 30, 128, labelled=True, details=details)
        assert codes(quantize.judge(score, None, recipe_with(threshold=0.6))) == found

    def test_a_shared_scale_that_does_no_harm_draws_no_warning(self):
        def forward(m, x):
            return m.a(torch.cat([x * 40, x.sigmoid()], 1))

        torch.manual_seed(0)
        assert portbook.port(Net(forward, a=nn.Linear(32, 4)), X).findings().verdict == "pass"

    def test_the_line_that_mixes_a_batch_is_named(self):
        def forward(m, x):
            y = m.a(x)
            scale = torch.mean(y.square())  # FAULT
            return y / scale

        model = Net(forward, a=nn.Linear(16, 4))
        (found,) = portbook.port(model, X.split(1), batch_size=4).batch_check
        assert "# FAULT" in Path(found.file).read_text().splitlines()[found.line - 1]
        assert "is not the model" not in repr(portbook.port(model, list(X.split(1))).findings())

    def test_a_simulated_miss_on_cuda_is_no_bare_pass(self):
        assert codes(ordinary("half_warp_grid", target="cuda").findings(3)) == ["half-loss"]

    def test_on_cpu_a_simulated_miss_warns_until_the_file_is_measured(self, project, monkeypatch):
        simulated = quantize.evaluation.Evaluator.__call__

        def too_gloomy(evaluator, port):
            score = simulated(evaluator, port)
            score.outputs[0].sqnr_db = score.outputs[0].range_db = 5
            return score

        monkeypatch.setattr(quantize.evaluation.Evaluator, "__call__", too_gloomy)
        open_run(project.out, 1, project.recipe, target="cpu").finish()
        assert codes(open_run(project.out, 3).finish().findings) == ["not-measured"]
        run = open_run(project.out, 5)
        assert run.finish().findings.verdict == run.job.findings().verdict == "pass"
        assert project.manifest()["verdict"] == "pass"

    def test_state_that_a_script_moves_itself_is_no_baked_device(self, tmp_path):
        jit.script(Stateful(moves=True)).save(tmp_path / "good.pt")
        assert codes(check_archive(tmp_path / "good.pt")) == []
        jit.script(Stateful(moves=False)).save(tmp_path / "bad.pt")
        assert codes(check_archive(tmp_path / "bad.pt")) == ["baked-device"]
        repair_archive(tmp_path / "bad.pt", tmp_path / "cured.pt")
        assert codes(check_archive(tmp_path / "cured.pt")) == []


class Stateful(nn.Module):
    moves: torch.jit.Final[bool]

    def __init__(self, moves):
        super().__init__()
        self.moves, self.context = moves, torch.zeros(0)

    def reset(self):
        self.context = torch.zeros([0])

    def forward(self, x):
        if not len(self.context):
            self.context = torch.zeros([1, 4])
        if x.size(0) > 1:
            self.reset()
        if self.moves:
            return x + self.context.to(x.device)
        else:
            return x + self.context


@pytest.mark.parametrize("target", ["mlu220", "cpu", "cuda"])
def test_writing_into_a_slice(tmp_path, no_reload, every_layer_gains, target):
    job = ordinary("clean_slice_write", target=target).save(tmp_path / "out")
    assert job.findings().verdict == "pass"
    assert all(layer.alone_db < 150 for layer in job.quantization.layers)


class TestLabels:
    @pytest.mark.parametrize(
        ("lines", "texts"),
        [
            (['word_1.png, "Text"', r'word_2.png, "a, \"b\""'], ["Text", 'a, "b"']),
            (
                ['word_1.png\t"Go', "word_2.png\thome", 'word_3.png\t"now"'],
                ['"Go', "home", '"now"'],
            ),
            (["1,5\tword_1.png", "a b\tword_2.png"], ["1,5", "a b"]),
            (["word_1.png \t a b", "  ", "word_2.png \t c"], ["a b", "c"]),
            (['word_1.png,"Go', 'word_2.png,"a,b"', "word_3.png,c"], ['"Go', "a,b", "c"]),
        ],
    )
    def test_quotes_in_a_list_of_texts(self, tmp_path, lines, texts):
        (tmp_path / "gt.txt").write_text("\n".join(lines))
        assert [text for _, text in read_texts(tmp_path / "gt.txt", None)] == texts

    @pytest.mark.parametrize(("first", "number"), [("animals", 1), ("bird", 2)])
    def test_roboflows_group_is_no_class(self, tmp_path, first, number):
        categories = [{"id": 0, "name": first, "supercategory": "none"}]
        categories += [{"id": n, "name": f"c{n}", "supercategory": "animals"} for n in (1, 2)]
        box = {"id": 0, "image_id": 0, "category_id": 2, "bbox": [1, 1, 5, 5]}
        images = [{"id": 0, "file_name": "a.jpg"}]
        coco = {"images": images, "annotations": [box], "categories": categories}
        (tmp_path / "c.json").write_text(json.dumps(coco))
        ((_, annotation),) = read_coco(tmp_path / "c.json", [], [])
        assert annotation.boxes[0].number == number

    @pytest.mark.parametrize(
        ("name", "text", "words"),
        [
            ("data.yaml", "val: images/val\nnames: [cat]", "describes a YOLO dataset"),
            ("Label.txt", 'a.jpg\t[{"transcription": "x", "points": []}]', "PaddleOCR detection"),
        ],
    )
    def test_other_files_are_named_for_what_they_are(self, tmp_path, name, text, words):
        (tmp_path / name).write_text(text)
        recipe = recipe_with(task="detection", labels=tmp_path / name)
        with pytest.raises(InputError, match=words):
            read_annotations(recipe, ["a.jpg"], {"a.jpg": tmp_path}, [])
