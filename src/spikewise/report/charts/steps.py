"""What early exit saves, and what it loses."""

import matplotlib as mpl
import numpy as np
from matplotlib.ticker import LogLocator, NullFormatter

from spikewise.report.charts.canvas import (
    COLOURS,
    MUTED,
    Chart,
    accuracy_axis,
    colours,
    legend_above,
    percentages,
    whole_numbers,
)
from spikewise.report.short import number
from spikewise.study.summary import COVARIATES, ModelSummary, Summary

_RULES = {
    "fixed": ("o-", MUTED, "Fixed steps"),
    "threshold": ("s-", COLOURS[0], "Thresholds"),
    "chosen": ("*", COLOURS[1], "Own threshold"),
}


def accuracy_against_steps(name: str, model: ModelSummary) -> Chart:
    """VT-SNN's Figure 3a."""
    chart = Chart(f"steps-{name}", "Accuracy against steps", "Further up and to the left is better.")
    with chart.draw() as axes:
        for rule, (style, colour, label) in _RULES.items():
            points = np.array([(p.mean_steps, p.accuracy) for p in model.exit_points if p.rule == rule])
            axes.plot(*points.T, style, color=colour, label=label, markersize=11 if rule == "chosen" else 5)
        axes.set(xlabel="Mean steps")
        whole_numbers(axes.xaxis)
        accuracy_axis(axes)
        legend_above(axes)
    return chart


def exit_steps(name: str, model: ModelSummary) -> Chart:
    """VT-SNN's Figure 3b."""
    chart = Chart(f"exits-{name}", "Exit steps", "A stricter threshold stops fewer cases early.")
    points = [point for point in model.exit_points if point.rule != "fixed"]
    counts = np.array([point.exits for point in points])
    shares, steps = counts / counts.sum(1, keepdims=True), counts.shape[1]
    names = ["own" if point.setting is None else f"{point.setting:g}" for point in points]
    with chart.draw() as axes:
        for step, colour in enumerate(mpl.colormaps["Blues"](np.linspace(0.3, 0.95, steps))):
            label = f"Step {step + 1}" if steps <= 8 or step in (0, steps - 1) else None
            axes.bar(names, shares[:, step], 0.65, shares[:, :step].sum(1), color=colour, label=label)
        axes.set(xlabel="Exit threshold", ylabel="Share that stops", ylim=(0, 1))
        axes.grid(False, axis="x")
        percentages(axes.yaxis)
        legend_above(axes, 4)
    return chart


def accuracy_against_energy(summary: Summary) -> Chart:
    chart = Chart(
        "energy",
        "Accuracy against estimated energy",
        "A large dot is a model as it answers. Its line joins fixed numbers of steps.",
    )
    with chart.draw_models(len(summary.models)) as axes:
        for name, colour in colours(summary.models).items():
            model = summary.models[name]
            energy, accuracy = model.metrics["energy_mj"], model.metrics["accuracy"]
            if energy and accuracy and name != COVARIATES:  # it reads no scan
                fixed = [(p.energy_mj, p.accuracy) for p in model.exit_points if p.rule == "fixed"]
                axes.plot(*zip(*fixed, strict=True), marker=".", color=colour, linewidth=1)
                axes.plot(energy.value, accuracy.value, "o", color=colour, markersize=7, label=name)
        axes.set(xlabel="Energy of one answer (mJ)", xscale="log")
        low, high = axes.get_xlim()
        axes.set(xlim=(low / 1.5, high * 1.5))
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 20 * low else (1,), numticks=6))
        axes.xaxis.set_major_formatter(lambda value, _: number(value, "energy_mj"))
        axes.xaxis.set_minor_formatter(NullFormatter())
        accuracy_axis(axes)
    return chart
