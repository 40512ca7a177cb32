"""A table, defined once for the page, for a spreadsheet and for LaTeX."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from spikewise.report import short
from spikewise.study.summary import Estimate, Spread

Value = str | float | Estimate | Spread | None


class Column(NamedTuple):
    """`key` heads the CSV's column. `metric` says how numbers are written; text has none."""

    key: str
    title: str
    metric: str | None = None


class Cell(NamedTuple):
    text: str
    beneath: str = ""


@dataclass(frozen=True)
class Table:
    """`csv` names the run's own file, where one holds these rows already."""

    name: str
    title: str
    caption: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Value]]
    csv: str | None = None

    def cells(self, most: int) -> list[list[Cell]]:
        return [[_cell(*pair) for pair in zip(self.columns, row, strict=True)] for row in self.rows[:most]]

    def caption_for(self, most: int) -> str:
        cut = f" These are the first {most:,} of {len(self.rows):,} rows."
        return self.caption + cut * (len(self.rows) > most)

    def frame(self) -> pd.DataFrame:
        """Unrounded values, with the ends of each interval in columns of their own."""
        fields: dict[str, Sequence[Value]] = {}
        for column, values in zip(self.columns, zip(*self.rows, strict=True), strict=True):
            fields[column.key] = [getattr(value, "value", value) for value in values]
            if any(isinstance(value, Estimate) for value in values):
                for end in ("low", "high"):
                    fields[f"{column.key}_{end}"] = [getattr(value, end, None) for value in values]
        return pd.DataFrame(fields)


def metric_columns(*keys: str) -> list[Column]:
    return [Column(key, short.METRICS[key], key) for key in keys or short.METRICS]


def _cell(column: Column, value: Value) -> Cell:
    if isinstance(value, str):
        return Cell(value)
    metric = column.metric or ""
    if isinstance(value, Estimate):
        return Cell(short.point(value, metric), short.interval(value, metric))
    if isinstance(value, Spread):
        deviation = "" if value.sd is None else f"± {short.number(value.sd, metric)}"
        return Cell(short.number(value.mean, metric), deviation)
    return Cell(short.number(value, metric))
