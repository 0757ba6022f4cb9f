"""Train the ALBEF case's model on drawn pairs: python scripts/train_albef.py (a few minutes)."""

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from training import CASES, train

from portbook.core.samples import stack
from portbook.models import albef

torch.manual_seed(0)
model = albef.Albef()
nn.init.normal_(model.word_positions.weight, std=0.02)


def loss_of(seeds: range) -> Tensor:
    logits = model(*stack([albef.pair(seed) for seed in seeds]))
    return nn.functional.cross_entropy(logits, torch.tensor(seeds) % 2)


train(model, loss_of, steps=900, batch=32, rate=2e-3)
save_file(model.state_dict(), CASES / "albef.safetensors")
