"""Wrong preprocessing is found in step 2, with a fix that works; right preprocessing draws none."""

import runpy

import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn import functional

import portbook
from portbook.check.preprocessing import check_preprocessing
from portbook.core.tensors import relative_error
from portbook.load.task import fit_task
from portbook.preprocessing.pixels import CAFFE, UNIT, USUAL, Change, changes
from tests.fixes import code_in, keys_in
from tests.helpers import ROOT, codes, hub_keys, yolov5n_keys

CASE = runpy.run_path(ROOT / "tests/cases/reports/prep_swapped_channels.py")
PICTURES, LABELS = CASE["pictures"](48, 0)


def found_in(job):
    """As `job.preprocessing`, without the stamps that read every photo."""
    task = fit_task(job.load_task(), job.model, job.calibration.spread(4))
    return check_preprocessing(job.model, *job.groups, job.recipe, task)


def scaled(pixels, scaling):
    return Change(UNIT, scaling, 0, False)((pixels,))[0]


def trained(scaling, norm=nn.BatchNorm2d):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3, padding=1), norm(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1)
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(8, 4))
    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    for step in range(60):
        pixels, labels = CASE["pictures"](32, 100 + step)
        optimizer.zero_grad()
        functional.cross_entropy(model(scaled(pixels, scaling)), labels).backward()
        optimizer.step()
    return model.eval()


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for index, pixels in enumerate(PICTURES[:16]):
        Image.fromarray((255 * pixels).byte().permute(1, 2, 0).numpy()).save(
            folder / f"{index}.png"
        )
    return folder


@pytest.mark.parametrize("labelled", [False, True])
def test_swapped_channels_are_named_and_the_line_cures_them(labelled):
    model = trained(UNIT)

    def found(x):
        return found_in(
            portbook.port(model, x, (x, LABELS) if labelled else x, task="classification")
        )

    (finding,) = found(bgr := PICTURES.flip(1))
    assert (finding.code, finding.severity) == ("channel-order", "error")
    assert ("labelled samples" in finding.message) == labelled
    assert found(code_in(finding.fix)(bgr)) == []


def test_foggy_photos_with_the_declared_keys_are_no_fault(tmp_path):
    for index, picture in enumerate(PICTURES[:8]):
        pixels = (130 + 90 * picture.clamp(0, 1)).byte().permute(1, 2, 0)
        Image.fromarray(pixels.numpy()).save(tmp_path / f"{index}.png")
    model = nn.Conv2d(3, 2, 1)
    model.pretrained_cfg = {"mean": (0.0,) * 3, "std": (1.0,) * 3}
    job = portbook.port(model, tmp_path, input_shape=[1, 3, 8, 8])
    assert found_in(job) == [] and found_in(job.replace(std=1 / 255))[0].severity == "error"


@pytest.mark.parametrize("scaling", USUAL, ids=range(len(USUAL)))
def test_from_any_usual_scaling_to_any_other_the_keys_cure(photos, scaling):
    model = trained(scaling)
    for given in USUAL:
        job = portbook.port(model, photos, input_shape=[1, 3, 16, 16], **vars(given))
        findings = found_in(job)
        assert codes(findings) == [] if given == scaling else codes(findings), given
        for finding in findings:
            cured = job.replace(**keys_in(finding.fix))
            assert relative_error([scaled(PICTURES[:1], scaling)], cured.calibration[0]) < 0.2
            assert found_in(cured) == []


@pytest.mark.parametrize(
    ("keys", "fix"),
    [
        ({"mean": CAFFE.mean}, "Set std: 1/255."),
        ({"mean": [104, 117, 123]}, "Set mean: [0.4078, 0.4588, 0.4824] and std: 1/255."),
    ],
)
def test_pixels_255_times_too_small_are_an_error(photos, keys, fix):
    job = portbook.port(
        trained(CAFFE), photos, input_shape=[1, 3, 16, 16], channel_order="bgr", **keys
    )
    assert [(finding.code, finding.fix) for finding in found_in(job).errors] == [
        ("pixel-range", fix)
    ]


@pytest.mark.parametrize("mistake", [lambda x: x.flip(1), lambda x: 2 * x - 1, lambda x: x / 255])
def test_labels_tell_where_there_is_no_batchnorm(mistake):
    model = trained(UNIT, nn.Identity)

    def found(x, labels=LABELS):
        return found_in(portbook.port(model, x, (x, labels), task="classification"))

    (finding,) = found(mistake(PICTURES))
    assert torch.allclose(code_in(finding.fix)(mistake(PICTURES)), PICTURES, atol=1e-5)
    assert found(PICTURES) == []


@pytest.mark.parametrize("seed", range(8))
def test_labels_that_mean_nothing_raise_no_alarm(seed):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Conv2d(3, 4, 16), nn.Flatten())
    labelled = PICTURES, torch.randint(4, [48])
    assert found_in(portbook.port(model, PICTURES, labelled, task="classification")) == []


def test_labels_clear_pictures_that_only_look_swapped():
    model, bluish = trained(UNIT), PICTURES.flip(1)
    model[-1].bias.data -= model(bluish).mean(0)
    job = portbook.port(model, bluish, (bluish, model(bluish).argmax(1)), task="classification")
    assert found_in(job) == []


def test_each_change_does_what_its_line_of_code_says():
    for scaling in USUAL:
        x = scaled(PICTURES[:2], scaling)
        for change in changes(Change(scaling, scaling, 0, False), channels=3):
            expected = scaled(PICTURES[:2], change.new)
            for got in (change((x,))[0], code_in(change.fix)(x)):
                assert (got - expected).abs().max() < 0.01 * expected.abs().max()


@pytest.mark.parametrize("target", ["mlu220", "cpu", "cuda"])
def test_step_2_reports_it_for_every_target(target):
    job = portbook.port(trained(UNIT), PICTURES[:4] / 255, target=target)
    assert codes(job.findings(2), "error") == ["pixel-range"]


@pytest.mark.full
def test_real_models_and_photos(data):
    """Both models take small inputs too, and those cost a fraction of the time."""
    resnet = portbook.Job.from_recipe(hub_keys(data, "resnet18"), input_shape=[1, 3, 112, 112])
    (finding,) = found_in(resnet.replace(channel_order="bgr"))
    assert (finding.severity, finding.fix) == ("error", "Set channel_order: rgb.")
    yolo = portbook.Job.from_recipe(
        yolov5n_keys(data) | {"labels": None}, input_shape=[1, 3, 256, 256]
    )
    assert found_in(yolo) == found_in(resnet) == []
    assert [finding.fix for finding in found_in(yolo.replace(std=255)).errors] == ["Set std: 1."]
