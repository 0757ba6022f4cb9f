"""Spend a budget of memory traffic on the adapters that remove most noise for each value moved."""

from dataclasses import replace
from typing import Literal, NamedTuple

from torch import Tensor

from ....quantize.improve.choices import Adapter, Choices
from ....quantize.improve.inlets import inlets
from ....quantize.improve.smoothing import Noise, NoiseModel, best_gain, noise_at
from ..torch13.limits import MOST_NORM_CHANNELS
from .adapters import price_after, price_before

LEAST_SHARE = 0.002  # Of all the noise. An adapter that removes less is not worth an operator.


class Offer(NamedTuple):
    """One adapter. Offers with the same side and layers exclude each other."""

    side: Literal["before", "after"]
    layers: tuple[str, ...]
    price: int  # Values moved, per frame.
    saving: float  # Of the noise at the model's output, as predicted.
    adapter: Adapter | None = None  # For one before the layers.


def inlet_noises(
    model: NoiseModel, layers: tuple[str, ...], stretched: frozenset[str], centred: bool
) -> list[Noise]:
    """Of the input that these layers share, and of their weights."""
    noises = []
    for name in layers:
        noises += model.of_point(model.graph.point_of[name], centred)
        noises += model.of_columns(name, name in stretched)
    return noises


def offers_for(model: NoiseModel, choices: Choices) -> list[Offer]:
    """Every adapter that is worth an operator."""
    graph, offers, all_noise = model.graph, [], 0.0
    for inlet in inlets(graph):
        plain = inlet_noises(model, inlet.layers, choices.stretched, centred=False)
        layer = graph.modules[inlet.layers[0]]
        if not plain or layer.weight.shape[1] * getattr(layer, "groups", 1) > MOST_NORM_CHANNELS:
            continue
        now = noise_at(plain, choices.carried.get(graph.point_of[inlet.layers[0]]))
        all_noise += now
        prices = {centred: price_before(graph, inlet, centred) for centred in (True, False)}
        for centred in (True, False) if prices[False] < prices[True] else (True,):
            best = best_gain(inlet_noises(model, inlet.layers, choices.stretched, centred))
            adapter = Adapter(best.gain.to(model.device), centred)
            offers.append(Offer("before", inlet.layers, prices[centred], now - best.noise, adapter))
    for name in graph.layers:
        price = price_after(graph, name)
        # A free one is left only if its rung was dropped. Beside the others, it gets a second try.
        if name not in choices.stretched and price is not None:
            gain = likely_gain(name, offers, price, choices.carried.get(graph.point_of[name]))
            saving = model.saved_by_stretching(name, gain, choices.row_gains.get(name))
            offers.append(Offer("after", (name,), price, saving))
    # In a transformer, the free ones remove nearly all, and the rest is judged by what is left.
    saved_for_free = sum(max(0, offer.saving) for offer in offers if not offer.price)
    least = LEAST_SHARE * (all_noise - saved_for_free)
    return [offer for offer in offers if offer.saving > (least if offer.price else 0)]


def likely_gain(
    name: str, offers: list[Offer], price: int, carried: Tensor | None
) -> Tensor | None:
    """At a layer's input. If its output gets an adapter, a cheaper one there is chosen too."""
    for offer in offers:
        if offer.adapter and name in offer.layers and offer.price <= price and offer.saving > 0:
            return offer.adapter.gain
    return carried


def best_offers(offers: list[Offer], budget: float) -> list[Offer]:
    """Greedily. A second adapter for the same layers is judged by what it adds to the first."""
    chosen: dict[tuple, Offer] = {}

    def extra(offer: Offer) -> tuple[float, int]:
        owned = chosen.get((offer.side, offer.layers))
        if not owned:
            return offer.saving, offer.price
        return offer.saving - owned.saving, offer.price - owned.price

    while open_offers := [
        offer for offer in offers if extra(offer)[0] > 0 and extra(offer)[1] <= budget
    ]:
        best = max(open_offers, key=lambda offer: extra(offer)[0] / max(extra(offer)[1], 1e-9))
        budget -= extra(best)[1]
        chosen[best.side, best.layers] = best
    return list(chosen.values())


def with_offers(model: NoiseModel, choices: Choices, chosen: list[Offer]) -> Choices:
    newly_stretched = {offer.layers[0] for offer in chosen if offer.side == "after"}
    stretched = choices.stretched | newly_stretched
    adapters: dict[str, Adapter] = {}
    for offer in chosen:
        if not (adapter := offer.adapter):
            continue
        if newly_stretched.intersection(offer.layers):  # Its weights now allow more gain.
            best = best_gain(inlet_noises(model, offer.layers, stretched, adapter.centred))
            adapter = Adapter(best.gain.to(model.device), adapter.centred)
        adapters |= {model.graph.point_of[name]: adapter for name in offer.layers}
    return replace(choices, adapters=adapters, stretched=stretched)
