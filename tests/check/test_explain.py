import ast
import random
import re
import textwrap

import pytest
import torch
from torch import nn

from portbook.check import explain
from portbook.core.text import decode
from portbook.explain.answer import answer
from portbook.explain.entries import Rank, entries, topics
from portbook.explain.log import REACH, compiled, needed_words
from portbook.targets.cambricon.bundle.write import SHIPPED
from tests.helpers import ROOT

NOISE = (
    "loading batch 7/99\nTracerWarning: Converting a tensor\n\x1b[33mOp running on CPU!\x1b[0m\n"
)
LOGS = {
    "RuntimeError: To do for CPU": "float-layer-on-mlu",
    "invalid device\n handle in cnrtSetCurrentDevice\nCan not call cpu_data on an empty tensor": (
        "no-card"
    ),
    "Can not call cpu_data on an empty tensor": "empty-device-tensor",
    "the platform is MLU220, but the platform in kernel is MLU270": "wrong-chip",
    "[cnmlError] CNML_STATUS_INVALIDPARAM": "cnml-parameter",
    "Expected object of scalar type Bool but got scalar type Float": "printed-device-tensor",
    "w.pth is a zip archive (did you mean to use torch.jit.load()?)": "zip-checkpoint",
    "Can't get attribute 'SiLU' on <module 'torch.nn.modules.activation'": "newer-layer",
    "version_number <= kMaxSupportedFileFormatVersion INTERNAL ASSERT FAILED": "newer-torchscript",
    "You are using firstconv": "firstconv",
    "Must run observer before calling calculate_qparams": "unreached-layer",
    'Unexpected key(s) in state_dict: "conv1.scale", "conv1.quantized_mode"': "vendor-quantized",
    "ModuleNotFoundError: No module named 'torch_mlu.core'": "no-sdk",
    "RuntimeError: Expected all tensors to be on the same device, but found": "mixed-devices",
    "Traceback of TorchScript\nm.py(3): forward\nExpected all tensors to be on the same device": (
        "baked-device"
    ),
    "Input type (torch.FloatTensor) and weight type (torch.cuda.FloatTensor) should be the same": (
        "mixed-devices"
    ),
    "Input type (torch.cuda.HalfTensor) and weight type (torch.cuda.FloatTensor) "
    "should be the same": ("mixed-types"),
    "PyTorch is not linked with support for cuda devices": "no-cuda",
    "torch.OutOfMemoryError: CUDA out of memory.": "gpu-memory",
}


@pytest.mark.parametrize("log", LOGS)
def test_the_first_cause_is_picked_from_the_noise(log):
    (cause,) = explain(NOISE + log + "\n" + NOISE).errors
    assert cause.code == LOGS[log] and ".ipynb" in cause.fix


def test_warnings_count_when_nothing_else_does():
    assert explain("evaluation reaches maxium img_num")[0].code == "calibration-ignored"
    assert explain("All went well.") == []


@pytest.mark.parametrize(
    ("saved", "code"),
    [
        ({"module.weight": torch.ones(2, 3), "module.bias": torch.ones(2)}, "key-prefix"),
        ({"weight": torch.ones(2, 3)}, "missing-weights"),
        ({"weight": torch.ones(5, 3), "bias": torch.ones(5)}, "weight-shapes"),
    ],
)
def test_errors_that_this_torch_really_raises(saved, code):
    import traceback

    try:
        nn.Linear(3, 2).load_state_dict(saved)
    except RuntimeError:
        cause = explain(traceback.format_exc())[0]
    assert (cause.code, cause.file) == (code, __file__)


def read_log(name):
    return (ROOT / f"tests/cases/logs/{name}.log").read_text(encoding="utf-8")


def codes(log):
    return [finding.code for finding in explain(log)]


@pytest.mark.parametrize(
    ("name", "code", "advice"),
    [
        ("profiler_counters", "profiler-keys", "Drop those keys"),
        ("python_function", "python-function", "plain torch operations"),
        ("lstm_hidden_device", "baked-device", "portbook repair"),
        ("onnx_max_unpool", "onnx-operator", "simpler operators"),
        ("ort_conv_integer", "ort-conv-integer", "statically"),
        ("opencv_abi", "cpp-abi", "cxx11-abi build"),
        ("magicmind_opset", "magicmind-opset", "onnx_opset: 11"),
        ("notebook_source", "weight-shapes", "trained with"),
        ("mlu_missing_plugin", "mlu-plugin", "on the host"),
        ("nvrtc_builtins", "nvrtc-builtins", "LD_LIBRARY_PATH"),
        ("aoti_no_compiler", "no-compiler", "Install g++"),
        ("ort_text_too_long", "ort-text-too-long", "truncation=True"),
        ("ort_topk_too_few", "ort-topk-too-few", "at least k"),
        ("offline_without_card", "float-layer-on-mlu", "Quantize first"),
    ],
)
def test_whole_logs(name, code, advice):
    (cause,) = explain(read_log(name)).errors
    assert cause.code == code and advice in cause.fix


def test_one_message_gets_one_answer():
    assert codes(read_log("profiler_counters")) == ["profiler-keys"]
    assert codes(read_log("magicmind_opset")) == ["magicmind-opset"]
    assert codes(read_log("notebook_source")) == ["weight-shapes"]


def test_the_code_that_raises_a_message_is_not_the_message():
    code = '    raise RuntimeError("Failed to export an ONNX attribute, "\n'
    message = "RuntimeError: Failed to export an ONNX attribute, since it's not constant"
    assert explain(code + message)[0].message.startswith("Line 2 says")


def test_a_weight_with_a_short_name_is_no_sign_of_nesting():
    log = 'Missing key(s) in state_dict: "head.weight".\nUnexpected key(s) in state_dict: '
    assert codes(log + '"mask_token".')[0] == "missing-weights"
    assert codes(log + '"queue", "decoder.weight".')[0] == "missing-weights"
    assert codes(log + '"step", "generator".')[0] == "key-prefix"


def test_every_tag_of_the_boards_program_has_a_cause_of_its_own():
    board = ROOT / "lib/portbook/targets/cambricon/board"
    files = [file for file in board.rglob("*") if file.suffix not in ("", ".py", ".pyc")]
    tags = {tag for file in files for tag in re.findall(r"board-[a-z-]+", file.read_text())}
    tags.remove("board-inputs")  # That is a folder.
    causes = {explain(f"run_model: [{tag}] ...").errors[0].fix for tag in tags}
    assert len(causes) == len(tags) > 10


def test_every_way_in_which_compile_py_stops_is_explained():
    """Its failures are the texts that it raises, or names `message` first."""
    texts = set()
    for name in ("compile.py", "checks.py", "twins.py"):
        script = ast.parse((SHIPPED / name).read_text())
        for node in ast.walk(script):
            is_statement = isinstance(node, ast.stmt)
            if is_statement and re.match(r"raise (Failure|Split)|message \+?= ", ast.unparse(node)):
                constants = (part for part in ast.walk(node) if isinstance(part, ast.Constant))
                texts.update(
                    constant.value for constant in constants if isinstance(constant.value, str)
                )
    failures = [text for text in texts if re.search("[a-z] [a-z]", text) and "Measured" not in text]
    assert len(failures) > 10
    filled = [text.replace("{} are off", "The host's outputs are off") for text in failures]
    filled = [text.replace("that {} the", "that departs from the") for text in filled]
    assert [text for text in filled if not explain(re.sub("{.*?}", "x", text)).errors] == []


def test_a_healthy_log_gets_no_finding():
    assert codes(read_log("healthy")) == []


def test_a_warning_is_no_error_and_does_not_explain_an_unknown_one():
    assert explain(NOISE).verdict == "warn"
    said = answer(NOISE + "ZeroDivisionError: division by zero", "en")
    assert said.startswith('portbook does not know the error "ZeroDivisionError')


def test_an_errors_text_inside_a_warning_is_not_the_cause():
    warning = "cuda/__init__.py:52: UserWarning: CUDA initialization: Found no NVIDIA driver\n"
    assert explain(warning).verdict == "warn"
    assert codes(warning + "EOFError: Ran out of input") == ["cut-off-file", "no-cuda"]
    assert explain(warning + "RuntimeError: Found no NVIDIA driver").verdict == "fail"


def test_every_entry_answers_its_own_example_in_both_languages():
    for entry in entries():
        for language, example in entry.example.items():
            (found,) = explain(example, language)
            assert found.code == entry.code, example
            assert entry.advice[language].cause in found.message, example
            assert (ROOT / f"notebooks/{entry.notebook}.ipynb").exists()


def test_wrapping_colours_and_noise_change_no_answer():
    dice = random.Random(0)
    for entry in entries():
        if entry.rank != Rank.EXACT:
            continue
        words = entry.example["en"].split(" ")
        coloured = " ".join(dice.choice([word, f"\x1b[31m{word}\x1b[0m"]) for word in words)
        log = f"{NOISE}{read_log('healthy')}[rank0]: {coloured}\n{NOISE}"
        assert codes(log)[0] == entry.code, log
    message = "RuntimeError: Expected all tensors to be on the same device, but found two"
    for width in range(14, 60):
        assert codes(textwrap.fill(message, width)) == ["mixed-devices"]


def test_both_languages_say_the_same():
    for entry in entries():
        english, chinese = (
            " ".join([advice.cause, *advice.steps]) for advice in entry.advice.values()
        )
        assert english.isascii() and re.search("[\u4e00-\u9fff]", chinese)
        assert len(entry.advice["en"].steps) == len(entry.advice["zh"].steps)
        assert english.count("(inferred") == chinese.count("（推断"), entry.code
        assert english.count("(known") == chinese.count("（已知"), entry.code
        commands = [set(re.findall("`.+?`", text)) for text in (english, chinese)]
        assert commands[0] == commands[1], entry.code


def test_what_is_said_of_cnrt_is_marked():
    for entry in topics()["cnrt"].entries:
        advice = entry.advice["en"]
        assert re.search(r"\((known|inferred)", advice.cause + advice.steps[0]), entry.code


def test_every_return_code_of_cnrt_is_known_by_number_and_name():
    lasts = "6 7 8 9 10 11 12 13 14 15 19 20 21 22 23 24 25 26 28 29 30 31 32 34 35 36 37 38 43 46"
    for number in [632000 + int(last) for last in lasts.split()] + [999991]:
        (entry,) = (entry for entry in entries() if number in entry.returns)
        assert codes(f"[cnrtError] [7] [Card : 0] failed, error code: {number}") == [entry.code]
        assert codes(f"got CNRT_RET_ERR_{entry.returns[number]}") == [entry.code]
        assert codes(f"step {number}, error 0.{number}") == []


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("detects nothing", "no-detections"),
        ("After quantizing, my YOLOv5 doesn't detect anything", "no-detections"),
        ("There are no bounding boxes on the board", "no-detections"),
        ("检测不到目标", "no-detections"),
        ("自己训练的模型移植以后没有检测框", "no-detections"),
        ("离线模型检测结果为空", "no-detections"),
        ("开机后检测不到板卡", "no-card"),
        ("int8 量化之后掉点严重", "tolerance-missed"),
        ("The ONNX model gives different results from PyTorch", "results-differ"),
        ("After conversion to ONNX the accuracy of my model dropped", "results-differ"),
        ("It always predicts the same class", "constant-output"),
    ],
)
def test_a_complaint_gets_a_checklist_in_its_own_language(text, code):
    (cause,) = explain(f"{NOISE}{text}").errors
    assert cause.code == code and "\n  3. " in cause.fix
    assert cause.fix.isascii() == text.isascii()


def test_an_error_comes_before_a_complaint():
    assert codes("检测不到目标\nRuntimeError: To do for CPU") == ["float-layer-on-mlu"]
    assert codes("ValueError: the outputs differ in size") == []


def test_the_locale_never_changes_the_functions_answer(monkeypatch):
    before = explain("To do for CPU")
    for name in ("LANGUAGE", "LC_ALL", "LANG"):
        monkeypatch.setenv(name, "zh_CN.UTF-8")
    assert explain("To do for CPU") == before and before[0].message.isascii()
    assert explain("错误：To do for CPU", "en") == before
    assert explain("変換に失敗しました To do for CPU") == before


@pytest.mark.parametrize("encoding", ["utf-8", "gbk", "utf-16"])
def test_a_short_complaint_in_any_encoding(encoding):
    assert codes(decode("检测不到目标\n".encode(encoding))) == ["no-detections"]


def test_a_cause_is_found_anywhere_in_a_long_log():
    filler = "İ to do, for the CPU\n" * (REACH // 10)
    (cause,) = explain(f"{filler}To do for CPU\n{filler}")
    assert cause.message.startswith(f'Line {REACH // 10 + 1} says "To do for CPU"')


def test_every_pattern_has_words_to_look_for():
    for entry in entries():
        for pattern in entry.patterns + entry.near:
            assert compiled(pattern).search("") is None
            assert needed_words(pattern) or entry.rank == Rank.COMPLAINT, pattern
    assert needed_words(r"Can\s?not calls? (?:a|b) x\.y{1,200000}") == "can not call x y".split()
    with pytest.raises(ValueError, match="each alternative"):
        needed_words("a|b")
