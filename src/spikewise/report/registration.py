"""How well the scans were registered, from the table and the contact sheets that the run left."""

import io
import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator
from PIL import Image

from spikewise.data.quality import POOR_FIT
from spikewise.data.tables import read_table
from spikewise.report.charts.canvas import COLOURS, GUIDE, Chart
from spikewise.report.table import Column, Table
from spikewise.study.fits import SHEET_COLUMNS, TABLE_FILE

_FEWEST_PICTURES, _MOST_PICTURES = 4, 24


class Picture(NamedTuple):
    name: str
    message: str
    jpeg: bytes


@dataclass(frozen=True)
class Registration:
    """`fits` has a row for each scan, worst first."""

    folder: Path
    fits: pd.DataFrame

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        """None if nothing was registered."""
        if not (folder / TABLE_FILE).exists():
            return None
        fits = read_table(folder / TABLE_FILE, ["path", "fit"])
        return cls(folder, fits.assign(fit=fits["fit"].astype(float), poor_fit=fits["poor_fit"] == "True"))

    @property
    def poor(self) -> int:
        return int(self.fits["poor_fit"].sum())

    def pictures(self) -> list[Picture]:
        """The poor fits and the worst of the others, cut from their sheets."""
        count = min(_FEWEST_PICTURES + self.poor + self.poor % 2, _MOST_PICTURES)
        pictures: list[Picture] = []
        for file in self.fits["picture"].head(count).unique():
            if not (self.folder / file).exists():  # they are participants' data, which one may well delete
                continue
            scans = self.fits[self.fits["picture"] == file]
            with Image.open(self.folder / file) as sheet:
                tiles = _tiles(sheet, len(scans))
            pictures += map(Picture, scans["path"], scans["message"], tiles)
        return pictures[:count]

    def chart(self) -> Chart:
        chart = Chart(
            "fits",
            "Fit scores",
            "Poor fits are orange: those left of the dotted line, or with another fault.",
        )
        poor, scores = self.fits["poor_fit"], self.fits["fit"].clip(0, 1)
        with chart.draw(2.2) as axes:
            axes.hist(
                [scores[~poor], scores[poor]], np.linspace(0, 1, 51).tolist(), stacked=True, color=COLOURS[:2]
            )
            axes.axvline(POOR_FIT, **GUIDE)
            axes.set(xlabel="Fit to the template", ylabel="Scans", xlim=(0, 1))
            axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
        return chart

    def table(self) -> Table:
        columns = [Column("path", "Scan"), Column("fit", "Fit", "score"), Column("message", "Remarks")]
        rows = self.fits[[column.key for column in columns]].to_numpy().tolist()
        return Table("fits", "Fit scores", "Worst first.", columns, rows, csv=TABLE_FILE)


def _tiles(sheet: Image.Image, count: int) -> list[bytes]:
    width, height = sheet.width // SHEET_COLUMNS, sheet.height // math.ceil(count / SHEET_COLUMNS)
    tiles = []
    for index in range(count):
        left, top, jpeg = width * (index % SHEET_COLUMNS), height * (index // SHEET_COLUMNS), io.BytesIO()
        sheet.crop((left, top, left + width, top + height)).save(jpeg, "JPEG", quality=90, subsampling=0)
        tiles.append(jpeg.getvalue())
    return tiles
