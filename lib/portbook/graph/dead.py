"""Dead channels: weight decay has left them one value, whatever the input.

The BatchNorm after their next conv has seen no variance, and so has a gain of some hundreds. In
float that cancels. Where a target rounds the constant first, the gain magnifies the error.
"""

import torch
from torch import Tensor, nn

from .graph import Graph
from .plan import per_channel, per_column

FEWEST = 16  # Positions, to tell a dead channel from one that is flat by chance.


def fold_dead_channels(graph: Graph) -> None:
    """Move what they add into the bias of the conv that reads them. The outputs stay the same."""
    ends: dict[str, list[Tensor]] = {}
    generator = torch.Generator().manual_seed(0)

    def note(name: str, x: Tensor) -> Tensor:
        layer = graph.modules[name]
        # With padding, a constant adds less at the border.
        if isinstance(layer, nn.Conv2d) and layer.padding == (0, 0) and x[0, 0].numel() >= FEWEST:
            ends.setdefault(name, []).extend([x.amin((0, 2, 3)), x.amax((0, 2, 3))])
        return layer(x)

    def with_noise(name: str, x: Tensor) -> Tensor:
        """A layer's output with noise added.

        In every channel that has weights, since one may be silent on all but rare inputs.
        """
        y, layer = note(name, x), graph.modules[name]
        largest = layer.weight.abs().flatten(1).amax(1)
        has_weights = per_channel(layer, largest > 1e-5 * largest.max())
        return torch.randn(y.shape, generator=generator).where(has_weights, y)

    with torch.no_grad():
        graph.run(graph.example, at_layer=note)
        graph.run([x + 1 if x.is_floating_point() else x for x in graph.example], None, with_noise)
    for name, seen in ends.items():
        low, high = torch.stack(seen).aminmax(dim=0)
        is_dead = (high - low < 1e-5 * high.abs()) & high.isfinite()
        if is_dead.any():
            layer = graph.modules[name]
            added = (layer.weight * per_column(layer, high.where(is_dead, 0))).flatten(1).sum(1)
            bias = added if layer.bias is None else added + layer.bias
            layer.bias = nn.Parameter(bias, requires_grad=False)
            layer.weight.data = layer.weight * per_column(layer, ~is_dead)
