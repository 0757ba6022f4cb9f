"""How a target computes. This is all that the quantizer's core knows of it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Arithmetic:
    """By default, symmetric int8 with one scale for a layer's input and one for its weights."""

    # The usual width in bits, and the one for layers that need more. 32 means "stays float".
    widths: tuple[int, int] = (8, 32)
    weight_levels: int = 127  # The largest 8-bit weight.
    affine: bool = False  # It has a zero point for each input, and a scale for each output channel.
    integer_between_layers: bool = False  # So BatchNorm is folded, and outputs are rounded too.
    float_depthwise: bool = False  # Depthwise convs are not quantized.
    simulation_decides: bool = True  # The verdict is on step 3's score, not on the saved file's.

    @property
    def integer(self) -> bool:
        """If not, step 3 only shows what half precision would cost."""
        return self.widths[0] == 8

    @property
    def has_int16(self) -> bool:
        return self.widths[1] == 16
