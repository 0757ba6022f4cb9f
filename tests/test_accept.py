"""`accept` is the one way past an error, and whoever gets the files is told."""

import json
import re

import pytest
import torch
from torch import nn

import portbook
from portbook.core.codes import ACCEPTABLE, MILD
from portbook.core.findings import InputError, ModelFault
from portbook.workbook import open_run
from portbook.workbook.report import read_report
from tests import helpers
from tests.fixes import keys_in
from tests.helpers import ROOT, Net, codes, recipe_with

X = torch.randn(64, 8, generator=torch.Generator().manual_seed(0))
FINDINGS = ROOT / "docs/findings.md"
SOURCE = "from torch import nn\ndef build(): return nn.Linear(8, 4)\n"


def net(forward):
    torch.manual_seed(0)
    return Net(forward, a=nn.Linear(8, 4), b=nn.Linear(8, 4))


def keeps_first(m, x):
    m.first = getattr(m, "first", x.clone())
    return m.a(x) + m.b(x - m.first)


def summed(m, x):
    return m.a(x) + sum(row.sum() for row in x[0].unbind()) / 9


def strict(**keys):
    return portbook.port(net(lambda m, x: m.a(x)), X, optimize=False, min_sqnr_db=70, **keys)


JOBS = {
    "tolerance-missed": strict,
    "tolerance-missed on cpu": lambda: strict(target="cpu"),
    "cached-state": lambda: portbook.port(net(keeps_first), X, task="tensor"),
    "identical-samples": lambda: portbook.port(net(lambda m, x, y: m.a(x) + m.b(y)), [(X, 0 * X)]),
    "value-branch": lambda: portbook.port(
        net(lambda m, x: m.a(x) if x.sum() > -99 else m.b(x)), X, target="cuda"
    ),
    "value-branch that a sample shows": lambda: portbook.port(
        net(lambda m, x: m.a(x) if x.sum() > 0 else m.b(x)), X, target="cuda"
    ),
    "frozen-loop": lambda: portbook.port(
        net(summed), [(X[None, :n],) for n in (3, 3, 3, 5)], target="cuda"
    ),
}


@pytest.mark.parametrize("name", JOBS)
def test_an_error_names_accept_last_and_that_saves_the_files(tmp_path, no_reload, name):
    code, job = name.split()[0], JOBS[name]()
    with pytest.raises(ModelFault) as fault:
        job.save(tmp_path)
    (error,) = fault.value.findings.errors
    assert error.fix.endswith(f"accept: [{code}]") and not list(tmp_path.iterdir())
    assert len(error.fix.partition("accept: [")[0]) > 80  # The real fix comes first.

    accepted = job.replace(accept=keys_in(error.fix)["accept"]).save(tmp_path)
    assert accepted.findings().verdict == "warn" and f"{code} (accepted)" in str(accepted)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert (manifest["verdict"], manifest["accepted"]) == ("warn", [code])
    assert f"accepted error [{code}]" in (tmp_path / "README.md").read_text()
    assert "First correct " + code not in str(accepted)


def test_the_files_of_an_accepted_branch_reload(tmp_path):
    job = JOBS["value-branch that a sample shows"]().replace(accept="value-branch")
    assert "reloaded" in codes(job.save(tmp_path).findings(), "note")


def test_it_covers_only_its_own_codes_and_repeats_no_work():
    job = strict(accept=["class-lost", "few-samples"])
    (error,) = job.findings().errors
    assert error.fix.endswith("accept: [class-lost, few-samples, tolerance-missed]")
    accepted = job.replace(accept="tolerance-missed")
    assert accepted.quantization is job.quantization and not accepted.findings().errors
    assert accepted.replace(accept=[]).findings().verdict == "fail"


@pytest.mark.parametrize("typed", ["a, b", "[a, b]", "a b", ["a", "b"], "A,B"])
def test_codes_as_people_type_them(typed):
    words = {"a": "no-checkpoint", "b": "class-lost", "A": "No_Checkpoint", "B": "CLASS-LOST"}
    spell = lambda text: re.sub("[abAB]", lambda letter: words[letter[0]], text)  # noqa: E731
    value = spell(typed) if isinstance(typed, str) else list(map(spell, typed))
    assert recipe_with(accept=value).accept == ["no-checkpoint", "class-lost"]


@pytest.mark.parametrize("code", ["no-chekpoint", "capture-failed", "bad-input", "all", "true"])
def test_a_mistyped_code_or_one_that_leaves_nothing_to_save_is_refused(code):
    with pytest.raises(InputError, match=f"has {code}, which is no code, or .* nothing to save"):
        recipe_with(accept=[code])


def test_the_page_of_findings_agrees_on_each_code():
    rows = re.findall(r"(?m)^\| `([\w-]+)` \| [^|]+ \| ([^|]+) \|", FINDINGS.read_text())
    assert sorted(code for code, severity in rows if "†" in severity) == sorted(ACCEPTABLE)
    mild = [code for code, severity in rows if not re.search("error|exit", severity)]
    assert set(mild) <= set(MILD) and not set(MILD) & set(ACCEPTABLE)


def test_random_weights_stop_only_the_saving(tmp_path, no_reload):
    (tmp_path / "net.py").write_text(SOURCE)
    (tmp_path / "r.yaml").write_text("model: net.py:build\ninput_shape: [1, 8]\ntask: tensor\n")
    done = helpers.portbook("check", "r.yaml", cwd=tmp_path)
    assert done.returncode == 0 and "note [no-checkpoint]" in done.text

    out = tmp_path / "run"
    assert open_run(out, 3, tmp_path / "r.yaml").finish().findings.verdict == "warn"
    failed = open_run(out, 5).finish().findings
    assert codes(failed, "error") == ["no-checkpoint", "noise-samples"]
    assert not (out / "offline").exists()

    saved = open_run(out, 5, accept="no-checkpoint, noise-samples").finish().findings
    assert saved.verdict == "warn" and "reused" in codes(saved, "note")
    stored = json.loads((out / "report.json").read_text())
    assert stored["accepted"] == saved.accepted == ["no-checkpoint", "noise-samples"]
    assert read_report(out / "report.json").all.accepted == saved.accepted


def test_cuda_needs_no_calibration(tmp_path, no_reload):
    job = portbook.port(nn.Linear(8, 4), None, input_shape=[1, 8], target="cuda")
    assert job.save(tmp_path).findings().verdict == "pass"
