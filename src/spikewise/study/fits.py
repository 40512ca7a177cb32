"""The record of a run's registrations: each scan's fit score, and its picture on a contact sheet."""

import math
from pathlib import Path

import pandas as pd
from PIL import Image

from spikewise.data.checks import describe_fits
from spikewise.data.pictures import draw_prepared
from spikewise.data.tables import write_table
from spikewise.files import atomic_path
from spikewise.progress import track
from spikewise.study.dataset import Dataset
from spikewise.study.folder import FITS_FOLDER

TABLE_FILE = "fits.csv"
SHEET_COLUMNS, _PER_SHEET = 2, 12
_PIXEL_MM = 2.0


def write_fits(folder: Path, dataset: Dataset) -> list[str]:
    """Write the table and the sheets, worst fit first, and return a note on them.

    Scans in standard space have neither: they are not registered, and not masked, so they could show a face.
    """
    scans, names = dataset.samples.scans, dataset.cohort.names
    if not (overview := describe_fits(scans)):
        return []
    order = sorted(range(len(scans)), key=lambda row: (not scans[row].poor_fit, scans[row].fit))
    sheets = {
        f"{FITS_FOLDER}/{number:03}.jpg": order[start : start + _PER_SHEET]
        for number, start in enumerate(range(0, len(order), _PER_SHEET), 1)
    }
    voxel_size = dataset.samples.preprocessing.scans.voxel_size
    for sheet, rows in track(sheets.items(), "Drawing the fits", len(sheets)):
        _save_sheet(
            [draw_prepared(scans[row], voxel_size, names[row], _PIXEL_MM) for row in rows], folder / sheet
        )
    records = [
        (names[row], scans[row].fit, scans[row].poor_fit, "; ".join(scans[row].notes), sheet)
        for sheet, rows in sheets.items()
        for row in rows
    ]
    table = pd.DataFrame(records, columns=["path", "fit", "poor_fit", "message", "picture"])
    write_table(table.round(3), folder / TABLE_FILE)
    poor = "; ".join(table["path"][table["poor_fit"]])
    return [
        f"Registration fit: {overview}{f' ({poor}), which are used all the same' if poor else ''}. "
        f"{TABLE_FILE} has each scan's score and {FITS_FOLDER}/ its picture, worst first."
    ]


def _save_sheet(pictures: list[Image.Image], target: Path) -> None:
    width, height = pictures[0].size
    sheet = Image.new("RGB", (width * SHEET_COLUMNS, height * math.ceil(len(pictures) / SHEET_COLUMNS)))
    for index, picture in enumerate(pictures):
        sheet.paste(picture, (width * (index % SHEET_COLUMNS), height * (index // SHEET_COLUMNS)))
    with atomic_path(target) as partial:
        sheet.save(partial, quality=80, subsampling=0)  # halved colour would blur the outline
