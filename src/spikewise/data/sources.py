"""Telling what kind of DATA a path is, and listing its samples."""

import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from spikewise.data import bids
from spikewise.data.archives import Archive, open_archive
from spikewise.data.class_folders import list_class_folders
from spikewise.data.findings import Findings
from spikewise.data.folders import absence
from spikewise.data.listing import PATH_COLUMNS, SUBJECT_COLUMNS, Listing
from spikewise.data.matching import join, match_folder
from spikewise.data.tables import find_column, is_table, read_table, require_column
from spikewise.errors import SpikewiseError


def list_source(
    data: Path,
    findings: Findings,
    *,
    label: str | None = None,
    subject: str | None = None,
    scans: Path | None = None,
    channels: Sequence[str] = (),
) -> Listing:
    if cause := absence(data):
        raise SpikewiseError(cause)
    if is_table(data) and not data.is_dir():
        asked = [name for name in (label, subject, *channels) if name]
        table = read_table(data, [*asked, *PATH_COLUMNS, *SUBJECT_COLUMNS])
        origins = [f"{data.name}, row {number}" for number in table.index]
        if scans is None or _has_paths_under(scans, table):
            return _list_paths(data, table, origins, channels, scans or data.parent)
        return _list_matches(data, table, origins, subject, scans, channels, findings)
    if scans is not None:
        raise SpikewiseError(f"--scans goes with a table, but {data} is none. Give the table as DATA.")
    if bids.is_bids(data):
        return _list_bids(data, channels, findings)
    if channels:
        raise SpikewiseError(f"--channels needs a table or a BIDS folder, but {data} is neither.")
    if archive := open_archive(data):
        return _list_archive(archive)
    if data.is_dir():
        return list_class_folders(data, findings)
    raise SpikewiseError(
        f"{data} is no cohort. Give a table (CSV, TSV, XLSX), a BIDS folder, a folder per class, an .npz, "
        "or a CIFAR or MNIST-style archive. Unpack any other archive first."
    )


def _list_archive(archive: Archive) -> Listing:
    names, splits = archive.names, None if "" in archive.ranges else archive.splits
    return Listing(
        pd.DataFrame(index=range(len(names))), names, names, [], archive.labels, names, splits, archive
    )


def _has_paths_under(folder: Path, table: pd.DataFrame) -> bool:
    column = find_column(table, PATH_COLUMNS)
    return bool(column) and any(
        not absence(Path(_locate(folder, cell))) for cell in table[column] if "." in cell
    )


def _list_paths(
    data: Path, table: pd.DataFrame, origins: list[str], channels: Sequence[str], base: Path
) -> Listing:
    path_column = find_column(table, PATH_COLUMNS)
    if len(channels) > 1 or (channels and (find_column(table, channels) or not path_column)):
        columns = [require_column(table, channel, data) for channel in channels]
    elif path_column:
        columns = [path_column]
    else:
        raise SpikewiseError(
            f"{data} has no `path` column, only {', '.join(table.columns)}. Add one, or give the scans' "
            "folder with --scans to match them by subject."
        )
    files = [tuple(_locate(base, cell) for cell in row) for row in table[columns].to_numpy()]
    names = [cell.replace("\\", "/") for cell in table[columns[0]]]
    return Listing(table.drop(columns=columns), names, origins, files)


def _locate(folder: Path, cell: str) -> str:
    """The file that a cell names; empty for an empty cell."""
    if not cell:
        return ""
    cell = cell.replace("\\", "/")
    # macOS and Windows compose accents differently, and names on disk are UTF-8 even in an ASCII locale.
    forms = () if cell.isascii() else (unicodedata.normalize("NFC", cell), unicodedata.normalize("NFD", cell))
    spellings = (folder / os.fsdecode(form.encode()) for form in forms)
    return str(next((path for path in spellings if not absence(path)), folder / cell))


def _list_matches(
    data: Path,
    table: pd.DataFrame,
    origins: list[str],
    subject: str | None,
    scans: Path,
    channels: Sequence[str],
    findings: Findings,
) -> Listing:
    if not scans.is_dir():
        raise SpikewiseError(f"--scans {scans} is no folder. Give the folder that holds the scans.")
    named = subject not in (None, "path") and subject
    column = require_column(table, named, data) if named else find_column(table, SUBJECT_COLUMNS)
    if column is None:
        raise SpikewiseError(
            f"{data}: --scans matches files by subject. Say with --subject which column holds the ids: "
            f"{', '.join(table.columns)}."
        )
    if bids.is_bids(scans):
        visits = bids.find_visits(scans, channels, findings)
    else:
        visits = match_folder(table, column, scans, channels, findings)
    if not visits and not findings.problems:
        raise SpikewiseError(
            f"No file under {scans} has an id of {data} (such as {table[column].iloc[0]!r}) in its name. "
            "Ids are text, so 7 does not match 007: restore any leading zeros, or add a `path` column."
        )
    return join(table, origins, column, visits, scans, findings)


def _list_bids(root: Path, channels: Sequence[str], findings: Findings) -> Listing:
    visits = bids.find_visits(root, channels, findings)
    if not visits:
        raise SpikewiseError(
            f"{root} has no session with {' and '.join(channels or ['T1w'])} in its anat folder. "
            "Name the contrasts that it has with --channels, such as --channels FLAIR."
        )
    names = [visit.files[0].relative_to(root).as_posix() for visit in visits]
    files = [tuple(map(str, visit.files)) for visit in visits]
    return Listing(bids.describe_visits(root, visits, findings), names, names, files)
