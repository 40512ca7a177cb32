"""How the networks learned, and how busy their neurons are."""

from collections.abc import Sequence

from matplotlib.axes import Axes

from spikewise.report.charts.canvas import (
    COLOURS,
    Chart,
    accuracy_axis,
    label,
    name_rows,
    percentages,
    whole_numbers,
)
from spikewise.study.summary import Curve, LayerRate

_MOST_NAMED_LAYERS = 24
_CURVE_HEIGHT = 2.4


def learning_curves(name: str, curves: Sequence[Curve], colour: str) -> list[Chart]:
    folds = " A line for each fold." * (len(curves) > 1)
    loss = Chart(f"loss-{name}", "Training loss", f"The mean of each epoch.{folds}")
    with loss.draw(_CURVE_HEIGHT) as axes:
        _plot_epochs(axes, [curve.loss for curve in curves], colour)
        axes.set(ylabel="Loss")
    if not any(curve.accuracy for curve in curves):
        return [loss]
    accuracy = Chart(f"validation-{name}", "Validation", f"On data kept out of training.{folds}")
    with accuracy.draw(_CURVE_HEIGHT) as axes:
        _plot_epochs(axes, [curve.accuracy for curve in curves], colour)
        accuracy_axis(axes, "Balanced accuracy")
    return [loss, accuracy]


def firing_rates(layers: Sequence[LayerRate]) -> Chart:
    chart = Chart("firing-rates", "Firing rates", "The share of each layer's neurons that fire at a step.")
    is_named = len(layers) <= _MOST_NAMED_LAYERS
    with chart.draw(0.7 + 0.19 * min(len(layers), _MOST_NAMED_LAYERS)) as axes:
        first = 0 if is_named else 1
        axes.barh(range(first, first + len(layers)), [layer.rate for layer in layers], 0.7, color=COLOURS[0])
        if is_named:
            name_rows(axes, [label(layer.name, 28) for layer in layers])
        else:
            axes.set(ylabel="Layer", ylim=(len(layers) + 0.5, 0.5))
        axes.set(xlabel="Firing rate", xlim=(0, max(0.1, axes.get_xlim()[1])))
        percentages(axes.xaxis)
    return chart


def _plot_epochs(axes: Axes, runs: Sequence[dict[int, float]], colour: str) -> None:
    opacity = 1 if len(runs) == 1 else 0.55
    for run in runs:
        axes.plot(list(run), list(run.values()), ".-" if len(run) <= 20 else "-", color=colour, alpha=opacity)
    axes.set(xlabel="Epoch")
    whole_numbers(axes.xaxis)
