"""A sweep's variants, side by side."""

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes

from spikewise.report.charts.canvas import COLOURS, Chart, accuracy_axis, label, legend_above, name_columns
from spikewise.study.summary import SweepSummary

_RATES = {"f_q": "Q", "f_k": "K", "f_v": "V", "f_attn": "attention"}
_MOST_NAMED_VARIANTS = 16


def scores(summary: SweepSummary) -> Chart:
    chart = Chart("sweep", "Validation score", "The mean over seeds, and one standard deviation each way.")
    means, deviations = zip(*((v.score.mean or 0, v.score.sd or 0) for v in summary.variants), strict=True)
    with chart.draw() as axes:
        axes.errorbar(range(len(means)), means, deviations, fmt="o", color=COLOURS[0], capsize=3)
        _name_variants(axes, summary)
        accuracy_axis(axes, "Balanced accuracy")
    return chart


def attention(summary: SweepSummary) -> Chart:
    """Table 4 of the α-XNOR supplement, with a line for each layer."""
    chart = Chart(
        "attention", "Attention", "Each layer's firing rates, gain k and shift b, from attention.csv."
    )
    titles = {column: f"Firing rate of {name}" for column, name in _RATES.items()} | {"k": "k", "b": "b"}
    layers = max(len(variant.attention) for variant in summary.variants)
    with chart.draw_panels(3, 2, (5.2, 6)) as panels:
        for axes, (column, title) in zip(panels, titles.items(), strict=True):
            for layer, colour in enumerate(mpl.colormaps["viridis"](np.linspace(0.1, 0.8, layers))):
                values = [
                    v.attention[layer][column] if layer < len(v.attention) else np.nan
                    for v in summary.variants
                ]
                axes.plot(values, "o-", color=colour, markersize=3.5, label=f"Layer {layer + 1}")
            axes.set_title(title, fontsize=9)
            _name_variants(axes, summary)
            if axes not in panels[-2:]:
                axes.set(xlabel="", xticklabels=[])
        legend_above(panels[0], 4)
    return chart


def _name_variants(axes: Axes, summary: SweepSummary) -> None:
    if len(summary.variants) > _MOST_NAMED_VARIANTS:
        axes.set(xlabel="Variant, counted from 0")
        return
    name_columns(axes, [label(variant.name) for variant in summary.variants])
    axes.set(xlabel=", ".join(summary.keys))
