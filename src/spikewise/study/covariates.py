"""The features of the `covariates` baseline, which reads the table and no scan."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from spikewise.data.columns import Column

_MAX_LEVELS = 100


def covariate_features(columns: Sequence[Column], train: np.ndarray) -> np.ndarray:
    """A row for every sample, with means, scales and categories taken from the samples `train` alone.

    A missing value has an indicator of its own, so no sample is dropped.
    """
    features = []
    for column in columns:
        if column.numbers is None:
            levels = pd.Series(column.text[train]).value_counts().index[:_MAX_LEVELS]
            features += [column.text == level for level in levels]
            continue
        known = column.numbers[train][~column.missing[train]]
        if len(known):
            features.append(np.nan_to_num((column.numbers - known.mean()) / (known.std() or 1)))
        features.append(column.missing)
    return np.stack(features, axis=1).astype(float)
