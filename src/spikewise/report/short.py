"""Numbers, lists and names, written short."""

from collections.abc import Iterable, Sequence

import numpy as np

from spikewise.study.summary import Estimate, Spread

CHANCE_AUC = 0.5
# Those that a majority class cannot flatter come first.
METRICS = {
    "auc": "AUC",
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "f1": "F1",
    "mean_steps": "Mean steps",
    "energy_mj": "Energy (mJ)",
}
_COSTS = ("mean_steps", "energy_mj")
# Every other metric is a share, and is written as a percentage.
_FORMATS = {"auc": ".3f", "brier": ".3f", "lead": "+z.3f", "mean_steps": ".2f", "score": ".2f", "count": ","}


def number(value: float | None, metric: str = "share") -> str:
    if value is None:
        return "n/a"
    if metric == "energy_mj":
        if value < 1e-5:
            return "<0.00001"
        return np.format_float_positional(value, precision=3, fractional=False, trim="-")
    text = f"{100 * value:+z.1f}" if metric == "points" else format(value, _FORMATS.get(metric, ".1%"))
    return text.replace("-", "−")


def point(estimate: Estimate | None, metric: str = "share") -> str:
    return number(estimate.value if estimate else None, metric)


def interval(estimate: Estimate | None, metric: str = "share") -> str:
    """Empty for a cost that is the same for every sample."""
    if estimate is None:
        return ""
    low, high = number(estimate.low, metric), number(estimate.high, metric)
    return "" if low == high and metric in _COSTS else f"{low.removesuffix('%')} to {high}"


def with_interval(estimate: Estimate | None, metric: str = "share") -> str:
    ends = interval(estimate, metric)
    return point(estimate, metric) + (ends and f" ({ends})")


def spread(value: Spread, metric: str) -> str:
    return number(value.mean, metric) + ("" if value.sd is None else f" (sd {number(value.sd, metric)})")


def span(values: Sequence[float], style: str = ",") -> str:
    """What the folds had: one value, or the lowest to the highest."""
    return " to ".join(dict.fromkeys(format(value, style) for value in (min(values), max(values))))


def listed(items: Iterable[str]) -> str:
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last


def one_line(text: str) -> str:
    """Without line breaks, or the control characters that XML and TeX refuse."""
    return "".join(character if character.isprintable() else " " for character in text)
