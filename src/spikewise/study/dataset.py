"""A cohort with its samples loaded, and the ways to split it."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from spikewise.data.cohort import Cohort, survey_cohort
from spikewise.data.findings import Findings
from spikewise.data.groups import own_parts, unlearnable
from spikewise.data.samples import Samples
from spikewise.study.settings import Design
from spikewise.study.splits import Split, assign_folds, hold_out

_LISTED = 10


@dataclass(frozen=True)
class Source:
    """Where the data lie. Paths are no settings, so that a cohort may move between runs."""

    data: Path
    scans: Path | None = None

    def survey(self, design: Design, findings: Findings, known_classes: tuple[str, ...] = ()) -> Cohort:
        reading = design.model_dump(include={"label", "subject", "fold_column", "positive", "channels"})
        return survey_cohort(self.data, findings, scans=self.scans, known_classes=known_classes, **reading)


@dataclass(frozen=True)
class Dataset:
    """`groups` numbers the samples that no split may separate."""

    cohort: Cohort
    samples: Samples
    groups: np.ndarray
    notes: tuple[str, ...]

    @property
    def noun(self) -> str:
        return {"scans": "scans", "images": "images"}.get(self.cohort.kind, "samples")

    @property
    def fingerprint(self) -> str:
        cohort = self.cohort
        columns = [cohort.classes, cohort.labels, self.groups, cohort.folds, cohort.split]
        content = [self.samples.fingerprint, *(np.asarray(column).tolist() for column in columns)]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()

    def list_names(self, indices: np.ndarray) -> str:
        more = f" and {len(indices) - _LISTED} more" if len(indices) > _LISTED else ""
        return ", ".join(self.cohort.names[index] for index in indices[:_LISTED]) + more

    def keep_validation(self, indices: np.ndarray, design: Design) -> tuple[np.ndarray, np.ndarray]:
        return hold_out(indices, self.cohort.labels, self.groups, design.validation_fraction, design.seed)

    def cross_validation(self, design: Design) -> dict[str, Split]:
        """The split of each fold, by the fold's name."""
        folds = self.cohort.folds
        if folds is None:
            folds = assign_folds(self.cohort.labels, self.groups, design.folds, design.seed) + 1
        splits = {}
        for fold in np.unique(folds):
            parts = self.keep_validation(np.flatnonzero(folds != fold), design)
            splits[str(fold)] = Split(*parts, np.flatnonzero(folds == fold))
            self._require_every_class(parts[0], f"outside fold {fold}")
        return splits

    def single_split(self, design: Design) -> tuple[Split, list[str]]:
        """The data's own split, completed where it lacks a part, and notes that say what was done."""
        everything, parts, notes = np.arange(len(self.cohort)), self.cohort.split, []
        if parts is None:
            train, test = hold_out(
                everything, self.cohort.labels, self.groups, design.test_fraction, design.seed
            )
            validation = everything[:0]
            notes.append("The data have no split of their own, so one was drawn by subject.")
        else:
            parts = own_parts(parts, self.groups)
            train, validation, test = (everything[parts == name] for name in ("train", "val", "test"))
            if len(dropped := everything[parts == ""]):
                notes.append(
                    f"Left out of training or validation, because the same subject or a copy is in a later "
                    f"part of the data's own split ({len(dropped)}): {self.list_names(dropped)}."
                )
        if not len(validation):
            train, validation = self.keep_validation(train, design)
        self._require_every_class(train, "in the training part")
        return Split(train, validation, test), notes

    def linked_to(self, indices: np.ndarray) -> np.ndarray:
        """Which samples share a group with any of `indices`."""
        return np.isin(self.groups, self.groups[indices])

    def _require_every_class(self, train: np.ndarray, where: str) -> None:
        """A drawn split can still take a class's last subjects, where they also belong to a rarer class."""
        Findings(unlearnable(self.cohort, train, where)).raise_problems()
