"""An MLU's own rungs. They make up for having only two scales for each layer."""

from dataclasses import replace
from functools import cached_property

from ....graph.cost import costs_by_layer, sizes_of, total
from ....quantize.improve.choices import Choices
from ....quantize.improve.equalization import stream_gains
from ....quantize.improve.ladder import HARMLESS_DB, Ladder, is_same
from ....quantize.improve.smoothing import NoiseModel
from ....quantize.improve.validation import Validation
from .adapters import price_after
from .budget import Offer, best_offers, offers_for, with_offers


class MluLadder(Ladder):
    def __init__(self, model: NoiseModel, validation: Validation, has_firstconv: bool) -> None:
        super().__init__(model, validation)
        self.has_firstconv = has_firstconv
        self.saving = 0.0  # What the adapters that were tried last should save.

    def climb(self) -> None:
        self.stretch()
        super().climb()
        self.adapt(0)

    def stretch(self) -> None:
        """Give each filter a scale of its own, wherever a BatchNorm can undo that."""
        free = frozenset(name for name in self.graph.layers if price_after(self.graph, name) == 0)
        if free:
            choices = replace(self.choices, stretched=free)
            self.attempt("channel stretching", choices, worth=HARMLESS_DB)

    @cached_property
    def adapter_offers(self) -> tuple[Choices, list[Offer], int]:
        """The choices before any adapter, the adapters that would help, and the model's traffic."""
        offers = offers_for(self.model, self.choices)
        if self.has_firstconv:  # Nothing may come between the pixels and that conv.
            first = self.graph.layers[0]
            offers = [
                offer for offer in offers if offer.side == "after" or first not in offer.layers
            ]
        return self.choices, offers, total(costs_by_layer(self.graph, sizes_of(self.graph))).values

    def adapt(self, share: float) -> None:
        """Add the best adapters for this share of the model's own traffic."""
        free, offers, model_traffic = self.adapter_offers
        chosen = best_offers(offers, share * model_traffic)
        if (saving := sum(offer.saving for offer in chosen)) <= self.saving:
            return
        self.saving = saving
        choices = with_offers(self.model, free, chosen)
        if choices.carried:
            choices = stream_gains(self.model, self.streams, choices)
        # A range was clipped for the gain that it had then.
        clips = {
            point: clip
            for point, clip in self.choices.clips.items()
            if is_same(choices.gain_at(point), self.choices.gain_at(point))
        }
        name = f"{len(chosen)} adapters" if len(chosen) > 1 else "1 adapter"
        traffic = sum(offer.price for offer in chosen) / model_traffic
        self.attempt_gains(name, replace(choices, clips=clips), traffic)
