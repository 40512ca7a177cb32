"""Results by sex, site or any other column, and whether that column gives the label away."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.stats import random_table

from spikewise.data.columns import Column
from spikewise.data.labels import natural_key
from spikewise.study.held_out import HeldOut
from spikewise.study.metrics import Bootstrap, auc, classification_metrics, estimate
from spikewise.study.splits import assign_folds
from spikewise.study.summary import Breakdown, Level

_METRICS = ("auc", "balanced_accuracy", "accuracy", "sensitivity", "specificity")
_MAX_LEVELS = 30
_MISSING, _OTHER = "(missing)", "(other)"
_TABLES, _FOLDS = 1999, 5


def break_down(column: Column, models: Mapping[str, HeldOut]) -> Breakdown:
    first = next(iter(models.values()))
    values, names = _levels(column, first.indices)
    codes, positive = pd.Index(names).get_indexer(pd.Index(values)), first.dataset.cohort.positive
    counts = np.bincount(codes)
    shown = np.sort(np.argsort(-counts, kind="stable")[:_MAX_LEVELS])
    members = {names[code]: codes == code for code in shown}
    if len(shown) < len(names):
        members[_OTHER] = ~np.isin(codes, shown)
    return Breakdown(
        column=column.name,
        is_site=column.is_site,
        levels=[_level(name, rows, models) for name, rows in members.items()],
        association_p=_association(codes, first.labels, first.groups),
        column_auc=estimate(auc(first.bootstrap, first.labels, _class_shares(codes, first), positive)),
        within_auc={
            name: estimate(auc(first.bootstrap, first.labels, held.probabilities, positive, codes))
            for name, held in models.items()
        },
    )


def _levels(column: Column, indices: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Each sample's level, and the levels in order. Measurements are cut into thirds."""
    values, known = column.text[indices], ~column.missing[indices]
    names = sorted(set(values[known]), key=natural_key)
    if column.numbers is not None and known.any():
        numbers = column.numbers[indices][known]
        thirds = np.searchsorted(np.quantile(numbers, [1 / 3, 2 / 3]), numbers)
        ranges = {k: f"{numbers[thirds == k].min():g} to {numbers[thirds == k].max():g}" for k in set(thirds)}
        values[known] = [ranges[third] for third in thirds]
        names = list(dict.fromkeys(ranges[third] for third in sorted(ranges)))
    values[~known] = _MISSING
    return values, list(dict.fromkeys([*names, *values[~known]]))


def _level(name: str, rows: np.ndarray, models: Mapping[str, HeldOut]) -> Level:
    first = next(iter(models.values()))
    labels, bootstrap, cohort = first.labels[rows], Bootstrap(first.groups[rows]), first.dataset.cohort
    results = {
        model: classification_metrics(bootstrap, labels, held.probabilities[rows], cohort.positive)
        for model, held in models.items()
    }
    return Level(
        name=name,
        subjects=len(bootstrap.weights),
        classes=np.bincount(labels, minlength=len(cohort.classes)).tolist(),
        models={model: {key: estimate(row[key]) for key in _METRICS} for model, row in results.items()},
    )


def _association(codes: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> float | None:
    """Pearson's test on each subject's first sample, against random tables, as counts can be tiny."""
    first = np.unique(groups, return_index=True)[1]
    table = pd.crosstab(codes[first], labels[first]).to_numpy()
    if min(table.shape) < 2:
        return None
    tables, random = random_table(table.sum(1), table.sum(0)), np.random.default_rng(0)
    expected = tables.mean()
    observed = np.sum(table**2 / expected)
    drawn = (np.sum(tables.rvs(random_state=random) ** 2 / expected) for _ in range(_TABLES))
    return (1 + sum(value >= observed * (1 - 1e-12) for value in drawn)) / (1 + _TABLES)


def _class_shares(codes: np.ndarray, held: HeldOut) -> np.ndarray:
    """The probabilities that the column alone gives each sample, from the subjects of other folds."""
    folds, classes = assign_folds(held.labels, held.groups, _FOLDS, 0), len(held.dataset.cohort.classes)
    counts = np.zeros((_FOLDS, codes.max() + 1, classes))
    np.add.at(counts, (folds, codes, held.labels), 1)
    others = counts.sum(0) - counts
    shares = (others / others.sum(1, keepdims=True).clip(1) + 1 / len(codes))[folds, codes]
    return shares / shares.sum(1, keepdims=True)
