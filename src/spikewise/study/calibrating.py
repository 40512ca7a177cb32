"""Fitting a calibration to logits of samples that the weights were not fitted to, however few they are."""

import math

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import betaincinv, log_softmax
from torch import Tensor

from spikewise.inference.calibration import Calibration, lead

# The prior's deviation of the log temperature. Without one, a few separable samples would send that to -∞.
# The narrow one also keeps the folds of a study on one scale, so that their answers can be pooled.
NARROW_PRIOR, WIDE_PRIOR = 0.3, 0.7
_TEMPERATURES = (0.25, 50)
_USUAL_SHARE, _MOST_SHARE = 0.06, 0.08  # of ordinary samples that are said to lack evidence
_AMPLE_ODDS = 4


def fit_calibration(
    logits: Tensor, labels: np.ndarray, groups: np.ndarray, prior: float = NARROW_PRIOR
) -> Calibration:
    """From the logits at exit [N, classes]. Each subject counts once, and each class weighs the same."""
    if not len(labels):
        return Calibration()
    _, members, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    temperature = _temperature(logits.double().numpy(), labels, 1 / sizes[members], prior)
    limit = _min_lead(lead(logits).numpy(), len(sizes))
    return Calibration(temperature=temperature, min_lead=min(limit, temperature * math.log(_AMPLE_ODDS)))


def _temperature(logits: np.ndarray, labels: np.ndarray, shares: np.ndarray, prior: float) -> float:
    totals = np.bincount(labels, shares)
    # The weights sum to the effective sample size, which a rare class keeps small.
    weights = shares / totals[labels] * np.count_nonzero(totals) / np.sum(1 / totals[totals > 0])

    def loss(log_temperature: float) -> float:
        scores = log_softmax(logits / math.exp(log_temperature), axis=1)[np.arange(len(labels)), labels]
        return -weights @ scores + (log_temperature / prior) ** 2 / 2

    return math.exp(minimize_scalar(loss, bounds=np.log(_TEMPERATURES)).x)


def _min_lead(leads: np.ndarray, subjects: int) -> float:
    """A lead that about the usual share of new samples fall below, and very likely no more than the most.

    A few subjects cannot show so small a share. They show a larger one, which is scaled down: leads near a
    tie are spread about evenly.
    """
    rank = min(subjects, max(3, math.ceil(_USUAL_SHARE * subjects)))
    share_at_worst = betaincinv(rank, subjects + 1 - rank, 0.95)
    return float(np.quantile(leads, rank / subjects, method="inverted_cdf")) * min(
        1, _MOST_SHARE / share_at_worst
    )
