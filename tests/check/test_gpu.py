"""What portbook does about a GPU, against doubles: none of these tests has one."""

import subprocess
from contextlib import contextmanager

import pytest
import torch
from torch import nn

import portbook
from portbook import check, trace
from portbook.core.running import gpu
from portbook.core.running.standin import Redirect
from portbook.targets import TARGETS
from portbook.targets.libtorch import cpp
from tests.helpers import Net, codes, smooth_samples

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the doubles replace no real GPU")
SAMPLES = smooth_samples(1, 5, 4)
TOO_OLD = RuntimeError("CUDA error: no kernel image is available for execution on the device")
FULL = [
    torch.OutOfMemoryError("CUDA out of memory."),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
]


class GpuDouble(Redirect):
    """Computes on the CPU. It tells `watch` of each call, and whether that asks for CUDA."""

    def __init__(self, watch):
        super().__init__()
        self.watch = watch

    def __torch_function__(self, func, types, args=(), kwargs=None):
        asked = len(self.lines)
        result = super().__torch_function__(func, types, args, kwargs)
        self.watch(func, len(self.lines) > asked)
        return result


@contextmanager
def listed_gpu(monkeypatch, watch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "a double")
    with GpuDouble(watch):
        yield


def failing_with(error, passes_the_probe):
    def watch(func, asks_for_cuda):
        if asks_for_cuda and not (passes_the_probe and func is torch.ones):
            raise error

    return watch


def test_a_gpu_that_is_too_old_is_not_used(monkeypatch):
    job = portbook.port(nn.Linear(4, 2), SAMPLES, optimize=False)
    job.graph  # noqa: B018  torch.export would ask the double for its random state.
    with listed_gpu(monkeypatch, failing_with(TOO_OLD, passes_the_probe=False)):
        assert not gpu.has_gpu() and job.score.ported > 30
        assert "too old or too full" in repr(job.host.table())


@pytest.mark.parametrize("error", [*FULL, TOO_OLD])
def test_a_failing_gpu_is_an_error_only_for_cuda_and_only_if_it_is_not_full(monkeypatch, error):
    with listed_gpu(monkeypatch, failing_with(error, passes_the_probe=True)):
        for name, target in TARGETS.items():
            found = codes(check.rehearse(nn.Linear(4, 2), SAMPLES, target))
            assert found == ["gpu-failed"] * (name == "cuda" and error is TOO_OLD)


@pytest.mark.parametrize("error", FULL)
def test_quantizing_goes_on_with_the_cpu_if_the_gpu_fills_up(monkeypatch, error):
    torch.manual_seed(0)
    job = portbook.port(nn.Linear(4, 2), SAMPLES, optimize=False)
    job.graph  # noqa: B018
    with listed_gpu(monkeypatch, failing_with(error, passes_the_probe=True)):
        assert gpu.has_gpu() and job.score.ported > 30


def test_gradients_of_an_lstm_do_not_go_through_cudnn(monkeypatch):
    model = Net(lambda m, x: m.b(m.rnn(m.a(x))[0]), a=nn.Linear(4, 4), b=nn.Linear(3, 2))
    model.rnn = nn.LSTM(4, 3, batch_first=True).eval()
    job, settings = portbook.port(model, SAMPLES, target="cpu", optimize=False), set()
    job.graph  # noqa: B018

    def watch(func, asks_for_cuda):
        if "lstm" in str(func) and torch.is_grad_enabled():
            settings.add((torch.backends.cudnn.enabled, torch.backends.cuda.matmul.fp32_precision))

    with listed_gpu(monkeypatch, watch):
        assert job.quantization.layers
    assert settings == {(False, "ieee")}


@pytest.mark.parametrize(
    ("switch", "name", "value"),
    [
        (torch.backends.cuda.matmul, "allow_tf32", True),
        (torch.backends.cuda.matmul, "fp32_precision", "tf32"),
        (torch.backends.cudnn.conv, "fp32_precision", "ieee"),
    ],
)
def test_tf32_is_off_and_then_restored_whichever_switch_the_caller_uses(switch, name, value):
    libraries = torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn
    with gpu.in_float32():  # To undo the caller's change as well.
        torch.backends.cudnn.allow_tf32 = True
        setattr(switch, name, value)
        before = [library.fp32_precision for library in libraries]
        with gpu.in_float32():
            assert {library.fp32_precision for library in libraries} == {"ieee"}
        graph = trace.trace_model(nn.Conv1d(5, 2, 1), SAMPLES).module.inlined_graph
        assert list(graph.findNode("aten::_convolution").inputs())[-1].toIValue() is False
        assert [library.fp32_precision for library in libraries] == before


def run_with_double(monkeypatch, failing, log):
    """`build_and_run` where the command with this word fails."""

    def run_program(command):
        return subprocess.CompletedProcess(command, failing in command, log)

    monkeypatch.setattr(cpp, "run_program", run_program)
    monkeypatch.setattr(cpp, "has_gpu", lambda: True)
    monkeypatch.setattr(cpp.shutil, "which", lambda name: name)
    return cpp.build_and_run("offline")[0][0]


INDUCTOR = "CppCompileError: C++ compile error\nCommand:\ng++ a.cpp -Werror -std=c++20\nOutput:\n"


@pytest.mark.parametrize(
    ("failing", "log", "words"),
    [
        ("-S", "No CMAKE_CXX_COMPILER could be found.", "No C++ compiler"),
        ("cuda", "InvalidCxxCompiler: No working C++ compiler found", "No C++ compiler"),
        ("cuda", f"{INDUCTOR}fatal error: cuda.h: No such file or directory", "set CUDA_HOME"),
        ("cuda", "OSError: CUDA_HOME environment variable is not set.", "set CUDA_HOME"),
        ("cuda", "TritonMissing: Cannot find a working triton installation.", "needs Triton"),
        ("cuda", f"{INDUCTOR}a.cpp:9: error: 'x' was not declared", "first error"),
        ("cuda", f"{INDUCTOR}g++: error: unrecognized option '-std=c++20'", "needs a C++20"),
        ("-S", "No libtorch found.", "TORCH_ROOT"),
        ("--build", "#error C++20 or later compatible compiler is required", "needs a C++20"),
        ("--build", "c++: fatal error: Killed signal terminated program cc1plus", "memory"),
        ("--build", "undefined reference to `c10::detail::torchCheckFail", "do not suit"),
        ("--build", "main.cpp:9: error: expected ';'", "first error"),
        ("cuda", "Unknown builtin op: acme::deform.", "Link the library"),
        ("cuda", "output [1, 2]: off by 0.4\nFAIL on cuda", "other outputs than the CPU"),
    ],
)
def test_the_cpp_runners_fix_follows_its_log(monkeypatch, failing, log, words):
    finding = run_with_double(monkeypatch, failing, log)
    assert finding.code == "cpp-failed" and words in finding.fix


def test_the_cpp_runner_goes_on_with_the_cpu_if_the_gpu_is_full(monkeypatch):
    finding = run_with_double(monkeypatch, "cuda", str(FULL[1]))
    assert finding.code == "cpp-ran" and "on cpu, since the GPU is too full" in finding.message
