"""The linear baseline: logistic regression on voxel means in coarse cells."""

import math
import warnings

import numpy as np
import torch
from scipy.special import log_softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.utils.class_weight import compute_sample_weight
from torch.nn.functional import avg_pool2d, avg_pool3d

from spikewise.data.samples import Samples
from spikewise.study.splits import assign_folds

CELL_MM = 8
MOST_CELLS = 4096  # with all channels, for input whose voxels have no size
# scikit-learn's C, from strong shrinkage to weak, for features whose total variance is 1.
_STRENGTHS = np.logspace(-1, 4, 11)
_INNER_FOLDS = 5
_AMPLE_SUBJECTS = 2000  # from which on one inner fold judges well enough
_BATCH = 16


def cell_width(shape: tuple[int, ...], voxel_size: float | None) -> int:
    """The side of a cell in voxels, for samples of `shape` (channels first)."""
    if voxel_size:
        return max(1, round(CELL_MM / voxel_size))
    widths = range(1, max(shape[1:]) + 1)
    fitting = (w for w in widths if shape[0] * math.prod(-(-size // w) for size in shape[1:]) <= MOST_CELLS)
    return next(fitting, widths[-1])


def cell_means(samples: Samples, indices: np.ndarray, width: int) -> np.ndarray:
    pool = avg_pool3d if len(samples.shape) == 4 else avg_pool2d
    kernel = [min(width, size) for size in samples.shape[1:]]
    batches = (samples.batch(indices[start : start + _BATCH]) for start in range(0, len(indices), _BATCH))
    cells = [pool(torch.from_numpy(batch), kernel, ceil_mode=True).flatten(1) for batch in batches]
    return torch.cat(cells).double().numpy()


def linear_logits(
    train: np.ndarray, labels: np.ndarray, groups: np.ndarray, test: np.ndarray, seed: int
) -> np.ndarray:
    """Logits of the features `test`. The penalty is tuned by grouped cross-validation within `train`."""
    train, test = _condense(train, test)
    folds, classes = assign_folds(labels, groups, _INNER_FOLDS, seed), labels.max() + 1
    weights = compute_sample_weight("balanced", labels)
    losses = np.zeros(len(_STRENGTHS))
    for fold in np.unique(folds):
        held = folds == fold
        if len(np.unique(labels[~held])) == classes:
            logits = _path(train[~held], labels[~held], train[held], _STRENGTHS)
            losses -= logits[:, np.arange(held.sum()), labels[held]] @ weights[held]
    return _path(train, labels, test, _STRENGTHS[: losses.argmin() + 1])[-1]


def _condense(train: np.ndarray, test: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Centre and scale by `train`, and rotate into its span, which an L2-penalised fit never leaves."""
    centre, scale = train.mean(0), np.sqrt(train.var(0).sum()) or 1.0
    train, test = (train - centre) / scale, (test - centre) / scale
    if len(train) >= train.shape[1]:
        return train, test
    basis, coordinates = np.linalg.qr(train.T)
    return coordinates.T, test @ basis


def _path(train: np.ndarray, labels: np.ndarray, test: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    """Log-probabilities [strength, sample, class], each fit starting from the one before."""
    model = LogisticRegression(class_weight="balanced", warm_start=True, max_iter=300)
    scores = []
    for strength in strengths:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # its validation loss judges a cut-off fit
            score = model.set_params(C=strength).fit(train, labels).decision_function(test)
        scores.append(np.stack([np.zeros_like(score), score], 1) if score.ndim == 1 else score)
    return log_softmax(np.stack(scores), axis=2)
