"""Figures and widgets. Each widget only explores a result, and a figure shows the same."""

from .figures import (
    errors_by_layer,
    file_sizes,
    ladder,
    layer_histograms,
    operator_counts,
    trace_errors,
)
from .form import recipe_form
from .predictions import first_answer, predictions, show_samples
from .saved import saved_answer
from .summaries import bill, excerpt, saved_tensors, saved_widths, trial
from .widgets import bits_switch, layer_picker, prediction_pager

__all__ = [
    "bill",
    "bits_switch",
    "errors_by_layer",
    "excerpt",
    "file_sizes",
    "first_answer",
    "ladder",
    "layer_histograms",
    "layer_picker",
    "operator_counts",
    "prediction_pager",
    "predictions",
    "recipe_form",
    "saved_answer",
    "saved_tensors",
    "saved_widths",
    "show_samples",
    "trace_errors",
    "trial",
]
