"""Pictures of maps over their image. A volume is cut through its map's peak."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure, SubFigure

_STYLE = {
    "font.size": 9,
    "text.parse_math": False,
    "svg.hashsalt": "spikewise",
    "image.interpolation": "bilinear",
}
_WIDTH, _ROW_HEIGHT, _DPI = 6.4, 2.75, 130
_OPACITY = 0.85


class Overlay(NamedTuple):
    """A map [*space] and what it measures. A signed one is red above zero, blue below, and clear near it."""

    values: np.ndarray
    label: str
    signed: bool = True


def draw_maps(
    image: np.ndarray,
    overlays: Sequence[Overlay],
    affine: np.ndarray | None,
    title: str = "",
    kind: str = "png",
) -> bytes:
    """A PNG or SVG of each overlay on `image` [C, *space]. `affine` says that it is in standard space."""
    first = overlays[0].values
    peak = np.unravel_index(np.abs(first).argmax(), first.shape)
    rows, columns = (len(overlays), 1) if first.ndim == 3 else (1, len(overlays))
    heading = 0.2 * len(title.splitlines())
    with mpl.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure((_WIDTH, _ROW_HEIGHT * rows + heading), _DPI)
        cells = figure.add_gridspec(1 + rows, columns, height_ratios=[heading + 0.05, *[_ROW_HEIGHT] * rows])
        figure.add_subfigure(cells[0, :]).text(0.5, 0.4, title, ha="center", va="center")
        for cell, overlay in enumerate(overlays, start=columns):
            _draw_overlay(figure.add_subfigure(cells[cell]), image, overlay, peak, affine)
        content = io.BytesIO()
        figure.savefig(content, format=kind, metadata={"Date": None} if kind == "svg" else None)
    return content.getvalue()


def _draw_overlay(
    panel: SubFigure, image: np.ndarray, overlay: Overlay, peak: Sequence[np.intp], affine: np.ndarray | None
) -> None:
    low, high = min(image.min(), 0), np.percentile(image[image != 0], 99.5) if image.any() else 1
    grey = _cuts(np.clip((image.mean(0) - low) / ((high - low) or 1), 0, 1), peak, affine)
    values = _cuts(overlay.values, peak, affine)
    limit = float(np.abs(overlay.values).max()) or 1
    axes = panel.add_axes((0.01, 0.25, 0.98, 0.74))
    axes.set_axis_off()
    axes.imshow(grey, cmap="gray", vmin=0, vmax=1.3)  # dimmed, so that pale colours stand out
    shown = axes.imshow(
        values,
        cmap="RdBu_r" if overlay.signed else "inferno",
        vmin=-limit if overlay.signed else 0,
        vmax=limit,
        alpha=_OPACITY * (np.clip(np.abs(values) / limit * 4 - 0.2, 0, 1) if overlay.signed else 1),
    )
    bar = panel.colorbar(shown, panel.add_axes((0.2, 0.19, 0.6, 0.035)), orientation="horizontal")
    bar.locator = mpl.ticker.MaxNLocator(4, symmetric=overlay.signed)
    bar.set_label(overlay.label, labelpad=2)
    if overlay.values.ndim == 3:
        side, places = len(grey), peak if affine is None else (affine @ [*peak, 1])[:3]
        for axis, name in enumerate(("axis 0", "axis 1", "axis 2") if affine is None else "xyz"):
            left = (axis + 0.03) * side
            axes.text(left, 0.96 * side - 0.5, f"{name} = {places[axis]:.0f}", color="white")
            if axis and affine is not None:
                axes.text(left, 0.03 * side, "L", color="white", va="top")


def _cuts(values: np.ndarray, peak: Sequence[np.intp], affine: np.ndarray | None) -> np.ndarray:
    """An image as it is, or a volume's three slices side by side, each in a square."""
    if values.ndim == 2:
        return values
    side, squares = max(values.shape), []
    for axis, index in enumerate(peak):
        cut = np.rot90(values.take(index, axis), affine is not None)
        squares.append(np.pad(cut, [((side - size) // 2, (side - size + 1) // 2) for size in cut.shape]))
    return np.hstack(squares)
