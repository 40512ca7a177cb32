"""The samples that no split may separate, and whether a cohort can be split around them."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from spikewise.data.cohort import Cohort
from spikewise.data.sites import home_folds, site_folds

_PARTS = 3  # training, validation and test


def link_groups(subjects: Sequence[str] | np.ndarray, digests: Sequence[str] | np.ndarray) -> np.ndarray:
    """Number the groups that must stay together: samples joined by a subject or by equal content."""
    people = np.unique(subjects, return_inverse=True)[1]
    contents = np.unique(digests, return_inverse=True)[1] + len(people)
    links = sparse.coo_array((np.ones(len(people)), (people, contents)), (2 * len(people),) * 2)
    components = connected_components(links, directed=False)[1]
    return np.unique(components[people], return_inverse=True)[1]


def cohort_groups(cohort: Cohort, digests: dict[int, str]) -> np.ndarray:
    """Each row's group, given the digests of the rows that have been opened."""
    subjects = np.arange(len(cohort)) if cohort.subjects is None else cohort.subjects
    return link_groups(subjects, [digests.get(row, f"row {row}") for row in range(len(cohort))])


def groups_per_class(labels: np.ndarray, groups: np.ndarray, classes: int = 0) -> np.ndarray:
    return np.bincount(np.unique(np.stack([labels, groups]), axis=1)[0], minlength=classes)


def differing(groups: np.ndarray, values: np.ndarray) -> list:
    """The groups whose samples differ in `values`."""
    pairs = dict.fromkeys(zip(groups.tolist(), values.tolist(), strict=True))
    return [group for group, count in Counter(group for group, _ in pairs).items() if count > 1]


def own_parts(split: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The data's own split, with "" for a sample whose group recurs in a later part."""
    parts = split.copy()
    for later, earlier in (("test", ("train", "val")), ("val", ("train",))):
        parts[np.isin(parts, earlier) & np.isin(groups, groups[parts == later])] = ""
    return parts


def subject_request(cohort: Cohort, folds: int | None) -> str | None:
    """What to ask of the user, if subjects are unknown and a split is to be drawn among them."""
    keeps_split = not folds and cohort.split is not None and (cohort.kind != "scans" or "val" in cohort.split)
    if cohort.subjects is not None or keeps_split:
        return None
    cause, remedy = (
        ("No column names the subject", "Name it with --subject COLUMN")
        if len(cohort.table.columns)
        else ("Not every file's path names its subject", "Give each subject a folder inside its class's")
    )
    return (
        f"{cause}, so one person's scans could be both trained on and scored. "
        f"{remedy}, or pass --subject path if every scan is another person."
    )


def split_problems(cohort: Cohort, groups: np.ndarray, folds: int | None) -> list[str]:
    """Why the cohort cannot be cross-validated or, without `folds`, be split once."""
    if folds and cohort.folds is not None:
        return _own_fold_problems(cohort, groups, cohort.folds)
    if not folds and cohort.split is not None:
        return unlearnable(cohort, own_parts(cohort.split, groups) == "train", "in the training part")
    if folds and cohort.site is not None:
        return _site_problems(cohort, groups, site_folds(cohort.site.text, cohort.labels, folds))
    purpose = f"{folds} folds" if folds else "a training, a validation and a test part"
    counts = groups_per_class(cohort.labels, groups, len(cohort.classes))
    return [
        f"Class {name} has too few subjects ({count}) for {purpose}. "
        f"Add subjects or remove the class{', or use fewer --folds' if folds else ''}."
        for name, count in zip(cohort.classes, counts, strict=False)
        if count < (folds or _PARTS)
    ]


def unlearnable(cohort: Cohort, train: np.ndarray, where: str) -> list[str]:
    """A problem for each class that the samples `train` lack."""
    counts = np.bincount(cohort.labels[train], minlength=len(cohort.classes))
    return [
        f"Class {name} has no sample {where}, so it cannot be learned. "
        "Spread its subjects over the split, or remove the class."
        for name, count in zip(cohort.classes, counts, strict=False)
        if not count
    ]


def _own_fold_problems(cohort: Cohort, groups: np.ndarray, folds: np.ndarray) -> list[str]:
    problems = []
    if parted := differing(groups, folds):
        names = ", ".join(cohort.names[row] for row in np.flatnonzero(np.isin(groups, parted)))
        problems.append(
            f"The fold column puts one subject's scans, or copies of one scan, in different folds: {names}. "
            "Give them one fold, or leave out --fold-column."
        )
    for fold in np.unique(folds):
        problems += unlearnable(cohort, folds != fold, f"outside fold {fold}")
    return problems


def _site_problems(cohort: Cohort, groups: np.ndarray, folds: np.ndarray) -> list[str]:
    homes = home_folds(folds, groups)
    return [
        f"Site {fold} cannot be left out, because no other site has class {name}. A model could learn the "
        "site instead of the label; to see whether it does, give the column to --by and --covariates, "
        "not to --site."
        for fold in np.unique(homes)
        for number, name in enumerate(cohort.classes)
        if number not in cohort.labels[(folds != fold) & (homes != fold)]
    ]
