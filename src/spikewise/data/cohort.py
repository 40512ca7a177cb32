"""A labelled cohort, from any kind of DATA."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from spikewise.data import labels as labelling
from spikewise.data.archives import Archive
from spikewise.data.columns import Column, ColumnReader
from spikewise.data.findings import Findings
from spikewise.data.folders import missing_files, readable, split_name
from spikewise.data.listing import LABEL_COLUMNS, SUBJECT_COLUMNS, Listing, file_kind, subject_key
from spikewise.data.preprocessing import Kind
from spikewise.data.sources import list_source
from spikewise.data.tables import column_key, find_column, is_missing, require_column
from spikewise.errors import SpikewiseError

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Cohort:
    """Who is in a study, with which label. No scan has been opened yet."""

    kind: Kind
    names: list[str]
    labels: np.ndarray  # indices into `classes`
    classes: tuple[str, ...]
    positive: int | None  # None with more than two classes
    subjects: np.ndarray | None  # None if the data do not tell
    split: np.ndarray | None  # "train", "val" or "test"
    folds: np.ndarray | None  # the fold column's text
    table: pd.DataFrame  # the source's columns, as text
    notes: tuple[str, ...]
    origins: list[str]  # where a message finds each sample
    files: list[tuple[str, ...]]  # empty for an archive
    channels: tuple[str, ...]
    archive: Archive | None
    site: Column | None = None  # the sites that splits leave out
    subgroups: tuple[Column, ...] = ()  # by which results are broken down
    covariates: tuple[Column, ...] = ()

    def __len__(self) -> int:
        return len(self.names)


def read_cohort(data: Path, **reading: Any) -> Cohort:
    """`survey_cohort`, with one error that lists every problem."""
    findings = Findings()
    cohort = survey_cohort(data, findings, **reading)
    findings.raise_problems()
    return cohort


def survey_cohort(
    data: Path,
    findings: Findings,
    *,
    label: str | None = None,
    subject: str | None = None,
    scans: Path | None = None,
    fold_column: str | None = None,
    positive: str | None = None,
    channels: Sequence[str] | None = None,
    site: str | None = None,
    by: Sequence[str] | None = None,
    covariates: Sequence[str] | None = None,
    need_labels: bool = True,
    known_classes: Sequence[str] = (),
) -> Cohort:
    """The usable part of a table, a BIDS folder, a folder per class or an archive.

    What is wrong with the rest goes into `findings`. Without usable labels the cohort has no classes, so that
    its scans can still be checked. Given a finished model's `known_classes`, it may hold any of them.
    """
    channels = tuple(channels or ())
    listing = list_source(data, findings, label=label, subject=subject, scans=scans, channels=channels)
    text, classes, positive_index = None, [], None
    with findings.collecting():
        label = _label_column(listing, label, data, findings, need_labels)
        text = _label_text(listing, label, data, known_classes)
    rows = _usable_rows(listing, text, findings)
    if text is not None:
        counts = Counter(text)
        classes = list(known_classes) or sorted(filter(None, counts), key=labelling.natural_key)
        with findings.collecting():
            labelling.require_class_count(classes if any(text) else [], str(data))
            positive_index = labelling.choose_positive(classes, [counts[name] for name in classes], positive)

    subjects = folds = None
    with findings.collecting():
        subjects = _subjects(listing, rows, subject, data, findings)
    if fold_column:
        with findings.collecting():
            folds = _column(listing, rows, require_column(listing.table, fold_column, data), findings)
            folds = labelling.unify(folds, labelling.label_key)
    splits = _splits(listing, rows, findings)

    table = listing.table.iloc[rows].reset_index(drop=True)
    read = ColumnReader(table, label, site, data, findings)
    site_column = next(iter(read([site] if site else [])), None)
    if site_column:
        _column(listing, rows, site_column.name, findings)
    subgroups = read([*([site_column.name] if site_column else []), *(by or ()), *read.usual])
    covariate_columns = read(covariates or ())

    index = {name: number for number, name in enumerate(classes)}
    files = _take(listing.files, rows) if listing.files else []
    kind = "arrays" if listing.archive else _one_kind(files, data, findings)
    if kind == "images" and len(channels) > 1:
        findings.problems.append(f"{data} lists 2D images, but only scans are stacked. Leave out --channels.")
    return Cohort(
        kind=kind,
        names=[readable(listing.names[row]) for row in rows],
        labels=np.array([index[text[row]] if text else 0 for row in rows], np.int64),
        classes=tuple(classes),
        positive=positive_index,
        subjects=_array(subjects),
        split=_array(splits),
        folds=_array(folds),
        table=table,
        notes=tuple(findings.notes),
        origins=_take(listing.origins, rows),
        files=files,
        channels=channels,
        archive=listing.archive,
        site=site_column,
        subgroups=subgroups,
        covariates=covariate_columns,
    )


def _take(values: Sequence[T], rows: list[int]) -> list[T]:
    return [values[row] for row in rows]


def _array(values: list[str] | None) -> np.ndarray | None:
    return None if values is None else np.array(values, dtype=object)


def _label_column(
    listing: Listing, label: str | None, data: Path, findings: Findings, needed: bool
) -> str | None:
    if listing.labels is not None:
        if label:
            findings.notes.append(
                f"--label {label} is not used: {data.name} has its own classes, and no table."
            )
        return None
    if label is not None:
        return require_column(listing.table, label, data)
    usual = [column for column in listing.table.columns if column_key(column) in LABEL_COLUMNS]
    if len(usual) != 1:
        request = f"Say with --label which column of {data} holds the class: {', '.join(listing.table)}."
        (findings.problems if needed else findings.notes).append(request)
        return None
    findings.notes.append(f"The classes come from the column {usual[0]!r}; --label chooses another.")
    return usual[0]


def _label_text(listing: Listing, column: str | None, data: Path, known: Sequence[str]) -> list[str] | None:
    """Each row's class name, empty where it has none."""
    if listing.labels is not None:
        if listing.archive and not all(listing.labels):
            raise SpikewiseError(f"{data} has images without labels. Add the labels of every split.")
        return labelling.match_classes(listing.labels, known, str(data)) if known else listing.labels
    if column is None:
        return None
    text = labelling.unify(["" if is_missing(v) else v for v in listing.table[column]], labelling.label_key)
    where = f"{data}: the column {column!r}"
    if known:
        return labelling.match_classes(text, known, where)
    labelling.require_categories(list(filter(None, text)), where)
    return text


def _usable_rows(listing: Listing, labels: list[str] | None, findings: Findings) -> list[int]:
    rows, unlabelled = [], []
    for row, origin in enumerate(listing.origins):
        if labels is not None and not labels[row]:
            unlabelled.append(origin)
        elif listing.files and (causes := missing_files(listing.files[row])):
            findings.add_problem(origin, " ".join(causes))
        else:
            rows.append(row)
    findings.note_each("Without a label, left out", unlabelled)
    return rows


def _column(listing: Listing, rows: list[int], column: str, findings: Findings) -> list[str]:
    values = listing.table[column].iloc[rows].tolist()
    findings.problems += [
        f"{listing.origins[row]}: {column!r} is empty. Fill it in, or remove the row."
        for row, value in zip(rows, values, strict=True)
        if value.casefold() in ("", "n/a")  # NA can be someone's id
    ]
    return values


def _subjects(
    listing: Listing, rows: list[int], subject: str | None, data: Path, findings: Findings
) -> list[str] | None:
    if subject == "path":
        return _take(listing.names, rows)
    if subject is None and listing.subjects is not None:
        return _take(listing.subjects, rows)
    table = listing.table
    column = require_column(table, subject, data) if subject else find_column(table, SUBJECT_COLUMNS)
    return labelling.unify(_column(listing, rows, column, findings), subject_key) if column else None


def _splits(listing: Listing, rows: list[int], findings: Findings) -> list[str] | None:
    if listing.splits is not None:
        return _take(listing.splits, rows)
    column = find_column(listing.table, ["split"])
    values = listing.table[column].iloc[rows].tolist() if column else []
    if not any(map(split_name, values)):
        return None
    findings.problems += [
        f"{listing.origins[row]}: the split is {value!r}. Write train, val or test."
        for row, value in zip(rows, values, strict=True)
        if not split_name(value)
    ]
    return [split_name(value) or "" for value in values]


def _one_kind(files: list[tuple[str, ...]], data: Path, findings: Findings) -> Kind:
    examples = {file_kind(sample): sample[0] for sample in files}
    if len(examples) > 1:
        findings.problems.append(
            f"{data} mixes scans ({examples['scans']}) with 2D images ({examples['images']}). Keep one kind."
        )
    return "images" if list(examples) == ["images"] else "scans"
