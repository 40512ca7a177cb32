import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec
from nibabel.eulerangles import euler2mat
from scipy import ndimage

from spikewise.data.grid import grid_affine
from spikewise.data.scans import load_scan
from spikewise.data.standard_space import from_standard
from spikewise.data.template import brain_mask, template
from spikewise.errors import SpikewiseError
from tests.data.scan_builders import raw_head, save


def standardise(tmp_path, voxels, affine):
    return from_standard([load_scan(save(tmp_path / "scan.nii", voxels, affine))], 4).channels[0]


def test_a_lesion_mask_keeps_its_values_its_volume_and_its_side(tmp_path):
    affine = from_matvec(np.diag([-1, 1, 1]), (78, -112, -50))  # SPM's box, stored right to left
    lesion = np.zeros((157, 189, 136), np.uint8)
    lesion[110:130, 90:110, 50:70] = 1
    result = standardise(tmp_path, lesion, affine)
    assert (result.min(), result.max()) == (0, 1)
    assert result.sum() * 4**3 == pytest.approx(20**3)
    centre = apply_affine(grid_affine(4), ndimage.center_of_mass(result))
    np.testing.assert_allclose(centre, (-41.5, -12.5, 9.5), atol=0.1)


def with_scalp(brain):
    return np.where(ndimage.binary_dilation(brain_mask(4), iterations=5) & ~brain_mask(4), 1, brain)


MAPS = {
    "grey matter": lambda: template("gm", 4),
    "smoothed grey matter": lambda: ndimage.gaussian_filter(template("gm", 4), 1.3),
    "white matter": lambda: template("wm", 4),
    "signed statistic": lambda: np.random.default_rng(0).normal(size=brain_mask(4).shape) * brain_mask(4),
    "T1 head": lambda: 900 * with_scalp(template("t1", 4)),
    "T2 head": lambda: with_scalp((1.1 - template("t1", 4)) * brain_mask(4)),
}


@pytest.mark.parametrize("kind", MAPS)
def test_any_contrast_is_accepted_unchanged(tmp_path, kind):
    voxels = MAPS[kind]().astype(np.float32)
    np.testing.assert_array_equal(standardise(tmp_path, voxels, grid_affine(4)), voxels)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("stripped", [False, True])
def test_a_raw_head_is_refused(tmp_path, seed, stripped):
    voxels, affine, mask = raw_head(seed)
    with pytest.raises(SpikewiseError, match=r"scan\.nii is not in standard.*--space raw"):
        standardise(tmp_path, voxels * mask if stripped else voxels, affine)


@pytest.mark.parametrize("moved", [from_matvec(euler2mat(0.1)), from_matvec(np.eye(3), (300, 0, 0))])
def test_an_oblique_or_distant_grid_is_refused(tmp_path, moved):
    with pytest.raises(SpikewiseError, match="not in standard"):
        standardise(tmp_path, template("gm", 4), moved @ grid_affine(4))
