"""Stock language models for cuda: right at any length, from Python and from C++."""

from functools import partial

import pytest
import torch

import portbook
from portbook.core.tensors import relative_error, run_copy, subsampled
from portbook.save.folder import read_manifest
from portbook.save.onnx.export import write_float
from portbook.targets.libtorch import build_and_run
from portbook.targets.onnxruntime.measure import latencies
from portbook.trace.program import EXPORT
from portbook.trace.script import SCRIPT
from tests.trace.test_sizes import answer, onnx_file, saved_files

MODELS = {
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": ("SequenceClassification", 512),
    "sentence-transformers/all-MiniLM-L6-v2": ("", 512),
    "distilbert/distilgpt2": ("CausalLM", 1024),
}
WORDS = "The ferry left late, and the crossing was rough, but the crew kept everyone cheerful ."


def texts(tokenizer, *lengths):
    """One batch, padded on the right, with so many tokens in each text."""
    ids = torch.tensor(tokenizer(WORDS * 80)["input_ids"])
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    rows = torch.stack([ids[row : row + max(lengths)] for row in range(len(lengths))])
    return rows * mask, mask.long()


@pytest.mark.parametrize("name", MODELS)
def test_a_language_model_at_every_length(tmp_path, timed, name):
    import transformers

    head, longest = MODELS[name]
    model = getattr(transformers, f"AutoModelFor{head}".removesuffix("For")).from_pretrained(name)
    batch = partial(texts, transformers.AutoTokenizer.from_pretrained(name))
    samples = [
        dict(zip(["input_ids", "attention_mask"], batch(n), strict=True)) for n in range(8, 24)
    ]
    job = portbook.port(model, samples, target="cuda")
    _, seconds = timed(lambda: job.save(tmp_path))
    ranges = read_manifest(tmp_path)["inputs"][0]["size_ranges"]
    print(f"\n{name}: {job.findings().summary}, in {seconds:.0f} s; {ranges}")
    assert ranges["0"] == [1, None] and ranges["1"][0] <= 2 and ranges["1"][1] == longest

    files, pairs = saved_files(tmp_path), []
    assert len(files) == 3
    for lengths in [(1,), (2,), (3,), (77,), (longest,), (2, 40, 9), (130, 5, 64, 130, 17)]:
        expected = run_copy(job.loaded.model, inputs := batch(*lengths))
        for file_name, file in files.items():
            if isinstance(actual := answer(file, inputs), str):
                assert lengths == (1,), (file_name, actual)
            else:
                assert relative_error(subsampled(expected), subsampled(actual)) < 1e-3, file_name
        pairs += [(inputs, expected)] if max(lengths) >= ranges["1"][0] else []
    torch.save(tuple(pairs), tmp_path / "samples.pt")
    findings, log = build_and_run(tmp_path)
    print(findings)
    assert "model.torchscript.pt, model.pt2" in findings[0].message and len(findings) == 1, log

    if head == "SequenceClassification":
        inputs, model = batch(32), job.loaded.model
        write_float(model, job.trace, tmp_path / "plain.onnx")
        plain = {
            "model.torchscript.pt": SCRIPT.record(model, inputs, []).module,
            "model.pt2": EXPORT.record(model, batch(32, 32), [[0, 1], [0, 1]]).module,
            "model.onnx": onnx_file(tmp_path / "plain.onnx"),
        }
        for file_name, file in files.items():
            calls = [partial(answer, each, inputs) for each in (file, plain[file_name])]
            guarded, bare = latencies(calls, seconds=15)
            print(f"{file_name}: {guarded / bare:.3f}x the time without guards; the goal is 1.02")
            assert guarded < 1.02 * bare
