"""Tables as people save them (CSV, TSV, XLSX), read as text; and the one CSV writer."""

import csv
import io
import re
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, time
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from spikewise.data.limits import MAX_ROWS, MAX_TABLE_BYTES, MAX_TABLE_CELLS
from spikewise.errors import SpikewiseError, did_you_mean
from spikewise.files import write_text

Rows = Iterator[list[str]]

HEADER_SEARCH_ROWS = 50
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_DELIMITERS = ",;\t|"
_MISSING = {"", "n/a", "na", "#n/a", "nan", "<na>", "null"}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_COMMA_NUMBER = r"[-+]?\d+(?:,\d+)?(?:[eE][-+]?\d+)?"


def is_table(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods")


def is_missing(value: str) -> bool:
    return value.casefold() in _MISSING


def column_key(name: str) -> str:
    """What two spellings of a header share: `Patient ID`, `patient_id` and `PatientID` are one."""
    return "".join(filter(str.isalnum, name.casefold()))


def find_column(table: pd.DataFrame, names: Iterable[str]) -> str | None:
    """The column that bears the first of `names` that any does."""
    for name in names:
        if name in table.columns:
            return name
        found = [column for column in table.columns if column_key(column) == column_key(name)]
        if len(found) > 1:
            raise SpikewiseError(f"The columns {found} could each be {name!r}. Rename all but one.")
        if found:
            return found[0]
    return None


def require_column(table: pd.DataFrame, name: str, source: Path | str) -> str:
    column = find_column(table, [name])
    if column is None:
        choices = f"Choose from: {', '.join(table.columns)}." if len(table.columns) else "It has no table."
        raise SpikewiseError(f"{source} has no column {name!r}.{did_you_mean(name, table.columns)} {choices}")
    return column


def read_table(path: Path, expected: Sequence[str] = ()) -> pd.DataFrame:
    """Read every cell as text, indexed by the row number that a spreadsheet shows.

    `expected` names columns that the header may hold. They tell it from title rows and other sheets.
    """
    if not path.is_file():
        raise SpikewiseError(f"{path} is no file. Check the path; in a DataLad data set, `datalad get` it.")
    keys = {column_key(name) for name in expected}
    _check_size(path, path.stat().st_size)
    if path.suffix.lower() in (".xls", ".ods"):
        raise SpikewiseError(f"{path} is in a format that is not read. Save it as .xlsx or CSV UTF-8.")
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return _read_workbook(path, keys)
    return _read_delimited(path, keys)


def write_table(frame: pd.DataFrame, target: Path | TextIO) -> None:
    """Write UTF-8 CSV in which no text can act as a spreadsheet formula."""
    safe = frame.rename(columns=_disarm)
    for column in safe.select_dtypes(exclude=["number", "bool"]):
        safe[column] = safe[column].map(_disarm)
    text = safe.to_csv(index=False, lineterminator="\n")
    if isinstance(target, Path):
        write_text(target, text)
    else:
        target.write(text)


def _disarm(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip("' ").startswith(_FORMULA_STARTS):
        return value if NUMBER.fullmatch(value) else f"'{value}"
    return value


def _clean(cells: Iterable[str]) -> list[str]:
    """Strip each cell, and undo `_disarm`."""
    row = map(str.strip, cells)
    return [cell[1:] if cell[:1] == "'" and _disarm(cell[1:]) == cell else cell for cell in row]


def _check_size(path: Path, size: int = 0, rows: int = 0, cells: int = 0) -> None:
    for found, limit, unit in (
        (size, MAX_TABLE_BYTES, "bytes"),
        (rows, MAX_ROWS, "rows"),
        (cells, MAX_TABLE_CELLS, "cells"),
    ):
        if found > limit:
            raise SpikewiseError(
                f"{path} holds more than the limit of {limit:,} {unit}. Keep only what the study needs."
            )


def _read_delimited(path: Path, keys: set[str]) -> pd.DataFrame:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise SpikewiseError(
            f"{path} is not UTF-8 text (byte {error.start:,}). Save it as 'CSV UTF-8' or as .xlsx."
        ) from None
    if "\0" in text:
        raise SpikewiseError(
            f"{path} holds NUL bytes: it is UTF-16 or damaged. Save it as 'CSV UTF-8' or .xlsx."
        )
    lines = text.count("\n")
    _check_size(path, rows=lines, cells=lines + max(map(text.count, _DELIMITERS)))
    head = text.split("\n", HEADER_SEARCH_ROWS)[:HEADER_SEARCH_ROWS]

    def fit(delimiter: str) -> tuple[int, int]:
        try:
            return _find_header([_clean(row) for row in csv.reader(head, delimiter=delimiter)], keys)[1]
        except csv.Error:
            return 0, 0

    delimiter = max(_DELIMITERS, key=fit)
    frame = _to_frame(path, _parse(path, text, delimiter), keys, may_shift=True)
    return frame.apply(_decimal_points, certain=delimiter == ";")


def _parse(path: Path, text: str, delimiter: str) -> Rows:
    number = 0
    try:
        for row in csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True):
            number += 1
            yield _clean(row)
    except csv.Error as error:
        raise SpikewiseError(
            f"{path}, row {number + 1}: not valid CSV ({error}). Look there for a stray quotation mark."
        ) from None


def _decimal_points(column: pd.Series, certain: bool) -> pd.Series:
    """Respell a column of decimal commas. Where 1,234 could be a thousand, it stays text."""
    if not column.str.contains(",", regex=False).any():
        return column
    values = column[~column.map(is_missing)]
    if values.str.fullmatch(_COMMA_NUMBER).all() and (
        certain or not values.str.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}|[^,]*").all()
    ):
        return column.str.replace(",", ".", regex=False)
    return column


def _read_workbook(path: Path, keys: set[str]) -> pd.DataFrame:
    import openpyxl

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            _check_size(path, sum(member.file_size for member in zipfile.ZipFile(file).infolist()))
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            return _to_frame(path, _sheet_rows(_choose_sheet(path, book, keys)), keys)
    except SpikewiseError:
        raise
    except (
        zipfile.BadZipFile,
        RuntimeError,
        zlib.error,
        LookupError,
        SyntaxError,
        TypeError,
        ValueError,
        OSError,
    ) as error:
        raise SpikewiseError(
            f"{path} is not a readable Excel workbook ({error}). Save it again as .xlsx, without a password."
        ) from None


def _choose_sheet(path: Path, book: Any, keys: set[str]) -> Any:
    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    fits = [_find_header(list(islice(_sheet_rows(s), HEADER_SEARCH_ROWS)), keys)[1] for s in sheets]
    best = [sheet for sheet, fit in zip(sheets, fits, strict=True) if fit[0] == max(fits)[0] and fit[1]]
    if len(best) > 1 and max(fits)[0]:
        raise SpikewiseError(
            f"{path}: the sheets {[sheet.title for sheet in best]} could each be the table. "
            "Put all rows on one sheet, and hide or remove the others."
        )
    return (best or sheets)[0]


def _sheet_rows(sheet: Any) -> Rows:
    sheet.reset_dimensions()  # writers often declare a wrong extent
    return (_clean(map(_cell_text, row)) for row in sheet.iter_rows())


def _cell_text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if type(value) in (int, float) and float(value).is_integer():
        # The format 000 shows the number 7 as the id 007.
        return str(int(value)).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)
    return "" if value is None else str(value)


def _find_header(rows: list[list[str]], keys: set[str]) -> tuple[int, tuple[int, int]]:
    """Where the header is, and how well it fits: its expected names, then its width."""
    widths = [sum(map(bool, row)) for row in rows]
    hits = [len(keys.intersection(map(column_key, row))) for row in rows]
    if not any(widths):
        return 0, (0, 0)
    usual = Counter(filter(None, widths)).most_common(1)[0][0]
    at = max(range(len(rows)), key=lambda i: (hits[i], widths[i] > usual / 2, widths[i] > 1))
    return at, (hits[at], widths[at])


def _to_frame(path: Path, rows: Rows, keys: set[str], *, may_shift: bool = False) -> pd.DataFrame:
    """Keep the named columns. In delimited text, a cell past the header shows that its row `may_shift`."""
    head = list(islice(rows, HEADER_SEARCH_ROWS))
    at = _find_header(head, keys)[0]
    header = head[at] if head else []
    named = [index for index, name in enumerate(header) if name]
    names = [header[index] for index in named]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise SpikewiseError(f"{path}, row {at + 1}: the header repeats {repeated}. Rename one of each.")
    body: dict[int, list[str]] = {}
    overlong = []
    for number, row in enumerate(chain(head[at + 1 :], rows), start=at + 2):
        if number > MAX_ROWS or len(body) * len(named) > MAX_TABLE_CELLS:
            _check_size(path, rows=number, cells=len(body) * len(named))
        if may_shift and any(row[len(header) :]):
            overlong.append(str(number))
        elif any(row):
            cells = [row[index] if index < len(row) else "" for index in named]
            if any(cells) and cells != names:  # tables that were joined end to end repeat their header
                body[number] = cells
    if overlong:
        raise SpikewiseError(
            f"{path}: more cells than the header (row {at + 1}) has, in row {', '.join(overlong)}. "
            "Name every column, and put quotation marks around a value that holds the separator."
        )
    if not body:
        raise SpikewiseError(f"{path} holds no rows. It needs a header, then a row for each scan.")
    return pd.DataFrame(list(body.values()), index=list(body), columns=names, dtype=str)
