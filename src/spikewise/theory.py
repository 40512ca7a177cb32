"""The theorems of the α-XNOR paper's supplement (Xiao et al., CVPR 2025), with three corrections.

A query and a key are independent spike trains of `dim` channels that fire at rates `f_q` and `f_k`. A channel
scores 1 where both spike, `alpha` where neither does, else 0. So `alpha=0` is the dot product and `alpha=1`
plain XNOR. docs/theory.md derives the corrections.
"""

from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from spikewise.errors import SpikewiseError

if TYPE_CHECKING:
    from torch import Tensor

Rate = TypeVar("Rate", float, "Tensor")

MAX_DIM = 2048
"""The widest head whose distribution is enumerated; the work grows with the square of the width."""

# A silent or saturated layer has no variance to normalise. This floor caps its gain at 10.
_MIN_VARIANCE = 0.01
# K + αL for two pairs (K, L) differs by rounding alone when it is closer than this.
_SAME_SCORE = 1e-9


class Distribution(NamedTuple):
    """The distinct scores in rising order, and the probability of each."""

    scores: np.ndarray
    probabilities: np.ndarray


class Moments(NamedTuple):
    mean: float
    variance: float


def match_probabilities(f_q: Rate, f_k: Rate) -> tuple[Rate, Rate]:
    """The chances p1 that query and key both spike in a channel, and p2 that neither does."""
    return f_q * f_k, (1 - f_q) * (1 - f_k)


def match_distribution(f_q: float, f_k: float, dim: int) -> np.ndarray:
    """Theorem 2's multinomial: entry [K, L] is the chance of K shared spikes and L shared silences."""
    from scipy.stats import multinomial

    _check_fractions(f_q=f_q, f_k=f_k)
    if not 1 <= dim <= MAX_DIM:
        raise SpikewiseError(f"dim is {dim}, but a distribution needs a head width from 1 to {MAX_DIM}.")
    spikes, silences = _possible_matches(dim)
    counts = np.stack([spikes, silences, dim - spikes - silences], axis=-1)
    p1, p2 = match_probabilities(f_q, f_k)
    joint = np.zeros((dim + 1, dim + 1))
    joint[spikes, silences] = multinomial.pmf(counts, dim, [p1, p2, f_q * (1 - f_k) + (1 - f_q) * f_k])
    return joint


def score_distribution(f_q: float, f_k: float, alpha: float = 0.3, dim: int = 32) -> Distribution:
    """Theorems 1 and 2: the distribution of the score K + αL.

    Corrected: pairs (K, L) that give one score have their probabilities summed.
    """
    _check_fractions(alpha=alpha)
    joint = match_distribution(f_q, f_k, dim)
    spikes, silences = _possible_matches(dim)
    scores = spikes + float(alpha) * silences
    order = np.argsort(scores)
    firsts = np.flatnonzero(np.diff(scores[order], prepend=-1) > _SAME_SCORE)
    return Distribution(scores[order][firsts], np.add.reduceat(joint[spikes, silences][order], firsts))


def score_moments(f_q: float, f_k: float, alpha: float = 0.3, dim: int = 32) -> Moments:
    """Corollary 1: mean d(p1 + αp2) and variance d(p1 + α²p2 − (p1 + αp2)²)."""
    _check_fractions(f_q=f_q, f_k=f_k, alpha=alpha)
    p1, p2 = match_probabilities(f_q, f_k)
    channel_mean = p1 + alpha * p2
    return Moments(dim * channel_mean, dim * (p1 + alpha**2 * p2 - channel_mean**2))


def score_entropy(f_q: float, f_k: float, alpha: float = 0.3, dim: int = 32) -> float:
    """Theorem 3: the score's entropy in bits, which for 0 < α < 1 exceeds that at α = 0 and at α = 1."""
    return _bits(score_distribution(f_q, f_k, alpha, dim).probabilities)


def match_entropy(f_q: float, f_k: float, dim: int = 32) -> float:
    """The entropy of (K, L) in bits. The supplement's Eq. 59 equates it with the score's; it is a bound."""
    return _bits(match_distribution(f_q, f_k, dim))


def attention_moments(
    f_q: float,
    f_k: float,
    f_v: float,
    alpha: float = 0.3,
    tokens: int = 64,
    dim: int = 32,
    gain: float = 1.0,
    shift: float = 0.0,
    *,
    shared_query: bool = True,
) -> Moments:
    """Theorem 4, corrected: the moments of Σ_j (gain·score_j + shift)·v_j over `tokens` keys and values.

    In attention one query meets every key. `shared_query=False` draws the scores independently instead,
    as the supplement assumes.
    """
    _check_fractions(f_v=f_v)
    score = score_moments(f_q, f_k, alpha, dim)
    weight = gain * score.mean + shift
    variance = tokens * f_v * (gain**2 * score.variance + (1 - f_v) * weight**2)
    if shared_query:
        score_covariance = dim * f_q * (1 - f_q) * (f_k - alpha * (1 - f_k)) ** 2
        variance += tokens * (tokens - 1) * (f_v * gain) ** 2 * score_covariance
    return Moments(tokens * f_v * weight, variance)


def attention_affine(
    f_q: Rate, f_k: Rate, f_v: Rate, alpha: float = 0.3, tokens: int = 64, dim: int = 32
) -> tuple[Rate, Rate]:
    """The gain k and shift b that the firing rates give an α-XNOR layer.

    p = p1 + αp2, k = 1 / sqrt(n·f_v·d·p(1 − p)) and b = −k·d·p. Rates may be floats or tensors. Nothing
    here branches on a value, so a device never waits for the host.
    """
    p1, p2 = match_probabilities(f_q, f_k)
    p = p1 + alpha * p2
    variance = tokens * f_v * dim * p * (1 - p)
    variance = variance + (variance < _MIN_VARIANCE) * (_MIN_VARIANCE - variance)
    gain = variance**-0.5
    return gain, -gain * dim * p


def _possible_matches(dim: int) -> tuple[np.ndarray, np.ndarray]:
    """Every pair (K, L) with K + L <= dim."""
    spikes, matches = np.triu_indices(dim + 1)
    return spikes, matches - spikes


def _bits(probabilities: np.ndarray) -> float:
    from scipy.stats import entropy

    return float(entropy(probabilities.ravel(), base=2))


def _check_fractions(**fractions: float) -> None:
    for name, value in fractions.items():
        if not 0 <= value <= 1:
            raise SpikewiseError(f"{name} is {value}. Give it as a fraction from 0 to 1, not a percentage.")
