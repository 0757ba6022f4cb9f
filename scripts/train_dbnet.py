"""Train the OCR case's DBNet on rendered words: python scripts/train_dbnet.py (a few minutes)."""

import numpy as np
import torch
from torch import Tensor, nn
from training import CASES, as_batch, train

from portbook.models import dbnet, drawings

torch.manual_seed(0)
model = dbnet.DBNet()


def loss_of(seeds: range) -> Tensor:
    images, masks = zip(*map(drawings.page, seeds), strict=True)
    truth = torch.from_numpy(np.stack(masks))[:, None] / 255
    return nn.functional.binary_cross_entropy(model(as_batch(images)), truth)


train(model, loss_of, steps=1000, batch=8, rate=1e-2)
# As OCR training code saves it: from DataParallel, and wrapped with the state of the run.
weights = {f"module.{name}": tensor for name, tensor in model.state_dict().items()}
torch.save({"state_dict": weights, "global_step": 1000}, CASES / "dbnet.pth")
