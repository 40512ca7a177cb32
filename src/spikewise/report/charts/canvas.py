"""What all charts share. Each is small, so that it stays legible on a phone and in one column of a paper."""

import io
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from spikewise.report.short import one_line
from spikewise.study.summary import Estimate

# First Okabe and Ito's colours, which stay distinct with colour blindness.
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"),
    *("#8c6d31", "#882255", "#999933", "#332288", "#999999"),
)
INK, MUTED = "#1b2430", "#5b6675"
GUIDE: dict[str, Any] = {"color": "#8f99a6", "linestyle": ":", "linewidth": 1}
WIDTH, HEIGHT = 4.2, 3.1
_STYLE = {
    "font.size": 9.5,
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "text.parse_math": False,
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": "#c3cad4",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#edf0f4",
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "legend.columnspacing": 1.2,
    "legend.handlelength": 1.6,
    "svg.fonttype": "none",  # text stays text, so it can be edited and the viewer finds a font for any script
    "svg.hashsalt": "spikewise",
}


@dataclass
class Chart:
    """`name` is that of its file."""

    name: str
    title: str
    caption: str
    svg: str = ""

    @contextmanager
    def draw(self, height: float = HEIGHT) -> Iterator[Axes]:
        with self.draw_panels(1, 1, (WIDTH, height)) as (axes,):
            yield axes

    @contextmanager
    def draw_models(self, count: int) -> Iterator[Axes]:
        """With a legend of up to `count` models above the plot, which keeps its size."""
        with self.draw(HEIGHT + 0.18 * ((count - 1) // 3)) as axes:
            yield axes
            legend_above(axes)

    @contextmanager
    def draw_panels(self, rows: int, columns: int, size: tuple[float, float]) -> Iterator[list[Axes]]:
        """Yield axes to draw on, whatever the user's matplotlibrc says. `svg` is set when the block ends."""
        with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            figure = Figure(figsize=size, layout="constrained")
            yield list(figure.subplots(rows, columns, squeeze=False).flat)
            text = io.StringIO()
            figure.savefig(text, format="svg", metadata={"Date": None})
            self.svg = text.getvalue()


def colours(names: Iterable[str]) -> dict[str, str]:
    return dict(zip(names, cycle(COLOURS)))


def label(text: str, longest: int = 20) -> str:
    """A user's name, short enough to leave room for the plot."""
    text, half = one_line(text), longest // 2
    return text if len(text) <= longest else f"{text[:half]}…{text[1 - half :]}"


def percentages(*scales: Axis) -> None:
    for scale in scales:
        scale.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        scale.set_major_formatter(lambda share, _: f"{round(100 * share, 3):zg}%")


def accuracy_axis(axes: Axes, title: str = "Accuracy") -> None:
    """At least ten points of range, so that one sample's worth of difference does not look large."""
    low, high = axes.get_ylim()
    bottom = max(0, min(low, (low + high) / 2 - 0.05, 0.91))
    axes.set(ylabel=title, ylim=(bottom, min(1.01, max(high, bottom + 0.1))))
    percentages(axes.yaxis)


def whole_numbers(scale: Axis) -> None:
    scale.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def legend_above(axes: Axes, columns: int = 3) -> None:
    axes.figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=columns)


def forest(axes: Axes, rows: Iterable[tuple[str, Estimate | None, str]], guide: float) -> None:
    """A row for each name, estimate and colour, with a dotted line at `guide`."""
    names = []
    axes.axvline(guide, **GUIDE)
    for row, (name, estimate, colour) in enumerate(rows):
        names.append(name)
        if estimate:
            axes.plot([estimate.low, estimate.high], [row, row], color=colour, linewidth=2)
            axes.plot(estimate.value, row, "o", color=colour)
    name_rows(axes, names)
    axes.locator_params("x", nbins=6)


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    """Label the rows 0, 1, ... from the top."""
    axes.set_yticks(range(len(names)), names)
    axes.grid(False, axis="y")
    axes.tick_params(axis="y", length=0, labelcolor=INK)
    axes.set(ylim=(len(names) - 0.5, -0.5))


def name_columns(axes: Axes, names: Sequence[str]) -> None:
    crowded = len(names) * max(map(len, names)) > 36
    axes.set_xticks(range(len(names)), names, rotation=35 * crowded, ha="right" if crowded else "center")
    axes.tick_params(axis="x", length=0, labelcolor=INK)
    axes.set(xlim=(-0.5, len(names) - 0.5))
