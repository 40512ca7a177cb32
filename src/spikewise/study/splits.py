"""Stratified splits that never separate a subject's scans, nor copies of one scan."""

from dataclasses import dataclass

import numpy as np

from spikewise.data.groups import groups_per_class


@dataclass(frozen=True)
class Split:
    """Indices of the samples that fit the weights, that choose among them, and that are only scored."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


def assign_folds(labels: np.ndarray, groups: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Each sample's fold. Groups are dealt like cards, class by class and the largest first."""
    members, strata = _stratify(labels, groups)
    shuffle = np.random.default_rng(seed).permutation(len(strata))
    order = np.lexsort((shuffle, -np.bincount(members), strata))
    return (np.argsort(order) % folds)[members]


def hold_out(
    indices: np.ndarray, labels: np.ndarray, groups: np.ndarray, fraction: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Part `indices` into those kept and those held out, reading no other sample's label.

    A class gives up `fraction` of its groups: at least one, but never its last.
    """
    members, strata = _stratify(labels[indices], groups[indices])
    random = np.random.default_rng(seed)
    held = np.zeros(len(strata), bool)
    for stratum in np.unique(strata) if fraction else ():
        candidates = np.flatnonzero(strata == stratum)
        count = min(max(1, round(fraction * len(candidates))), len(candidates) - 1)
        held[random.choice(candidates, count, replace=False)] = True
    return indices[~held[members]], indices[held[members]]


def _stratify(labels: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's group from 0, and each group's stratum: its rarest class, as visits may differ."""
    names, members = np.unique(groups, return_inverse=True)
    rarity = np.argsort(np.argsort(groups_per_class(labels, members), kind="stable"))
    strata = np.full(len(names), len(rarity))
    np.minimum.at(strata, members, rarity[labels])
    return members, strata
