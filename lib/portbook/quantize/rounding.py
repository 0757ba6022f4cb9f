"""Error-aware rounding, after GPTQ (Frantar et al., 2022).

Inputs are correlated, so the error of one rounded weight can be made up by those not yet rounded.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

DAMPING = 0.1  # Trust the correlations only so far: they come from few samples.
BLOCK = 1152  # Inputs are correlated in blocks of at most this many, which bounds time and memory.
CHUNK = 64


def in_blocks(rows: Tensor) -> Tensor:
    """(groups, rows, inputs) as (groups x blocks, rows, at most BLOCK), padded with zeros."""
    blocks = math.ceil(rows.shape[2] / BLOCK)
    rows = functional.pad(rows, [0, -rows.shape[2] % blocks])
    return rows.unflatten(2, (blocks, -1)).transpose(1, 2).flatten(0, 1)


def from_blocks(blocks: Tensor, groups: int, inputs: int) -> Tensor:
    """Undoes `in_blocks`."""
    return blocks.unflatten(0, (groups, -1)).transpose(1, 2).flatten(2)[..., :inputs]


class Factor(NamedTuple):
    """The correlations as `upper @ upper.T`, with the inputs in the order of their rounding."""

    order: Tensor
    upper: Tensor


def factor(correlations: Tensor) -> Factor:
    """The strongest inputs come first, while most others can still make up for them."""
    powers = correlations.diagonal(dim1=1, dim2=2)
    order = powers.argsort(dim=1, descending=True, stable=True)
    pairs = zip(correlations, order, strict=True)
    ordered = torch.stack([block[index][:, index] for block, index in pairs])
    # The mean would be an outlier's. The floor is for inputs that the samples never reached.
    floor = powers.median(1, keepdim=True).values + 1e-4 * powers.mean(1, keepdim=True) + 1e-20
    ordered.diagonal(dim1=1, dim2=2).mul_(1 + DAMPING).add_(DAMPING * floor)
    return Factor(order, torch.linalg.cholesky(ordered.flip(1, 2)).flip(1, 2))


def leftover_power(correlations: Tensor, groups: int, inputs: int) -> Tensor:
    """Of each input, the part that those after it cannot imitate. Only that picks up an error."""
    order, upper = factor(correlations)
    powers = upper.diagonal(dim1=1, dim2=2).square()
    powers = torch.empty_like(powers).scatter_(1, order, powers)
    return from_blocks(powers[:, None], groups, inputs).flatten()


def round_with_feedback(
    steps: Tensor, correlations: Tensor, gains: Tensor, groups: int, levels: int
) -> Tensor:
    """Whole numbers near `steps` that change the layer's output least. `gains` scale its inputs."""
    by_group = groups, len(steps) // groups, -1
    gain = in_blocks(gains.expand_as(steps).reshape(by_group)[:, :1])
    order, upper = factor(correlations * gain * gain.mT)
    # Each weight is corrected by the errors before it, times its row of this matrix.
    feedback = (upper / upper.diagonal(dim1=1, dim2=2)[:, None]).mT.contiguous()
    blocks = in_blocks(steps.reshape(by_group))
    order = order[:, None].expand_as(blocks)
    exact = blocks.gather(2, order).mT.contiguous()  # (blocks, inputs, outputs)
    errors = torch.zeros_like(exact)
    for start in range(0, exact.shape[1], CHUNK):
        chunk = slice(start, start + CHUNK)
        aims = exact[:, chunk].baddbmm(feedback[:, chunk, :start], errors[:, :start])
        for i in range(start, start + aims.shape[1]):
            rounded = aims[:, i - start].round().clamp_(-levels, levels)
            torch.sub(exact[:, i], rounded, out=errors[:, i])
            aims.addcmul_(feedback[:, chunk, i, None], errors[:, None, i])
    blocks = torch.empty_like(blocks).scatter_(2, order, (exact - errors).round().mT)
    return from_blocks(blocks, groups, steps[0].numel()).reshape(steps.shape).contiguous()
