import numpy as np
import pytest

from spikewise.data import quality
from spikewise.data.template import brain_mask, template

BRAIN = template("t1", 4)
X = np.indices(BRAIN.shape)[0]
NOISE = np.random.default_rng(0).random(BRAIN.shape)
INVERTED = (1.1 - BRAIN) * brain_mask(4)


def test_the_template_fits_itself_whatever_its_gain_and_bias():
    assert quality.fit_score(BRAIN) == pytest.approx(1, abs=1e-3)
    assert quality.fit_score(BRAIN * 500 * np.exp(X / 48)) > 0.95


@pytest.mark.parametrize(
    "voxels",
    [NOISE, INVERTED, np.roll(BRAIN, 3, axis=1), BRAIN[:, ::-1], np.ones_like(BRAIN), np.zeros_like(BRAIN)],
)
def test_what_is_no_registered_t1_brain_fits_poorly(voxels):
    assert quality.fit_score(voxels) < quality.POOR_FIT


def test_half_a_brain_gets_half_the_score_and_coverage():
    assert quality.coverage(BRAIN * (X < 24)) == pytest.approx(0.5, abs=0.01)
    assert quality.fit_score(BRAIN * (X < 24)) == pytest.approx(0.5, abs=0.01)


def test_agreement_sees_alignment_in_any_contrast():
    assert quality.agreement(INVERTED, BRAIN) > 0.8
    assert quality.agreement(template("gm", 4) + 0.3, BRAIN) > 0.5
    assert quality.agreement(np.roll(INVERTED, 3, axis=1), BRAIN) < quality.POOR_AGREEMENT
    assert quality.agreement(NOISE, BRAIN) < 0.1
