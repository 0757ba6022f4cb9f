"""The training loop that the train_*.py scripts share."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from tqdm import trange

CASES = Path(__file__).resolve().parents[1] / "notebooks" / "cases"
FIRST_SEED = 10_000  # Lower seeds draw the calibration and evaluation samples.


def as_batch(images: Sequence[Image.Image]) -> Tensor:
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255


def train(
    model: nn.Module, loss_of: Callable[[range], Tensor], steps: int, batch: int, rate: float
) -> None:
    """Every batch is drawn anew from its own seeds, so nothing is seen twice."""
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, total_steps=steps)
    model.train()
    for step in (progress := trange(steps, mininterval=10)):
        loss = loss_of(range(FIRST_SEED + step * batch, FIRST_SEED + (step + 1) * batch))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        progress.set_postfix(loss=loss.item(), refresh=False)
    model.eval()
