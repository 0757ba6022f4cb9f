"""Train the demo model: python scripts/train_demo.py (two minutes on one core).

In networks trained for weeks, a few filters end up far larger than the rest of their layer, and
that is what makes one int8 scale per layer costly. Two minutes of training leave filters too even
to teach from, so one filter in eight starts up to 150 times larger. BatchNorm hides that from the
float model.
"""

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from training import as_batch, train

from portbook.models import demo

torch.manual_seed(0)
model = demo.ShapeNet()
for layer in model.modules():
    if isinstance(layer, nn.Conv2d):
        large = layer.weight.data[::8]
        large *= torch.empty(len(large), 1, 1, 1).uniform_(30, 150)


def loss_of(seeds: range) -> Tensor:
    logits = model(as_batch([demo.picture(seed) for seed in seeds]))
    return nn.functional.cross_entropy(logits, torch.tensor([demo.label(seed) for seed in seeds]))


train(model, loss_of, steps=1200, batch=64, rate=4e-3)
save_file({name: tensor.contiguous() for name, tensor in model.state_dict().items()}, demo.WEIGHTS)
