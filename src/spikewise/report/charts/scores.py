"""How well the models classify."""

import numpy as np

from spikewise.report.charts.canvas import (
    COLOURS,
    GUIDE,
    HEIGHT,
    WIDTH,
    Chart,
    colours,
    forest,
    label,
    name_columns,
    name_rows,
    whole_numbers,
)
from spikewise.report.short import CHANCE_AUC
from spikewise.report.tables import MOST_MATRIX_CLASSES, commonest_errors
from spikewise.study.summary import Breakdown, Summary

_SHOWN_ERRORS = 10


def roc(summary: Summary) -> Chart:
    classes = "" if summary.positive else "The mean over classes, each against the rest. "
    chart = Chart("roc", "ROC curve", f"{classes}The dotted line is chance.")
    with chart.draw_models(len(summary.models)) as axes:
        axes.plot([0, 1], [0, 1], **GUIDE)
        for name, colour in colours(summary.models).items():
            points, order = summary.models[name].roc, 3 if name == summary.default else 2
            rates = np.linspace(0, 1, len(points))
            axes.plot([0, *rates], [0, *points], color=colour, label=name, zorder=order, lw=order - 0.8)
        axes.set(xlabel="1 − specificity", ylabel="Sensitivity", xlim=(-0.02, 1), ylim=(0, 1.02))
    return chart


def aucs(summary: Summary) -> Chart:
    """Each model's AUC and, beneath them, the default model's lead over each other."""
    models = [(name, summary.models[name], colour) for name, colour in colours(summary.models).items()]
    leads = [(name, model.auc_lead, colour) for name, model, colour in models if model.auc_lead]
    paired = " Below are the paired differences: one that crosses zero settles nothing." * bool(leads)
    chart = Chart("auc", "AUC with its 95% interval", f"Chance is 0.5.{paired}")
    height = max(HEIGHT, 1.3 + 0.36 * len(models))
    with chart.draw_panels(1 + bool(leads), 1, (WIDTH, height)) as (above, *below):
        forest(above, [(name, model.metrics["auc"], colour) for name, model, colour in models], CHANCE_AUC)
        above.set(xlabel="AUC")
        for axes in below:
            forest(axes, leads, 0)
            axes.set(xlabel=f"Lead of {summary.default}")
    return chart


def confusion(summary: Summary) -> Chart:
    if len(summary.classes) > MOST_MATRIX_CLASSES:
        return _commonest_errors(summary)
    counts = np.array(summary.models[summary.default].confusion)
    shares, names = counts / counts.sum(1, keepdims=True).clip(1), [label(c.name) for c in summary.classes]
    chart = Chart("confusion", "Confusion", f"The answers of {summary.default}, shaded by share of the row.")
    with chart.draw() as axes:
        places, is_small = np.arange(len(names)), len(names) <= 4
        axes.pcolormesh(places, places, shares, cmap="Blues", vmin=-0.05, vmax=1.1, edgecolors="white")
        for (row, column), share in np.ndenumerate(shares):
            text = f"{counts[row, column]:,}" + f"\n{share:.0%}" * is_small
            colour = "white" if share > 0.55 else None
            axes.text(column, row, text, ha="center", va="center", color=colour, size=10 if is_small else 7)
        name_rows(axes, names)
        name_columns(axes, names)
        axes.set(xlabel="Prediction", ylabel="Label")
        axes.grid(False)
        axes.spines[:].set_visible(False)
    return chart


def subgroups(summary: Summary, breakdown: Breakdown, number: int) -> Chart:
    chart = Chart(
        f"subgroups-{number}",
        f"AUC by {breakdown.column}",
        f"That of {summary.default}, with its 95% interval, in groups that have several classes.",
    )
    rows = [(label(v.name), v.models[summary.default]["auc"], COLOURS[0]) for v in breakdown.levels]
    rows.append(("All", summary.models[summary.default].metrics["auc"], "black"))
    with chart.draw(0.8 + 0.24 * len(rows)) as axes:
        forest(axes, rows, CHANCE_AUC)
        axes.set(xlabel="AUC")
    return chart


def _commonest_errors(summary: Summary) -> Chart:
    errors = commonest_errors(summary)[:_SHOWN_ERRORS]
    chart = Chart("confusion", "Commonest errors", f"The label, then what {summary.default} called it.")
    with chart.draw() as axes:
        axes.barh(range(len(errors)), [count for *_, count in errors], 0.7, color=COLOURS[0])
        name_rows(
            axes, [f"{label(truth, 16)} → {label(called, 16)}" for truth, called, _ in errors] or ["None"]
        )
        axes.set(xlabel=summary.noun.capitalize())
        whole_numbers(axes.xaxis)
    return chart
