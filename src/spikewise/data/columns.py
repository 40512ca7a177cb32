"""The table's other columns, which describe the samples: covariates, sex and site."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from spikewise.data.findings import Findings
from spikewise.data.labels import label_key, unify
from spikewise.data.tables import NUMBER, column_key, is_missing, require_column
from spikewise.errors import SpikewiseError

SEX_COLUMNS = ("sex", "gender", "ptgender", "patientsex", "mf")
SITE_COLUMNS = ("site", "siteid", "sitename", "center", "centre", "hospital", "institution", "scanner")
_MAX_CODES = 5  # up to this many different numbers are names of categories
_MOSTLY = 0.8


@dataclass(frozen=True, eq=False)
class Column:
    """`text` is empty where a value is missing. A column of measurements also has `numbers`, NaN there."""

    name: str
    text: np.ndarray
    numbers: np.ndarray | None = None
    is_site: bool = False

    @property
    def missing(self) -> np.ndarray:
        return self.text == ""


@dataclass(frozen=True)
class ColumnReader:
    """Reads columns by name. One that is absent, or is the `label`, becomes a problem in `findings`."""

    table: pd.DataFrame
    label: str | None
    site: str | None
    source: Path
    findings: Findings

    @property
    def usual(self) -> list[str]:
        """The columns of sex and site that have more than one value."""
        named = [name for name in self.table.columns if column_key(name) in (*SEX_COLUMNS, *SITE_COLUMNS)]
        return [name for name in named if name != self.label and self.table[name].nunique() > 1]

    def __call__(self, names: Sequence[str]) -> tuple[Column, ...]:
        found = []
        for name in names:
            with self.findings.collecting():
                if (column := require_column(self.table, name, self.source)) == self.label:
                    raise SpikewiseError(
                        f"{self.source}: {column!r} is the label, so it is no covariate, site or subgroup. "
                        "Name another column."
                    )
                found.append(column)
        return tuple(map(self._read, dict.fromkeys(found)))

    def _read(self, name: str) -> Column:
        is_site = column_key(name) in (*SITE_COLUMNS, self.site and column_key(self.site))
        # NA can be a site's name.
        cells = [
            "" if is_missing(cell) and not (is_site and cell == "NA") else cell for cell in self.table[name]
        ]
        text = np.array(unify(cells, label_key), dtype=object)
        numbers = np.array([float(cell) if NUMBER.fullmatch(cell) else np.nan for cell in text])
        known = np.isfinite(numbers)
        if is_site or len(set(numbers[known])) <= _MAX_CODES or known[text != ""].mean() < _MOSTLY:
            return Column(name, text, is_site=is_site)
        self.findings.note_each(f"No numbers, so missing in {name!r}", sorted(set(text[~known]) - {""}))
        return Column(name, np.where(known, text, ""), np.where(known, numbers, np.nan))
