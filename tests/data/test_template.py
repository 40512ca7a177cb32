import numpy as np
import pytest
from nilearn import datasets

from spikewise.data.template import load_template, template


@pytest.mark.parametrize(
    ("part", "loader"),
    [("t1", "template"), ("gm", "gm_template"), ("wm", "wm_template"), ("mask", "brain_mask")],
)
def test_the_files_read_directly_are_what_nilearn_loads(part, loader):
    expected = getattr(datasets, f"load_mni152_{loader}")()
    voxels, affine = load_template(part)
    np.testing.assert_array_equal(affine, expected.affine)
    assert np.abs(voxels - np.asarray(expected.dataobj)).max() < 1e-6


def test_the_standard_grid_holds_the_whole_brain():
    assert template("mask", 4).sum() * 4**3 == pytest.approx(load_template("mask").voxels.sum(), rel=1e-4)
