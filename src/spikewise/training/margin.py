"""A linear classifier from a Gram matrix, with its penalty and its scale set by cross-validation."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

# For a Gram matrix whose mean diagonal is 1. Registered heads need about 0.01, and lesion masks about 3.
_PENALTIES = np.logspace(-2, 2, 9)
_FOLDS = 10
_ROUNDS = 12
_SCALES = (1 / 8, 64)
_MAX_SPREAD = 6.0  # of held-out logits: classes that separate would otherwise get infinite ones


def fit_margin(
    gram: np.ndarray, labels: np.ndarray, groups: np.ndarray, classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients [N, classes] and a bias [classes]: logits are `gram @ coefficients + bias`.

    `gram` is of centred features. Every class weighs the same, and no inner fold separates a group.
    """
    size = np.trace(gram) / len(gram) or 1.0
    gram = gram / size
    signs = np.where(labels[:, None] == np.arange(classes), 1.0, -1.0)
    weights = 1 / np.bincount(labels)[labels]
    weights /= weights.mean()

    folds = _deal(labels, groups)
    held_out = np.zeros((len(_PENALTIES), *signs.shape))
    for fold in np.unique(folds) if folds.any() else ():
        known = folds != fold
        solutions = _solve(gram[np.ix_(known, known)], signs[known], weights[known], _PENALTIES)
        held_out[:, ~known] = gram[np.ix_(~known, known)] @ solutions[0] + solutions[1]
    scales, losses = zip(*(_best_scale(scores, labels, weights) for scores in held_out), strict=True)
    best = int(np.argmin(losses))
    coefficients, bias = _solve(gram, signs, weights, _PENALTIES[best, None])
    return scales[best] * coefficients[0] / size, scales[best] * bias[0, 0]


def _deal(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    _, first, members = np.unique(groups, return_index=True, return_inverse=True)
    return (np.argsort(np.argsort(labels[first], kind="stable")) % _FOLDS)[members]


def _solve(
    gram: np.ndarray, signs: np.ndarray, weights: np.ndarray, penalties: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients [penalty, N, classes] and biases [penalty, 1, classes] under the squared hinge loss.

    Each round is a ridge regression whose targets follow the scores that are already past their margin.
    Plain ridge would pull those back, and so be ruled by the few very large lesions.
    """
    share, root = weights / weights.sum(), np.sqrt(weights)[:, None]
    means = gram @ share
    centred = gram - means - means[:, None] + share @ means
    spectrum, basis = np.linalg.eigh(root * centred * root.T)
    shrink = 1 / (spectrum[:, None] + penalties[:, None, None])
    scores = np.zeros((len(penalties), *signs.shape))
    for _ in range(_ROUNDS):
        targets = signs * np.maximum(1, signs * scores)
        offsets = (share @ targets)[:, None]
        coefficients = root * (basis @ (shrink * (basis.T @ (root * (targets - offsets)))))
        scores = centred @ coefficients + offsets
    return coefficients, offsets - (means @ coefficients)[:, None]


def _best_scale(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The factor that makes `scores` the best logits, and their loss."""

    def loss(log_scale: float) -> float:
        return -weights @ log_softmax(np.exp(log_scale) * scores, 1)[np.arange(len(labels)), labels]

    best = minimize_scalar(loss, bounds=np.log(_SCALES), method="bounded").x
    spread = np.sqrt(scores.var(1).mean())
    scale = float(min(np.exp(best), _MAX_SPREAD / (spread or 1)))
    return scale, float(loss(np.log(scale)))
