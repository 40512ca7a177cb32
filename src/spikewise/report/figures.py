"""The report's figures, as SVG. Each is small, so that it stays legible on a phone."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from spikewise.study.summary import Curve, ModelSummary, Summary, SweepSummary

# Okabe and Ito's colours, which stay distinct with colour blindness.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
_MUTED = "#5b6675"
_STYLE = {
    "font.size": 9,
    "text.parse_math": False,
    "text.color": "#1b2430",
    "axes.labelcolor": _MUTED,
    "axes.edgecolor": "#c3cad4",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#edf0f4",
    "xtick.color": _MUTED,
    "ytick.color": _MUTED,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "svg.hashsalt": "spikewise",
}
_RATES = {"f_q": "Q", "f_k": "K", "f_v": "V", "f_attn": "Attention"}


@dataclass
class Drawing:
    figure: Figure
    axes: list[Axes] = field(default_factory=list)
    svg: str = ""


@contextmanager
def _drawing(rows: int = 1, columns: int = 1, size: tuple[float, float] = (4.4, 3.3)) -> Iterator[Drawing]:
    """Yield a drawing whose `svg` is set when the block ends."""
    with mpl.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=size, layout="constrained")
        drawing = Drawing(figure, list(figure.subplots(rows, columns, squeeze=False).flat))
        yield drawing
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata={"Date": None})
        drawing.svg = text.getvalue()


def model_colours(summary: Summary) -> dict[str, str]:
    return {name: COLOURS[index % len(COLOURS)] for index, name in enumerate(summary.models)}


def roc(summary: Summary) -> str:
    with _drawing() as drawing:
        (axes,) = drawing.axes
        axes.plot([0, 1], [0, 1], color="#aab2bd", linestyle=":", linewidth=1)
        for name, colour in model_colours(summary).items():
            points = summary.models[name].roc
            rates, order = np.linspace(0, 1, len(points)), 3 if name == summary.default else 2
            axes.plot(
                [0, *rates], [0, *points], color=colour, label=name, zorder=order, linewidth=order - 0.8
            )
        axes.set(xlabel="1 − specificity", ylabel="Sensitivity", xlim=(-0.02, 1), ylim=(0, 1.02))
        axes.legend(loc="lower right")
    return drawing.svg


def auc_intervals(summary: Summary) -> str:
    with _drawing() as drawing:
        (axes,) = drawing.axes
        axes.axvline(0.5, color="#aab2bd", linestyle=":", linewidth=1)
        for row, (name, colour) in enumerate(model_colours(summary).items()):
            if auc := summary.models[name].metrics["auc"]:
                axes.plot([auc.low, auc.high], [row, row], color=colour, linewidth=2)
                axes.plot(auc.value, row, "o", color=colour)
        axes.set_yticks(range(len(summary.models)), list(summary.models))
        axes.set(xlabel="AUC", ylim=(len(summary.models) - 0.5, -0.5))
    return drawing.svg


def accuracy_by_steps(model: ModelSummary) -> str:
    """VT-SNN's Figure 3a."""
    styles: Mapping[str, tuple[str, str, str]] = {
        "fixed": ("o-", _MUTED, "Fixed steps"),
        "threshold": ("s-", COLOURS[0], "Threshold 0.6 to 0.9"),
        "chosen": ("*", COLOURS[1], "Model's own threshold"),
    }
    with _drawing() as drawing:
        (axes,) = drawing.axes
        for rule, (style, colour, label) in styles.items():
            points = np.array([(p.mean_steps, p.accuracy) for p in model.exit_points if p.rule == rule])
            axes.plot(*points.T, style, color=colour, label=label, markersize=11 if rule == "chosen" else 5)
        low, high = axes.get_ylim()
        # At least ten points of range, so that one sample's worth of difference does not look large.
        bottom = max(0, min(low, (low + high) / 2 - 0.05, 0.91))
        axes.set(xlabel="Mean steps", ylabel="Accuracy", ylim=(bottom, min(1.01, max(high, bottom + 0.1))))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        _percentages(axes)
        drawing.figure.legend(loc="outside upper center", ncols=2)
    return drawing.svg


def exit_steps(model: ModelSummary) -> str:
    """VT-SNN's Figure 3b."""
    points = [point for point in model.exit_points if point.rule != "fixed"]
    counts = np.array([point.exits for point in points])
    shares, steps = counts / counts.sum(1, keepdims=True), counts.shape[1]
    names = ["own" if point.setting is None else f"{point.setting:g}" for point in points]
    with _drawing() as drawing:
        (axes,) = drawing.axes
        for step, colour in enumerate(mpl.colormaps["Blues"](np.linspace(0.3, 0.95, steps))):
            label = f"Step {step + 1}" if steps <= 8 or step in (0, steps - 1) else None
            axes.bar(names, shares[:, step], 0.65, shares[:, :step].sum(1), color=colour, label=label)
        axes.set(xlabel="Exit threshold", ylabel="Share that stops", ylim=(0, 1))
        axes.grid(False, axis="x")
        _percentages(axes)
        drawing.figure.legend(loc="outside upper center", ncols=4)
    return drawing.svg


def training_loss(curves: list[Curve], colour: str) -> str:
    with _drawing(size=(4.4, 2.5)) as drawing:
        _plot_epochs(drawing.axes[0], [curve.loss for curve in curves], colour, "Training loss")
    return drawing.svg


def validation_accuracy(curves: list[Curve], colour: str) -> str:
    with _drawing(size=(4.4, 2.5)) as drawing:
        _plot_epochs(drawing.axes[0], [curve.accuracy for curve in curves], colour, "Balanced accuracy")
        _percentages(drawing.axes[0])
    return drawing.svg


def sweep_accuracy(summary: SweepSummary) -> str:
    accuracies = [variant.score for variant in summary.variants]
    with _drawing() as drawing:
        (axes,) = drawing.axes
        means, deviations = [a.mean or 0 for a in accuracies], [a.sd or 0 for a in accuracies]
        axes.errorbar(range(len(means)), means, deviations, fmt="o", color=COLOURS[0], capsize=3)
        _name_variants(axes, summary)
        axes.set(ylabel="Balanced accuracy")
        _percentages(axes)
    return drawing.svg


def sweep_attention(summary: SweepSummary) -> str:
    """Table 4 of the α-XNOR supplement, with a line for each layer."""
    titles = {column: f"Firing rate of {name}" for column, name in _RATES.items()} | {"k": "k", "b": "b"}
    layers = max(len(variant.attention) for variant in summary.variants)
    with _drawing(3, 2, size=(5.2, 6)) as drawing:
        for axes, (column, title) in zip(drawing.axes, titles.items(), strict=True):
            for layer, colour in enumerate(mpl.colormaps["viridis"](np.linspace(0.1, 0.8, layers))):
                values = [
                    v.attention[layer][column] if layer < len(v.attention) else np.nan
                    for v in summary.variants
                ]
                axes.plot(values, "o-", color=colour, markersize=3.5, label=f"Layer {layer + 1}")
            axes.set_title(title, fontsize=9)
            _name_variants(axes, summary)
        drawing.figure.legend(
            *drawing.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4
        )
    return drawing.svg


def _plot_epochs(axes: Axes, runs: list[dict[int, float]], colour: str, label: str) -> None:
    opacity = 1 if len(runs) == 1 else 0.55
    for run in runs:
        axes.plot(list(run), list(run.values()), ".-" if len(run) <= 20 else "-", color=colour, alpha=opacity)
    axes.set(xlabel="Epoch", ylabel=label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _name_variants(axes: Axes, summary: SweepSummary) -> None:
    names = [variant.name for variant in summary.variants]
    crowded = len("".join(names)) > 24
    axes.set_xticks(
        range(len(names)), names, rotation=35 if crowded else 0, ha="right" if crowded else "center"
    )
    axes.set(xlabel=", ".join(summary.keys), xlim=(-0.5, len(names) - 0.5))


def _percentages(axes: Axes) -> None:
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
