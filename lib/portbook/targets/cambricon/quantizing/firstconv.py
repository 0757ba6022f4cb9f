"""firstconv: the chip takes raw 8-bit pixels, and normalises them inside the first conv."""

import torch
from torch import nn

from ....core.findings import InputError
from ....core.keys import Recipe
from ....core.samples import Samples
from ....graph import Graph
from ....graph.channels import module_of, users_of
from ....graph.graph import operator_name
from ....graph.plan import Pixels

OFF = "Set firstconv: false; the host then normalises the pixels."


def pixels_for(graph: Graph, samples: Samples, recipe: Recipe) -> Pixels | None:
    """None unless the recipe asks for firstconv. It is refused wherever the vendor refuses it."""
    if not recipe.firstconv:
        return None
    channels = first_conv(graph).in_channels
    if {len(recipe.mean), len(recipe.std)} - {1, channels}:
        message = f"firstconv needs one mean and one std, or one for each of {channels} channels."
        raise InputError(message, "Correct them in the recipe.", "firstconv")
    white = recipe.pixel_max or 255
    mean = white * torch.tensor(recipe.mean).expand(channels)
    std = white * torch.tensor(recipe.std).expand(channels)
    if min(mean.min(), std.min()) < 0 or max(mean.max(), std.max()) > 255:
        message = (
            "firstconv takes a mean and a std within 0..255 pixel values, and the recipe's come to"
            f" {[round(x, 1) for x in mean.tolist()]} and {[round(x, 1) for x in std.tolist()]}."
        )
        raise InputError(message, OFF, "firstconv")
    pixels = Pixels(mean.view(1, -1, 1, 1), std.view(1, -1, 1, 1))
    for (x,) in samples.spread(16):
        low, high = (x * pixels.std + pixels.mean).aminmax()
        if low < -0.5 or high > 255.5:
            message = (
                "firstconv takes pixels from 0 to 255, but with the recipe's mean and std undone, "
                f"the samples span {low:.4g} to {high:.4g}."
            )
            fix = "Set the mean and std that the samples were made with, or firstconv: false."
            raise InputError(message, fix, "firstconv")
    return pixels


def first_conv(graph: Graph) -> nn.Conv2d:
    inputs = graph.nodes.find_nodes(op="placeholder")
    if len(inputs) != 1:
        message = f"firstconv is for a model with one image as input, and this has {len(inputs)}."
        raise InputError(message, OFF, "firstconv")
    readers = users_of(inputs[0])
    if len(readers) == 1 and operator_name(readers[0]) == "point":
        readers = users_of(readers[0])
    conv = module_of(graph, readers[0]) if len(readers) == 1 else None
    if not isinstance(conv, nn.Conv2d) or len(graph.calls(str(readers[0].target))) > 1:
        names = {operator_name(node) or str(node.target) for node in readers} - {"point"}
        message = (
            "firstconv needs the image to go straight into one conv, and nowhere else. Here it "
            f"goes to {', '.join(sorted(names)) or 'several layers'}."
        )
        raise InputError(message, OFF, "firstconv")
    if conv.in_channels not in (1, 3, 4) or conv.groups != 1:
        message = (
            "firstconv takes a conv with 1, 3 or 4 input channels in one group;"
            f" {readers[0].target} has {conv.in_channels} in {conv.groups}."
        )
        raise InputError(message, OFF, "firstconv")
    return conv
