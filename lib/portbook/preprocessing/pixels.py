"""The ways in which models take their pixels, and how to get from one to another."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..core.keys import Recipe
from ..core.tensors import Tensors

Values = tuple[float, ...]  # One for each channel, or one for all.


@dataclass(frozen=True)
class Scaling:
    """The recipe's keys of these names: pixels in 0..1 go in as (pixels - mean) / std."""

    mean: Values
    std: Values
    channel_order: str = "rgb"

    def swapped(self) -> "Scaling":
        return replace(self, channel_order="bgr" if self.channel_order == "rgb" else "rgb")

    def span(self) -> tuple[float, float]:
        """Of the model's input, from black to white."""
        mean, std = torch.tensor(self.mean), torch.tensor(self.std)
        return float((-mean / std).min()), float(((1 - mean) / std).max())

    def is_filled_by(self, pictures: list[Tensor], slack: float) -> bool:
        """Whether they use over half of its span, and leave it by no more than this share."""
        black, white = self.span()
        low, high = span_of(pictures)
        outside = max(black - low, high - white) / (white - black)
        return outside < slack and (high - low) / (white - black) > 0.55


def over(values: Values, divisor: float) -> Values:
    return tuple(value / divisor for value in values)


UNIT = Scaling((0.0,), (1.0,))
BYTES = Scaling((0.0,), (1 / 255,))
CAFFE = Scaling(over((104, 117, 123), 255), (1 / 255,), "bgr")
USUAL = (  # The narrowest first.
    UNIT,
    Scaling((0.5,), (0.5,)),
    Scaling((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    BYTES,
    Scaling((0.5,), (1 / 255,)),
    CAFFE,
)


@dataclass(frozen=True)
class Change:
    """Turns a sample that was made with one scaling into what another would have given."""

    old: Scaling
    new: Scaling
    position: int  # Of the picture, among the model's inputs.
    by_keys: bool  # portbook does the preprocessing. If not, the samples are tensors already.

    @property
    def swaps(self) -> bool:
        return self.old.channel_order != self.new.channel_order

    @property
    def only_swaps(self) -> bool:
        return self.swaps and self.old.span() == self.new.span()

    def gain_and_offset(self) -> tuple[Tensor, Tensor]:
        """Of each channel, after any swap."""
        old_mean = torch.tensor(self.old.mean, dtype=torch.double)
        old_std = torch.tensor(self.old.std, dtype=torch.double)
        new_mean = torch.tensor(self.new.mean, dtype=torch.double)
        new_std = torch.tensor(self.new.std, dtype=torch.double)
        if self.swaps:
            old_mean = old_mean.flip(0)
            old_std = old_std.flip(0)
        return old_std / new_std, (old_mean - new_mean) / new_std

    def __call__(self, sample: Tensors) -> Tensors:
        x = sample[self.position]
        if self.swaps:
            x = x.flip(1)
        gain, offset = self.gain_and_offset()
        changed = x * gain.to(x.dtype).view(-1, 1, 1) + offset.to(x.dtype).view(-1, 1, 1)
        return (*sample[: self.position], changed, *sample[self.position + 1 :])

    @property
    def fix(self) -> str:
        if not self.by_keys:
            return f"Where the samples are made, write x = {self.code()}."
        old, new = vars(self.old), vars(self.new)
        keys = [f"{key}: {key_text(new[key])}" for key in new if new[key] != old[key]]
        return f"Set {' and '.join(keys)}."

    def code(self) -> str:
        """The change as an expression of the picture `x`."""
        gain, offset = self.gain_and_offset()
        text = "x[:, [2, 1, 0]]" if self.swaps else "x"
        if (gain < 0.999).all():
            text += f" / {tensor_text(1 / gain)}"
        elif ((gain - 1).abs() > 0.001).any():
            text += f" * {tensor_text(gain)}"
        if (offset.abs() > 1e-6).any():
            text += f" - {tensor_text(-offset)}" if offset[0] < 0 else f" + {tensor_text(offset)}"
        return text


def key_text(value: Values | str) -> str:
    if isinstance(value, str):
        return value
    texts = [number_text(number) for number in value]
    if len(set(texts)) == 1:
        return texts[0]
    return f"[{', '.join(texts)}]"


def number_text(number: float) -> str:
    if abs(255 * number - 1) < 1e-3:
        return "1/255"
    return f"{number:.4g}"


def tensor_text(values: Tensor) -> str:
    texts = [f"{value:.4g}" for value in values.tolist()]
    if len(set(texts)) == 1:
        return texts[0]
    return f"torch.tensor([{', '.join(texts)}]).view(3, 1, 1)"


def no_change(samples: list[Tensors], recipe: Recipe) -> Change | None:
    """From the scaling that these samples have, to the same. None if they hold no picture."""
    positions = [position for position, x in enumerate(samples[0]) if is_picture(x)]
    if not positions:
        return None
    position = positions[0]
    if recipe.reads_images:
        scaling = Scaling(tuple(recipe.mean), tuple(recipe.std), recipe.channel_order)
    else:
        scaling = likely_scaling([sample[position] for sample in samples])
    return Change(scaling, scaling, position, by_keys=recipe.reads_images)


def is_picture(x: Tensor) -> bool:
    return x.dim() == 4 and x.shape[1] in (1, 3) and x.is_floating_point()


def span_of(pictures: list[Tensor]) -> tuple[float, float]:
    return min(float(x.min()) for x in pictures), max(float(x.max()) for x in pictures)


def likely_scaling(pictures: list[Tensor]) -> Scaling:
    """The narrowest that they fill. A wrong guess only makes for changes that fit no better."""
    channels = pictures[0].shape[1]
    for scaling in USUAL:
        if len(scaling.mean) in (1, channels) and scaling.is_filled_by(pictures, slack=0.01):
            return scaling
    return UNIT


def changes(start: Change, channels: int) -> list[Change]:
    """What else the model may have been trained with, the smallest changes first."""
    old = start.old
    scalings = [
        old,
        replace(old, std=over(old.std, 255)),
        replace(old, std=over(old.std, 1 / 255)),
        *(replace(usual, channel_order=old.channel_order) for usual in USUAL),
    ]
    if max(old.mean) > 1:  # They were given for pixels in 0..255.
        scalings.insert(1, replace(old, mean=over(old.mean, 255), std=over(old.std, 255)))
    if channels == 3:
        flipped = replace(old.swapped(), mean=old.mean[::-1], std=old.std[::-1])
        swapped = [scaling.swapped() for scaling in scalings]
        # The smallest swap is one key in a recipe, and a plain flip in tensors.
        if start.by_keys:
            scalings += [*swapped, flipped]
        else:
            scalings += [flipped, *swapped]
    distinct: dict[str, Change] = {}
    for scaling in scalings:
        if {len(scaling.mean), len(scaling.std)} <= {1, channels}:
            change = replace(start, new=scaling)
            distinct.setdefault(change.code(), change)
    del distinct["x"]  # The change that changes nothing.
    return list(distinct.values())
