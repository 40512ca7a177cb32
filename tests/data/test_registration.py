import numpy as np
import pytest
from nibabel.affines import from_matvec

from spikewise.data.grid import Volume
from spikewise.data.registration import is_settled, sample


@pytest.mark.parametrize(
    ("fits", "settled"),
    [
        ([0.68], True),
        ([-0.68], True),
        ([0.54], False),
        ([0.54, 0.2], False),
        ([0.54, 0.2, 0.543], True),
        ([0.5, 0.5, 0.57], False),
        ([0.3, 0.3], False),
    ],
)
def test_a_middling_fit_needs_a_second_opinion(fits, settled):
    assert is_settled(fits) == settled


def test_sampling_averages_the_voxels_between_grid_points():
    stripes = np.zeros((60, 60, 60), np.float32)
    stripes[::4] = 1
    result = sample(Volume(stripes, from_matvec(np.eye(3), (-30, -48, -24))), np.eye(4), 4)
    np.testing.assert_allclose(result[20:28, 24:32, 20:28], 0.25, atol=1e-5)
