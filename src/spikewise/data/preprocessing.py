"""What a model remembers of its data, so that a new input becomes the same kind of tensor."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, PositiveInt, model_validator

from spikewise.data.archives import Archive
from spikewise.data.prepare import PreparedScan, ScanSettings
from spikewise.data.stores import Resized, Store
from spikewise.errors import SpikewiseError

Kind = Literal["scans", "images", "arrays"]
_PIXEL_TYPES = ("uint8", "uint16")
_OTHER_SCALE = 5  # times beyond the peaks of the training scans


class Preprocessing(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    kind: Kind
    shape: tuple[PositiveInt, ...]  # channels, then space
    scans: ScanSettings = ScanSettings()  # for scans only
    channels: tuple[str, ...] = ()  # the contrasts' names, if any were chosen
    value_range: tuple[float, float] = (0.0, 1.0)  # what becomes 0 and 1, unless the type has a fixed white
    peaks: tuple[float, float] | None = None  # of a model's training scans, where nothing normalised them

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.shape) not in (3, 4) or self.value_range[0] >= self.value_range[1]:
            raise ValueError("the shape needs channels and 2 or 3 sides, and the value range must rise")
        return self

    def scale(self, rows: np.ndarray) -> np.ndarray:
        """Stored values as float32: pixels from 0 to 1, and scans as they were prepared."""
        low, high = (0, np.iinfo(rows.dtype).max) if rows.dtype.name in _PIXEL_TYPES else self.value_range
        values = rows.astype(np.float32, copy=False)
        return values if (low, high) == (0, 1) else (values - np.float32(low)) / np.float32(high - low)

    def trained_on(self, scans: Sequence[PreparedScan]) -> Self:
        """Remember the scale of scans in standard space, whose values reach the model as they are."""
        if not scans or self.scans.space != "standard":
            return self
        peaks = [_peak(scan) for scan in scans]
        return self.model_copy(update={"peaks": (min(peaks), max(peaks))})

    def judge_scale(self, scan: PreparedScan) -> PreparedScan:
        """The scan, flagged if its values are on another scale than those that the model was trained on."""
        if self.peaks is None:
            return scan
        (low, high), peak = self.peaks, _peak(scan)
        if low / _OTHER_SCALE <= peak <= high * _OTHER_SCALE:
            return scan
        doubt = (
            f"its values reach {peak:.3g}, but the training scans' reach {low:.3g} to {high:.3g}: "
            "bring it to their scale"
        )
        return replace(scan, poor_fit=True, notes=(*scan.notes, doubt))

    def require_kind(self, kind: Kind, where: object) -> None:
        takes_images = len(self.shape) == 3 and self.shape[0] in (1, 3)
        if {"scans": self.kind != "scans", "arrays": self.kind == "scans", "images": not takes_images}[kind]:
            raise SpikewiseError(
                f"{where}: the model was trained on {self.kind} of shape {self.shape}, so it cannot take "
                f"{kind}. Give it the kind of data that it was trained on."
            )

    def adapt(self, archive: Archive, where: object) -> Store:
        """An archive's rows in this shape, if they can be brought to it."""
        self.require_kind("arrays", where)
        rows, (low, high) = archive.rows, self.value_range
        pixels = rows.dtype in _PIXEL_TYPES
        values = np.array(list(archive.ranges.values()))
        if not pixels and (values.min() < low - 10 * (high - low) or values.max() > high + 10 * (high - low)):
            raise SpikewiseError(
                f"{where} holds values from {values.min():g} to {values.max():g}, but the training images "
                f"run from {low:g} to {high:g}. Save them all on one scale."
            )
        if rows.shape == self.shape:
            return rows
        if pixels and all(len(shape) == 3 and shape[0] in (1, 3) for shape in (rows.shape, self.shape)):
            return Resized(rows, self.shape)
        raise SpikewiseError(
            f"{where} holds samples of shape {rows.shape}, but the model takes {self.shape}, and only "
            "8- and 16-bit 2D images are resized. Save them in that shape."
        )


def _peak(scan: PreparedScan) -> float:
    return float(np.abs(np.load(scan.file)).max())


def value_range(archive: Archive) -> tuple[float, float]:
    """The training part's lowest and highest value, unless they already lie within 0 to 1."""
    low, high = archive.ranges.get("train") or next(iter(archive.ranges.values()))
    scaled = archive.rows.dtype in _PIXEL_TYPES or (low >= 0 and high <= 1) or low == high
    return (0.0, 1.0) if scaled else (low, high)
