"""A cohort with its samples loaded, and the ways to split it."""

import hashlib
import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from spikewise.data.cohort import Cohort, read_cohort
from spikewise.data.prepare import ScanSettings
from spikewise.data.samples import Preprocessing, Samples, load_samples
from spikewise.errors import SpikewiseError
from spikewise.study.settings import Design
from spikewise.study.splits import Split, assign_folds, groups_per_class, hold_out, link_groups

_LISTED = 10


@dataclass(frozen=True)
class Source:
    """Where the data lie. Paths are no settings, so that a cohort may move between runs."""

    data: Path
    scans: Path | None = None

    def read(self, design: Design) -> Cohort:
        return read_cohort(
            self.data,
            label=design.label,
            subject=design.subject,
            scans=self.scans,
            fold_column=design.fold_column,
            positive=design.positive,
            channels=design.channels,
        )

    def read_to_split(self, design: Design, folds: int | None = None) -> Cohort:
        """Read a cohort for `folds` folds or one split, refusing before any scan is prepared if it can."""
        cohort = self.read(design)
        if not folds and cohort.split is not None:
            return cohort
        if cohort.subjects is None:
            raise SpikewiseError(
                f"{self.data} has no column that names the subject, so one person's scans could be both "
                "trained on and scored. Name it with --subject COLUMN, or pass --subject path if every "
                "scan is another person."
            )
        if not folds or cohort.folds is None:
            _require_subjects_per_class(cohort, np.unique(cohort.subjects, return_inverse=True)[1], folds)
        return cohort


@dataclass(frozen=True)
class Dataset:
    """`groups` numbers the samples that no split may separate."""

    cohort: Cohort
    samples: Samples
    groups: np.ndarray

    @classmethod
    def load(
        cls,
        cohort: Cohort,
        scans: ScanSettings,
        jobs: int | None,
        image_size: int | None = None,
        preprocessing: Preprocessing | None = None,
    ) -> "Dataset":
        samples = load_samples(cohort, scans, image_size=image_size, jobs=jobs, preprocessing=preprocessing)
        subjects = np.arange(len(cohort)) if cohort.subjects is None else cohort.subjects
        return cls(cohort, samples, link_groups(subjects, samples.digests))

    @property
    def noun(self) -> str:
        return {"scans": "scans", "images": "images"}.get(self.cohort.kind, "samples")

    @property
    def notes(self) -> list[str]:
        return [*self.cohort.notes, *self.samples.notes, *self._copies()]

    @property
    def fingerprint(self) -> str:
        cohort = self.cohort
        columns = [cohort.classes, cohort.labels, self.groups, cohort.folds, cohort.split]
        content = [self.samples.fingerprint, *(np.asarray(column).tolist() for column in columns)]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()

    def list_names(self, indices: np.ndarray) -> str:
        return _listing([self.cohort.names[index] for index in indices])

    def keep_validation(self, indices: np.ndarray, design: Design) -> tuple[np.ndarray, np.ndarray]:
        return hold_out(indices, self.cohort.labels, self.groups, design.validation_fraction, design.seed)

    def cross_validation(self, design: Design) -> dict[str, Split]:
        """The split of each fold, by the fold's name."""
        folds = self.cohort.folds
        if folds is None:
            _require_subjects_per_class(self.cohort, self.groups, design.folds)
            folds = assign_folds(self.cohort.labels, self.groups, design.folds, design.seed) + 1
        else:
            self._require_whole_groups(folds)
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
            _require_subjects_per_class(self.cohort, self.groups, None)
            train, test = hold_out(
                everything, self.cohort.labels, self.groups, design.test_fraction, design.seed
            )
            validation = everything[:0]
            notes.append("The data have no split of their own, so one was drawn by subject.")
        else:
            test = everything[parts == "test"]
            validation = everything[(parts == "val") & ~self.linked_to(test)]
            train = everything[(parts == "train") & ~self.linked_to(np.concatenate([test, validation]))]
            if len(dropped := np.setdiff1d(everything, np.concatenate([train, validation, test]))):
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

    def _copies(self) -> list[str]:
        by_content = defaultdict(list)
        for name, digest in zip(self.cohort.names, self.samples.digests, strict=True):
            by_content[digest].append(name)
        copies = [" = ".join(names[:_LISTED]) for names in by_content.values() if len(names) > 1]
        return [f"Copies with the same content count as one subject: {_listing(copies)}."] if copies else []

    def _require_whole_groups(self, folds: np.ndarray) -> None:
        first = np.unique(self.groups, return_index=True)[1]
        parted = self.linked_to(np.flatnonzero(folds != folds[first[self.groups]]))
        if parted.any():
            raise SpikewiseError(
                "The fold column puts one subject's scans, or copies of one scan, in different folds: "
                f"{self.list_names(np.flatnonzero(parted))}. Give them one fold, or leave out --fold-column."
            )

    def _require_every_class(self, train: np.ndarray, where: str) -> None:
        counts = np.bincount(self.cohort.labels[train], minlength=len(self.cohort.classes))
        if not counts.all():
            raise SpikewiseError(
                f"Class {self.cohort.classes[counts.argmin()]} has no sample {where}, so it cannot be "
                "learned. Spread its subjects over the split, or remove the class."
            )


def _require_subjects_per_class(cohort: Cohort, groups: np.ndarray, folds: int | None) -> None:
    counts = groups_per_class(cohort.labels, groups, len(cohort.classes))
    if counts.min() < (folds or 3):
        purpose = f"{folds} folds" if folds else "a training, a validation and a test part"
        raise SpikewiseError(
            f"Class {cohort.classes[counts.argmin()]} has too few subjects ({counts.min()}) for {purpose}. "
            f"Add subjects or remove the class{', or use fewer --folds' if folds else ''}."
        )


def _listing(names: list[str]) -> str:
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + more
