"""What a model remembers of its data, so that a new input becomes the same kind of tensor."""

from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, PositiveInt, model_validator

from spikewise.data.archives import Archive
from spikewise.data.prepare import ScanSettings
from spikewise.data.stores import Resized, Store
from spikewise.errors import SpikewiseError

Kind = Literal["scans", "images", "arrays"]
_PIXEL_TYPES = ("uint8", "uint16")


class Preprocessing(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    kind: Kind
    shape: tuple[PositiveInt, ...]  # channels, then space
    scans: ScanSettings = ScanSettings()  # for scans only
    channels: tuple[str, ...] = ()  # the contrasts' names, if any were chosen
    value_range: tuple[float, float] = (0.0, 1.0)  # what becomes 0 and 1, unless the type has a fixed white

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


def value_range(archive: Archive) -> tuple[float, float]:
    """The training part's lowest and highest value, unless they already lie within 0 to 1."""
    low, high = archive.ranges.get("train") or next(iter(archive.ranges.values()))
    scaled = archive.rows.dtype in _PIXEL_TYPES or (low >= 0 and high <= 1) or low == high
    return (0.0, 1.0) if scaled else (low, high)
