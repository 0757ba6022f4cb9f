"""What run_model refuses. Each run also shows that it frees all that it took from the double."""

import re
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from portbook.explain.answer import explain
from portbook.targets.cambricon.board.write import PROJECT
from tests.board.rig import photo_job, write_photos

pytestmark = pytest.mark.full

SOURCE = "".join(file.read_text() for file in sorted(PROJECT.rglob("*.cpp")))


@pytest.fixture(scope="module")
def board(on_board, tmp_path_factory):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 3, 1))
    keys = {"task": "segmentation", "batch_size": 2, "core_number": 4}
    return on_board(photo_job(model, tmp_path_factory.mktemp("photos"), (3, 8, 8), **keys))


@pytest.fixture
def photo(tmp_path):
    return write_photos(tmp_path, [(20, 10)])[0]


def refusal(board, tag, *arguments, **mood):
    message = board.run(*arguments, status=1, **mood)
    assert message.startswith(f"run_model: [{tag}] "), message
    assert explain(message).errors, message
    return message


def test_explain_knows_every_tag():
    text = SOURCE + (PROJECT / "CMakeLists.txt").read_text()
    tags = set(re.findall(r'"\[?(board-[a-z-]+)', text))
    assert len(re.findall(r'Failure\(\s*"board-', SOURCE)) == SOURCE.count("Failure(")
    causes = {explain(f"run_model: [{tag}] ...")[0].message.partition('". ')[2] for tag in tags}
    assert len(causes) == len(tags) > 10


def test_explain_knows_every_code_of_cnrt(board):
    def cause(code):
        message = refusal(board, "board-cnrt", "check", fail=f"cnrtInit {code}")
        assert f"cnrtInit returned {code} (from the test double)" in message
        return explain(message)[0].message.partition('". ')[2]

    unknown = cause(12345)
    codes = set(re.findall(r"\b632\d{3}\b", SOURCE))
    assert len(codes) > 20 and unknown not in map(cause, codes)


def test_each_call_that_fails_is_named_and_nothing_leaks(board):
    calls = set(re.findall(r"CALL_CNRT\((\w+)", SOURCE))
    assert len(calls) > 20
    for name in calls:
        message = refusal(board, "board-cnrt", "check", fail=f"{name} 632008")
        assert f"{name} returned 632008" in message and "too little memory" in message
    assert "PASS" in board.run("check", fail="cnrtQueryCoreVersion 632007")


@pytest.mark.parametrize(
    ("card", "tag", "words"),
    [
        ("0 0 0", "board-no-card", "finds no MLU card"),
        ("1 6 4", "board-no-card", "There is no card 1"),
        ("2 5 16", "board-wrong-chip", "The bundle is for an MLU220, and the card is an MLU270"),
        ("2 6 1", "board-too-few-cores", "needs 4 cores, and the card has 1"),
    ],
)
def test_another_card(board, card, tag, words):
    assert words in refusal(board, tag, "check", "--card", 1, card=card)


def test_the_second_card(board):
    assert "PASS" in board.run("check", "--card", 1, card="2 6 4")


def tensors(*shape, kind="float32", count=1):
    return [np.zeros(shape, kind)] * count


@pytest.mark.parametrize(
    ("changes", "tag", "words"),
    [
        ({"chip": "MLU270"}, "board-wrong-chip", "The offline model is for an MLU270"),
        ({"cores": 16}, "board-too-few-cores", "needs 16 cores"),
        ({"functions": 2}, "board-split-model", "has 2 functions"),
        ({"inputs": tensors(1, 8, 8, 3)}, "board-other-model", "is 1x8x8x3 float32, and the"),
        ({"inputs": tensors(2, 8, 8, 3, kind="int32")}, "board-other-model", "2x8x8x3 int32"),
        ({"outputs": tensors(2, 3, 6, 6)}, "board-other-model", "manifest says 2x6x6x3"),
        ({"outputs": tensors(2, 6, 6, 3, count=2)}, "board-other-model", "of outputs is 2"),
        ({"padding": 64}, "board-padded-tensor", "takes 1600 bytes"),
    ],
)
def test_another_model(board, tmp_path, photo, changes, tag, words):
    (tmp_path / "other").write_text(board.chip.model_file(**changes))
    assert words in refusal(board, tag, photo, "--model", tmp_path / "other")


def test_no_model(board, photo):
    assert "No such file" in refusal(board, "board-no-model", "check", "--model", "none")
    assert "cnrtLoadModel" in refusal(board, "board-cnrt", "check", "--model", photo)


def one_nan(x):
    x = x.copy()
    x.flat[-1] = np.nan
    return x


@pytest.mark.parametrize(
    "spoil",
    [
        np.zeros_like,
        one_nan,
        lambda x: x * 1.2,
        lambda x: x[::-1],
        lambda x: x[[0, 0]],
        lambda x: x.transpose(0, 3, 1, 2),
        lambda x: np.stack([x.mean(0)] * 2),
    ],
    ids=["zeros", "NaN", "scaled", "items swapped", "first item twice", "NCHW", "blind"],
)
def test_check_fails_a_wrong_model(board, spoil):
    assert "FAIL" in refusal(board, "board-check-failed", "check", spoil=spoil)


def test_check_passes_a_card_that_rounds_otherwise(board):
    assert "PASS" in board.run("check", spoil=lambda x: x.astype(np.float16) * 1.005)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda file: file.unlink(), "No such file"),
        (lambda file: file.write_bytes(file.read_bytes()[:-1]), "too short"),
        (lambda file: file.write_bytes(file.read_bytes()[::-1]), "from another save"),
    ],
)
def test_check_does_not_blame_the_model_for_bad_vectors(board, tmp_path, spoil, words):
    vectors = shutil.copytree(board.folder / "board/vectors", tmp_path / "vectors")
    spoil(vectors / "sample1.output0.bin")
    assert words in refusal(board, "board-bad-vectors", "check", "--vectors", vectors)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda data: data[:-1], "cut off: it has 599 of its 600 bytes"),
        (lambda data: data[:7], "header"),
        (lambda data: b"", "no binary PPM"),
        (lambda data: b"\xff\xd8\xff\xe0" + data, "no binary PPM"),
        (lambda data: b"P3\n1 1\n255\n0 0 0\n", "no binary PPM"),
        (lambda data: data.replace(b"\n", b"\r\n", 3), "longer than its header says"),
        (lambda data: data.replace(b"255\n", b"65535\n", 1), "is 65535, and not 255"),
        (lambda data: data.replace(b"20 10", b"-20 10"), "header"),
        (lambda data: data.replace(b"20 10", b"0 10"), "header"),
        (lambda data: data.replace(b"20 10", b"99999999999999 10"), "header"),
        (lambda data: data.replace(b"20 10", b"60000 60000"), "is 60000x60000"),
    ],
)
def test_a_bad_photo(board, photo, spoil, words):
    photo.write_bytes(spoil(photo.read_bytes()))
    assert words in refusal(board, "board-bad-photo", photo)


def test_photos_as_other_programs_write_them(board, photo, tmp_path):
    def mask(path):
        board.run(path, "--out", tmp_path)
        return (tmp_path / f"{path.name}.mask.pgm").read_bytes()

    grey, commented = tmp_path / "grey.pgm", tmp_path / "猫 1.ppm"
    header = b"P6 # Created by GIMP\n#\n 20\t10\n255\n"
    commented.write_bytes(photo.read_bytes().replace(b"P6\n20 10\n255\n", header))
    assert mask(commented) == mask(photo)
    Image.open(photo).convert("L").save(grey)
    Image.open(grey).convert("RGB").save(photo)
    assert mask(grey) == mask(photo)


def test_paths_and_arguments(board, photo, tmp_path):
    assert "No such file" in refusal(board, "board-bad-photo", "none.ppm")
    assert "Is a directory" in refusal(board, "board-bad-photo", tmp_path)
    assert "No such file" in refusal(board, "board-cannot-write", photo, "--out", "none")
    assert "Two photos" in refusal(board, "board-usage", photo, f"other/{photo.name}")
    for line in ("", "check x", "bench x y", "--fast 1", "check --card", "bench --runs 0"):
        refusal(board, "board-usage", *line.split())
    assert "only for boxes" in refusal(board, "board-usage", photo, "--threshold", 0.5)
    assert "run_model check" in board.run("--help")


def test_bench_times_each_stage(board, photo):
    printed = board.run("bench", photo, "--runs", 3)
    stages = dict(re.findall(r"(?m)^  (\w.*?) +([\d.]+) ms$", printed))
    assert list(stages) == [
        "preprocessing",
        "copy to the card",
        "chip",
        "copy from the card",
        "decoding",
    ]
    rate = float(re.search(r"([\d.]+) frames per second", printed)[1])
    assert rate == pytest.approx(2 * 1000 / sum(map(float, stages.values())), rel=0.05)


def test_the_double_stops_a_program_that_breaks_a_rule(board, sanitized, tmp_path):
    """Or the tests above would show nothing."""
    source = (PROJECT / "src/offline_model.cpp").read_text()
    edits = {
        "sync": ("CALL_CNRT(cnrtSyncQueue, queue_);", "cnrtMemcpy breaks"),
        "free": ("cnrtFree(buffer);", "cnrtDestroy breaks"),
        "order": ("cnrtDestroyFunction(function_);", "cnrtUnloadModel breaks"),
    }
    for name, (statement, _) in edits.items():
        source = source.replace(statement, f'{{ if (!std::getenv("{name}")) {statement} }}')
    # In front of the others, so that the linker takes these definitions.
    (tmp_path / "edited.cpp").write_text(source)
    sources = tmp_path / "edited.cpp", board.folder / "board/src/model_config.cpp"
    program = sanitized.link(tmp_path / "edited", "-Wl,--allow-multiple-definition", *sources)
    for name, (_, words) in edits.items():
        done = board.chip.run([program, "check"], board.folder, env={name: "1"})
        assert done.returncode != 0 and words in done.stderr, done.stderr
