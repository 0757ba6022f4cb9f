"""Weights that nobody has trained, and learned tensors that the model leaves out."""

import pytest
import torch
from torch import nn

import portbook
from portbook.core.findings import ModelFault
from portbook.load import load_weights
from tests.helpers import codes

SOURCE = """
import copy, torch
from torch import nn

torch.manual_seed(42)  # As a training script does.

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.body = nn.Embedding(9, 8, padding_idx=0), nn.Linear(8, 8)
        self.head, self.spare = nn.Linear(8, 3), nn.Linear(8, 2)

    def forward(self, ids):
        features = self.body(self.words(ids).mean(1))
        self.spare(features)
        return self.head(features)

def loaded(*without, assign=False):
    state = torch.load(__file__ + ".pth")
    model = Net()
    kept = {key: x for key, x in state.items() if not key.startswith(without)}
    model.load_state_dict(kept, strict=False, assign=assign)
    return model

def samples():
    return [torch.randint(9, (1, 5)) for _ in range(8)]

def build():
"""
BUILDERS = {
    "return Net()": "words.weight, body.weight, head.weight, spare.weight",
    "return copy.deepcopy(Net().double())": "words.weight",
    "m = Net(); m.load_state_dict(Net().state_dict()); return m": "words.weight",
    "return loaded('head')": "random: head.weight.",
    "m = loaded('head'); nn.init.zeros_(m.head.weight); return m": "random: head.weight.",
    "m = loaded('head'); nn.init.orthogonal_(m.head.weight); return m": "random: head.weight.",
    "torch.manual_seed(0); return loaded('head')": "random: head.weight.",
    "m = loaded('head'); m.head.weight.data[:2] = 1; return m": "random: head.weight.",
    "torch.manual_seed(0); m = Net(); m.load_state_dict({}, False); return m": "words.weight",
    "m = loaded('head'); [row.fill_(1) for row in m.head.weight.data]; return m": None,
    "return loaded('words')": "random: words.weight.",
    "return loaded()": None,
    "return loaded(assign=True)": None,
    "return loaded('spare')": None,
    "m = loaded('head'); m.head.weight.data = torch.eye(3, 8); return m": None,
    "m = loaded('head'); m.head.weight.data.fill_(0.5); return m": None,
    "m = Net(); m(samples()[0]).relu().sum().backward(); return m": None,  # It trains.
    "torch.manual_seed(0); return Net()": None,  # A model for a test.
}


@pytest.mark.parametrize("line", BUILDERS)
def test_a_callable_must_load_the_weights_that_reach_the_output(tmp_path, line):
    (file := tmp_path / "net.py").write_text(f"{SOURCE}    {line}\n")
    exec(file.read_text(), names := {})
    torch.save(names["Net"]().state_dict(), f"{file}.pth")
    job = portbook.Job.from_recipe({"model": f"{file}:build", "calibration": f"{file}:samples"})
    assert codes(job.findings(1)) == []
    errors = job.findings(5).errors
    assert codes(errors) == (["no-checkpoint"] if BUILDERS[line] else [])
    assert all(BUILDERS[line] in error.message for error in errors)


def test_a_hub_model_with_no_weights():
    keys = {"model": "timm:test_resnet", "input_shape": [1, 3, 32, 32], "target": "cuda"}
    job = portbook.Job.from_recipe(keys, model_args={"pretrained": False})
    assert codes(job.findings(5)) == ["no-checkpoint"]


def layers():
    return nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4))


def noise(*shape):
    return torch.randn(shape)


def adam_state():
    optimizer = torch.optim.Adam((model := layers()).parameters())
    model(noise(2, 4)).square().sum().backward()
    optimizer.step()
    return optimizer.state_dict()


@pytest.mark.parametrize(
    ("beside", "code"),
    [
        ({"lora": {"0.lora_A": noise(2, 4)}}, "unused-weights"),
        ({"scales": {"0.ia3": noise(4)}}, "unused-weights"),
        ({"head": nn.Linear(4, 9).state_dict()}, "unused-weights"),
        ({"best": layers().state_dict()}, "several-weights"),
        ({"ema": layers().state_dict()}, None),
        ({"ema": {"shadow": {"0.weight": noise(4, 4)}}}, None),
        ({"opt": adam_state(), "rng": torch.get_rng_state()}, None),
        ({"class_weights": noise(9), "history": noise(30, 2), "fixed_noise": noise(4, 9)}, None),
    ],
    ids=lambda value: str(list(value)) if isinstance(value, dict) else value,
)
def test_what_lies_beside_the_weights(tmp_path, beside, code):
    state = layers().state_dict()
    torch.save({"model": state, "state_dict": state} | beside, path := tmp_path / "w.pth")
    if code:
        with pytest.raises(ModelFault, match="weights_key: ") as fault:
            load_weights(layers(), path)
        assert codes(fault.value.findings) == [code]
    assert codes(load_weights(layers(), path, key="model" if code else None)) == []


def test_berts_gamma_and_beta_and_gpt2s_mask(tmp_path):
    state = layers().state_dict() | {"0.attn.bias": torch.ones(1, 1, 4, 4).tril()}
    state["1.gamma"], state["1.beta"] = state.pop("1.weight") * 3, state.pop("1.bias") + 2
    torch.save({f"bert.{key}": x for key, x in state.items()}, tmp_path / "w.pth")
    assert codes(load_weights(model := layers(), tmp_path / "w.pth")) == []
    assert model[1].weight.tolist() == [3] * 4 and model[1].bias.tolist() == [2] * 4
