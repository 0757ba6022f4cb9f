"""Build a model of timm or torchvision by its name."""

import inspect
from typing import Any

from torch import nn

from ..core.findings import InputError, nearest
from .code import user_code

HUBS = ("timm", "torchvision")


def hub_model(hub: str, name: str, arguments: Any, pretrained: bool) -> nn.Module:
    import torchvision  # These two take seconds to import, and most recipes need neither.

    if hub == "timm":
        import timm

        names = timm.list_models()
        build = timm_model
    else:
        names = torchvision.models.list_models()
        build = torchvision_model
    if name.partition(".")[0] not in names and ":" not in name:
        raise InputError(f"{hub} has no model {name!r}.", nearest(name, names))
    try:
        with user_code(f"Building {hub}:{name}"):
            return build(name, arguments, pretrained)
    except InputError as error:
        fix = "Check model_args. If the weights cannot be downloaded, name a local checkpoint."
        raise InputError(error.finding.message, fix) from None


def timm_model(name: str, arguments: dict[str, Any], pretrained: bool) -> nn.Module:
    """Build a model of timm.

    With ImageNet's class names, if it has the hub's own weights for those classes.
    """
    import timm

    arguments = {"pretrained": pretrained} | arguments
    model = timm.create_model(name, **arguments)
    if pretrained and arguments["pretrained"] and getattr(model, "num_classes", 0) == 1000:
        describe = timm.data.ImageNetInfo("imagenet-1k").index_to_description
        vars(model)["names"] = [describe(index).partition(",")[0] for index in range(1000)]
    return model


def torchvision_model(name: str, arguments: dict[str, Any], pretrained: bool) -> nn.Module:
    """Build a model of torchvision. With its class names, if it has the default weights."""
    from torchvision import models

    defaults = {"weights": "DEFAULT" if pretrained else None}
    if "weights_backbone" in inspect.signature(models.get_model_builder(name)).parameters:
        defaults["weights_backbone"] = None
    model = models.get_model(name, **defaults | arguments)
    if pretrained and "weights" not in arguments:
        vars(model)["names"] = models.get_model_weights(name).DEFAULT.meta.get("categories", [])
    return model
