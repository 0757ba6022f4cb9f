"""Test inputs for a saved folder: like the samples in shape and range, and with nothing of them."""

from collections.abc import Iterator
from contextlib import suppress

import torch
from torch import Tensor

from ..core.findings import Finding, ModelFault
from ..core.tensors import SAME, Tensors, relative_error, run_copy, run_model, shapes_of
from .parts import Parts

MOST_TESTS = 6
STEPS = 8  # A range is cut at so many quantiles, and a value is drawn between two of them.
# Ids must not show which word stands where, so they are drawn from one range if the model allows.
# But a mask may have to start with its ones, and each column of a table may have its own range.
WAYS_FOR_INTEGERS = 6 * ["freely"] + 6 * ["sorted"] + 6 * ["by column"]
IMPOSSIBLE = Finding(
    "private-samples",
    "error",
    "The model fails on made-up inputs, so the folder's test inputs would have to be real samples.",
    "Set keep_samples: true. Whoever gets the folder then gets up to six of your samples.",
)


def real_tests(parts: Parts) -> list[Tensors]:
    """Two samples of the usual shape, and one of each of a few others."""
    real = parts.examples.samples
    others = [sample for sample in real[2:] if shapes_of(sample) != shapes_of(real[0])]
    return [*real[:2], *others][:MOST_TESTS]


def shipped_inputs(parts: Parts) -> list[Tensors]:
    real = real_tests(parts)
    if parts.recipe.keep_samples:
        return real
    makers = {shapes_of(sample): made_up(parts, sample) for sample in real}
    tests = list(filter(None, (next(makers[shapes_of(sample)], None) for sample in real)))
    if not tests or shapes_of(tests[0]) != shapes_of(real[0]):
        raise ModelFault(IMPOSSIBLE)
    return tests


def made_up(parts: Parts, like: Tensors) -> Iterator[Tensors]:
    """Inputs of these shapes on which the model works. They are the same for every save."""
    samples = parts.samples
    names = [name for name in samples.names if samples.shapes[name] == shapes_of(like)]
    pools = [[columns_of(x) for x in sample] for sample in (like, *samples.only(names).spread(16))]
    by_input = [torch.cat(pool, 1) for pool in zip(*pools, strict=True)]
    is_finite = all(x.isfinite().all() for x in run_copy(parts.model, like))
    for seed, way in enumerate(WAYS_FOR_INTEGERS):
        generator = torch.Generator().manual_seed(seed)
        inputs = tuple(drawn(*pair, way, generator) for pair in zip(like, by_input, strict=True))
        with suppress(Exception):  # The model may refuse these values in any way.
            outputs = run_copy(parts.model, inputs)
            if is_finite and not all(x.isfinite().all() for x in outputs):
                continue
            # An accepted fault may have frozen a branch.
            traced = run_model(parts.trace.module, inputs) if parts.trace else outputs
            if relative_error(outputs, traced) <= SAME:
                yield inputs


def columns_of(x: Tensor) -> Tensor:
    """Some of the values, in one row for each channel or feature."""
    rows = x.transpose(0, 1).flatten(1) if x.dim() > 1 else x.reshape(1, -1)
    return rows[:, :: (rows.numel() // 2**16) | 1].double().nan_to_num(0, 1e30, -1e30)


def drawn(like: Tensor, pool: Tensor, way: str, generator: torch.Generator) -> Tensor:
    """Noise whose values are spread as those in the pool are."""
    if not like.numel():
        return like
    is_whole = pool.equal(pool.round())
    is_picture = like.dim() > 2 and like.shape[1] <= 4
    is_by_column = like.dim() == 2 and (not is_whole or way == "by column")
    if pool.shape[1] < STEPS or not (is_picture or is_by_column):
        pool = pool.reshape(1, -1)
    quantiles = pool.quantile(torch.linspace(0, 1, STEPS + 1, dtype=torch.double), dim=1).T
    places = STEPS * torch.special.ndtr(noise(like.shape, generator))
    below = places.floor().long().clamp(max=STEPS - 1)
    row = torch.arange(len(pool)).view(-1, *[1] * (like.dim() - 2)) if len(pool) > 1 else 0
    values = torch.lerp(quantiles[row, below], quantiles[row, below + 1], places - below)
    if is_whole and way == "sorted":
        values = values.sort(-1, descending=True).values
    return (values.round() if is_whole else values).to(like.dtype).contiguous()


def noise(shape: torch.Size, generator: torch.Generator) -> Tensor:
    """About normal. For a picture, it has its own pattern, colours and light.

    White noise would look the same to a model each time, and give nearly the same outputs.
    """
    values = torch.randn(shape, generator=generator, dtype=torch.double)
    blur, stripes, edges, light = torch.rand(4, generator=generator).tolist()
    if len(shape) > 3 and shape[2:].numel() > 16:
        clouds = blurred(values[:, :1], 1.5 + blur)
        pattern = torch.tanh((1 + 8 * edges) * torch.sin(clouds * 40**stripes))
        tints = torch.randn(shape[1], *[1] * (len(shape) - 2), generator=generator)
        values = 0.5 * blurred(values, 1.3) + (0.7 + tints / 5) * pattern + tints / 4
    return values + light - 0.5


def blurred(x: Tensor, power: float) -> Tensor:
    """As in a photo, a wave is the weaker the shorter it is."""
    axes, sizes = list(range(2, x.dim())), x.shape[2:]
    waves = torch.meshgrid([torch.fft.fftfreq(size) for size in sizes], indexing="ij")
    frequency = torch.stack(waves).norm(dim=0).clamp(min=1 / max(sizes))
    x = torch.fft.ifftn(torch.fft.fftn(x, dim=axes) / frequency**power, dim=axes).real
    return (x - x.mean()) / x.std()
