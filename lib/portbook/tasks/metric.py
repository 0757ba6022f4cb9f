"""The user's own metric, for a job that portbook's tasks do not measure."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..core.findings import Finding, InputError, ModelFault, first_line
from ..core.tensors import Tensors

Entries = Sequence[object]  # One for each sample.


class OwnMetric(NamedTuple):
    name: str
    entry: Callable[[Tensors], object]  # From a sample's flat outputs to what `function` takes.
    function: Callable[[Entries, Entries, list[str]], float]

    def of(self, outputs: Entries, in_float: Entries, names: Sequence[str]) -> float:
        """On copies, since it is called many times and may write into them."""
        try:
            copies = copy.deepcopy(outputs), copy.deepcopy(in_float)
        except Exception as error:  # Each class refuses with a type of its own choice.
            message = f"What decode returns cannot be copied for metric ({first_line(error)})."
            raise InputError(message, "Return lists, dicts, numbers or tensors.") from None
        return self.function(*copies, list(names))

    def of_float(self, in_float: Entries, names: Sequence[str]) -> float:
        figure = self.of(in_float, in_float, names)
        if not math.isfinite(figure):
            message = f"metric returned {figure} for the float model, so no loss can be computed."
            fix = (
                "To score the float model, portbook passes its outputs as both arguments. Compare"
                " with your own ground truth, found by name, or clamp the result to a finite"
                " number."
            )
            raise InputError(message, fix)
        return figure

    def of_part(
        self, ported: Entries, in_float: Entries, names: Sequence[str], part: list[int]
    ) -> float:
        """The user's metric.

        With only a `part` of the samples ported. None is left out: a metric may pair them.
        """
        mixed = list(in_float)
        for index in part:
            mixed[index] = ported[index]
        figure = self.of(mixed, in_float, names)
        if not math.isfinite(figure):
            message = f"metric returned {figure} for the port, and a number for the float model."
            fix = "Let it return a low figure where the port gives no answer, such as no keypoint."
            raise ModelFault(Finding("not-finite", "error", message, fix))
        return figure
