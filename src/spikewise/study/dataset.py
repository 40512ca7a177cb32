"""A cohort with its samples loaded, and the ways to split it."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from spikewise.data.cohort import Cohort, survey_cohort
from spikewise.data.findings import Findings
from spikewise.data.groups import own_parts, unlearnable
from spikewise.data.samples import Samples
from spikewise.data.sites import home_folds, site_folds
from spikewise.errors import SpikewiseError
from spikewise.study.settings import Design
from spikewise.study.splits import Split, assign_folds, hold_out

READING_KEYS = {"label", "subject", "positive", "channels", "site", "by"}
_LISTED = 10

Parts = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Source:
    """Where the data lie. Paths are no settings, so that a cohort may move between runs."""

    data: Path
    scans: Path | None = None

    def survey(self, design: Design, findings: Findings, **more: Any) -> Cohort:
        reading = design.model_dump(include={*READING_KEYS, "fold_column", "covariates"})
        return survey_cohort(self.data, findings, scans=self.scans, **reading, **more)


@dataclass(frozen=True)
class Dataset:
    """`groups` numbers the samples that no split may separate.

    `seen` lists the samples whose subjects a finished model, with the hash `seen_by`, was trained on. They
    may be trained on again, but are never scored, calibrated or certified on.
    """

    cohort: Cohort
    samples: Samples
    groups: np.ndarray
    notes: tuple[str, ...]
    seen: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    seen_by: str = ""

    @property
    def unseen(self) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self.cohort)), self.seen)

    @property
    def noun(self) -> str:
        return {"scans": "scans", "images": "images"}.get(self.cohort.kind, "samples")

    @property
    def fingerprint(self) -> str:
        cohort = self.cohort
        columns = [cohort.classes, cohort.labels, self.groups, cohort.folds, cohort.split, self.seen]
        columns += [column.text for column in (cohort.site, *cohort.covariates) if column]
        content = [self.samples.fingerprint, self.seen_by]
        content += [np.asarray(column).tolist() for column in columns]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()

    def list_names(self, indices: np.ndarray) -> str:
        more = f" and {len(indices) - _LISTED} more" if len(indices) > _LISTED else ""
        return ", ".join(self.cohort.names[index] for index in indices[:_LISTED]) + more

    def keep_validation(self, indices: np.ndarray, design: Design) -> tuple[np.ndarray, np.ndarray]:
        return self._hold_out(indices, design.validation_fraction, design.seed)

    def cross_validation(self, design: Design) -> dict[str, Split]:
        """The split of each fold, by the fold's name."""
        splits = {}
        for fold, (rest, test) in self._folds(design).items():
            splits[fold] = Split(*self.keep_validation(rest, design), test)
            self._require_every_class(splits[fold].train, f"outside fold {fold}")
        return splits

    def single_split(self, design: Design) -> tuple[Split, list[str]]:
        """The data's own split, completed where it lacks a part, and notes that say what was done."""
        everything, parts, notes = np.arange(len(self.cohort)), self.cohort.split, []
        validation = everything[:0]
        if parts is None and self.cohort.site:
            name, (train, test) = self._test_sites(self.cohort.site.text, design)
            notes.append(f"The data have no split of their own, so the test part is site {name}.")
        elif parts is None:
            train, test = self._hold_out(everything, design.test_fraction, design.seed)
            notes.append("The data have no split of their own, so one was drawn by subject.")
        else:
            parts = own_parts(parts, self.groups)
            train, validation, test = (everything[parts == name] for name in ("train", "val", "test"))
            validation, test = (np.setdiff1d(part, self.seen) for part in (validation, test))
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

    def _hold_out(self, indices: np.ndarray, fraction: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
        candidates = np.setdiff1d(indices, self.seen)
        if len(candidates):
            candidates = hold_out(candidates, self.cohort.labels, self.groups, fraction, seed)[1]
        return np.setdiff1d(indices, candidates), candidates

    def _folds(self, design: Design) -> dict[str, Parts]:
        cohort, unseen = self.cohort, self.unseen
        if cohort.folds is not None:
            return self._leave_out(cohort.folds)
        if cohort.site:
            return self._leave_out(site_folds(cohort.site.text, cohort.labels, design.folds))
        folds = np.zeros(len(cohort), int)  # the seen are in no fold, so every fold trains on them
        folds[unseen] = (
            assign_folds(cohort.labels[unseen], self.groups[unseen], design.folds, design.seed) + 1
        )
        return self._leave_out(folds)

    def _leave_out(self, folds: np.ndarray) -> dict[str, Parts]:
        """For each fold with something to score, the samples that it may learn from, and those."""
        homes, unseen = home_folds(folds, self.groups), self.unseen
        return {
            str(fold): (np.flatnonzero((folds != fold) & (homes != fold)), unseen[homes[unseen] == fold])
            for fold in np.unique(homes[unseen])
        }

    def _test_sites(self, sites: np.ndarray, design: Design) -> tuple[str, Parts]:
        """Of the sites that can be left out, those whose share is nearest to `test_fraction`."""
        folds = self._leave_out(site_folds(sites, self.cohort.labels, round(1 / design.test_fraction)))
        usable = [fold for fold in folds.items() if not unlearnable(self.cohort, fold[1][0], "")]
        if not usable:
            raise SpikewiseError(
                "No site can be left out for the test, because the others would lack a class. "
                "Give the column to --by instead of --site."
            )
        return min(usable, key=lambda fold: abs(len(fold[1][1]) / len(sites) - design.test_fraction))

    def _require_every_class(self, train: np.ndarray, where: str) -> None:
        """A drawn split can still take a class's last subjects, where they also belong to a rarer class."""
        Findings(unlearnable(self.cohort, train, where)).raise_problems()
