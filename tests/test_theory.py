import itertools
from collections import defaultdict
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binom

from spikewise import theory
from spikewise.errors import SpikewiseError

seeded = settings(derandomize=True, deadline=None, max_examples=40, database=None)
rates = st.floats(0, 1, allow_subnormal=False)
alphas = st.fractions(0, 1, max_denominator=10)
EXAMPLE = {
    "f_q": 0.3,
    "f_k": 0.4,
    "f_v": 0.4,
    "alpha": 0.2,
    "tokens": 64,
    "dim": 32,
    "gain": 0.2,
    "shift": -1,
}


def trains(rate, length):
    """Every spike train of this length, with its probability."""
    for train in itertools.product((0, 1), repeat=length):
        yield train, rate ** sum(train) * (1 - rate) ** (length - sum(train))


def score(q, k, alpha):
    return sum(1 if a and b else alpha if a == b else 0 for a, b in zip(q, k, strict=True))


def enumerated_scores(f_q, f_k, alpha: Fraction, dim):
    chances = defaultdict(float)
    for (q, p_q), (k, p_k) in itertools.product(trains(f_q, dim), trains(f_k, dim)):
        chances[score(q, k, alpha)] += p_q * p_k
    return np.array(sorted(chances.items()), dtype=float).T


def moments(values, chances):
    mean = np.dot(values, chances)
    return mean, np.dot((np.asarray(values) - mean) ** 2, chances)


@pytest.mark.parametrize(("alpha", "success"), [(0, 0.3 * 0.1), (1, 0.3 * 0.1 + 0.7 * 0.9)])
def test_theorem_1_dot_product_and_xnor_are_binomial(alpha, success):
    scores, chances = theory.score_distribution(0.3, 0.1, alpha, dim=32)
    np.testing.assert_array_equal(scores, np.arange(33))
    np.testing.assert_allclose(chances, binom.pmf(np.arange(33), 32, success), rtol=1e-9)


@seeded
@given(rates, rates, alphas, st.integers(1, 5))
def test_theorem_2_corollary_1_and_entropy_match_enumeration(f_q, f_k, alpha, dim):
    scores, chances = enumerated_scores(f_q, f_k, alpha, dim)
    arguments = f_q, f_k, float(alpha), dim
    np.testing.assert_allclose(theory.score_distribution(*arguments), [scores, chances], atol=1e-12)
    np.testing.assert_allclose(theory.score_moments(*arguments), moments(scores, chances), atol=1e-12)
    bits = -sum(chance * np.log2(chance) for chance in chances if chance > 0)
    assert theory.score_entropy(*arguments) == pytest.approx(bits, abs=1e-10)


@pytest.mark.parametrize(
    ("alpha", "bits"), [(0, 1.5668), (1, 3.3868), (0.2, 4.1187), (0.3, 4.9016), (0.5, 3.4986)]
)
def test_entropy_check_values(alpha, bits):
    assert theory.score_entropy(0.229, 0.093, alpha=alpha, dim=32) == pytest.approx(bits, abs=5e-5)


def test_theorem_3_holds_on_a_grid():
    for f_q, f_k in itertools.combinations_with_replacement([0.02, 0.1, 0.3, 0.5, 0.7, 0.98], 2):
        dot, *between, xnor = (theory.score_entropy(f_q, f_k, alpha / 10) for alpha in range(11))
        assert min(between) > max(dot, xnor)


def test_equation_59_holds_only_where_no_scores_collide():
    joint = theory.match_entropy(0.229, 0.093, dim=32)
    assert theory.score_entropy(0.229, 0.093, alpha=1 / np.pi) == pytest.approx(joint)
    for alpha in (0.2, 0.3, 0.5):
        assert theory.score_entropy(0.229, 0.093, alpha=alpha) < joint - 0.01


def test_theorem_4_check_values():
    assert theory.attention_moments(**EXAMPLE) == pytest.approx((7.8234, 18.149), abs=5e-4)
    assert theory.attention_moments(**EXAMPLE, shared_query=False) == pytest.approx((7.8234, 4.553), abs=5e-4)


def test_theorem_4_as_printed_misses_the_sampled_variance():
    random = np.random.default_rng(0)
    spikes, silences, _ = random.multinomial(32, [0.12, 0.42, 0.46], size=(40_000, 64)).T
    outputs = ((0.2 * (spikes + 0.2 * silences) - 1) * (random.random(spikes.shape) < 0.4)).sum(0)
    mean, variance = theory.score_moments(0.3, 0.4, alpha=0.2, dim=32)
    printed = 64 * 0.4 * 0.6 * (0.2**2 * variance + (0.2 * mean - 1) ** 2)
    assert printed == pytest.approx(3.306, abs=5e-4)
    assert outputs.var() > 1.3 * printed
    expected = theory.attention_moments(**EXAMPLE, shared_query=False)
    assert (outputs.mean(), outputs.var()) == pytest.approx(expected, rel=0.02)


@seeded
@given(rates, rates, rates, st.floats(0, 1), st.floats(0.1, 2), st.floats(-3, 3))
def test_theorem_4_with_a_shared_query_matches_enumeration(f_q, f_k, f_v, alpha, gain, shift):
    tokens, dim = 3, 2
    outputs, chances = [], []
    cases = itertools.product(trains(f_q, dim), trains(f_k, tokens * dim), trains(f_v, tokens))
    for (q, p_q), (keys, p_k), (values, p_v) in cases:
        weights = [gain * score(q, keys[j * dim : (j + 1) * dim], alpha) + shift for j in range(tokens)]
        outputs.append(sum(weight * value for weight, value in zip(weights, values, strict=True)))
        chances.append(p_q * p_k * p_v)
    found = theory.attention_moments(f_q, f_k, f_v, alpha, tokens, dim, gain, shift)
    np.testing.assert_allclose(found, moments(outputs, chances), atol=1e-9)


@pytest.mark.parametrize(
    ("alpha", "f_q", "f_k", "f_v", "gain", "shift"),
    [  # Rows of the supplement's Table 4
        (0.2, 0.319, 0.166, 0.112, 0.18, -0.90),
        (0.4, 0.328, 0.289, 0.106, 0.15, -1.37),
        (0.6, 0.120, 0.137, 0.130, 0.12, -1.85),
        (0.8, 0.135, 0.234, 0.130, 0.12, -2.22),
        (1.0, 0.042, 0.129, 0.094, 0.20, -5.27),
    ],
)
def test_affine_gives_the_papers_table(alpha, f_q, f_k, f_v, gain, shift):
    found = theory.attention_affine(f_q, f_k, f_v, alpha=alpha, tokens=64, dim=32)
    assert found[0] == pytest.approx(gain, abs=0.007 if alpha == 0.2 else 0.006)
    assert found[1] == pytest.approx(shift, abs=0.05 if alpha == 0.2 else 0.012)


def test_affine_standardises_plain_xnor_with_independent_scores():
    gain, shift = theory.attention_affine(0.2, 0.3, 0.1, alpha=1, tokens=50, dim=16)
    found = theory.attention_moments(0.2, 0.3, 0.1, 1, 50, 16, gain, shift, shared_query=False)
    assert found == pytest.approx((0, 1))


@pytest.mark.parametrize("alpha", [0, 0.3, 1])
def test_affine_is_bounded_at_any_rate_and_the_same_for_tensors(alpha):
    grid = list(itertools.product([0.0, 1e-6, 0.2, 1.0], repeat=3))
    from_floats = torch.tensor([theory.attention_affine(*point, alpha=alpha) for point in grid])
    from_tensors = torch.stack(theory.attention_affine(*torch.tensor(grid).T, alpha=alpha), dim=1)
    assert ((from_floats[:, 0] > 0) & (from_floats[:, 0] <= 10)).all()
    torch.testing.assert_close(from_tensors, from_floats, rtol=1e-4, atol=1e-4)


def test_affine_never_reads_a_tensors_value():
    rate = torch.empty((), device="meta")
    assert all(result.is_meta for result in theory.attention_affine(rate, rate, rate))


def test_percentages_and_huge_heads_are_refused():
    with pytest.raises(SpikewiseError, match=r"f_q is 22\.9"):
        theory.score_entropy(22.9, 9.3)
    with pytest.raises(SpikewiseError, match="f_v is nan"):
        theory.attention_moments(0.2, 0.2, float("nan"))
    with pytest.raises(SpikewiseError, match="head width"):
        theory.score_distribution(0.2, 0.2, dim=10**6)
