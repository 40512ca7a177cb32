"""Folds that leave whole sites out."""

import numpy as np
import pandas as pd

from spikewise.data.labels import natural_key

_NAMED = 3


def site_folds(sites: np.ndarray, labels: np.ndarray, folds: int) -> np.ndarray:
    """The name of the fold that leaves out each sample's site.

    Up to twice `folds` sites get a fold each. More share `folds` folds, with each class spread evenly.
    """
    counts = pd.crosstab(sites, labels)
    if len(counts) <= 2 * folds:
        return sites
    shares = (counts / counts.sum()).to_numpy()
    loads, chosen = np.zeros((folds, shares.shape[1])), np.zeros(len(counts), int)
    for site in np.argsort(-shares.max(1), kind="stable"):
        chosen[site] = np.lexsort((loads.sum(1), loads @ shares[site]))[0]
        loads[chosen[site]] += shares[site]
    names = [_name(sorted(counts.index[chosen == fold], key=natural_key)) for fold in range(folds)]
    return np.array(names, dtype=object)[chosen[counts.index.get_indexer(pd.Index(sites))]]


def home_folds(folds: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """One fold for all samples of a group: that of its first. People are sometimes scanned at two sites."""
    _, first, members = np.unique(groups, return_index=True, return_inverse=True)
    return folds[first][members]


def _name(sites: list[str]) -> str:
    return " + ".join(sites[:_NAMED]) + (f" + {len(sites) - _NAMED} more" if len(sites) > _NAMED else "")
