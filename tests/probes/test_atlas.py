import itertools

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec
from nibabel.eulerangles import euler2mat

from spikewise.data.grid import grid_affine, grid_shape
from spikewise.errors import SpikewiseError
from spikewise.probes.atlas import load_atlas

CENTRES = {7: (-36, -16, -12), 1002: (36, -16, -12), 3: (0, -50, 30)}
RADII = {7: 12, 1002: 12, 3: 30}


def millimetres(affine, shape):
    return apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))


def write_atlas(path, axes=((3, 0, 0), (0, 3, 0), (0, 0, 3)), origin=(0, 0, 0), change=lambda labels: labels):
    """Three balls, on a grid of 64³ voxels with the given axes."""
    affine = from_matvec(np.array(axes), -np.array(axes) @ np.full(3, 31.5))
    points, labels = millimetres(affine, (64, 64, 64)), np.zeros((64, 64, 64), np.float32)
    for label, centre in CENTRES.items():
        labels[np.linalg.norm(points - centre, axis=-1) < RADII[label]] = label
    affine[:3, 3] += origin
    nib.Nifti1Image(change(labels), affine).to_filename(path)
    return path


@pytest.mark.parametrize(
    "axes", [[(0, 0, -3), (2.5, 0, 0), (0, -3.5, 0)], np.diag([-3, 3, 3]) @ euler2mat(0.4, 0.2, -0.3)]
)
def test_regions_keep_their_side_and_size_on_any_grid(tmp_path, axes):
    (tmp_path / "a.tsv").write_text("index\tname\n7\tleft\n1002\tright\n9\tabsent\n")
    x = millimetres(grid_affine(4), grid_shape(4))[..., 0]
    table = load_atlas(write_atlas(tmp_path / "a.nii.gz", axes), 4).rank(-x, spikes=np.ones_like(x))
    assert table["region"].tolist() == ["left", "region 3", "right"] and table["rank"].tolist() == [1, 2, 3]
    np.testing.assert_allclose(
        table["volume_ml"], [4.19e-3 * radius**3 for radius in (12, 30, 12)], rtol=0.05
    )
    # A millilitre is 1000 / 64 voxels, whose mean is the map's value at the ball's centre.
    np.testing.assert_allclose(table["evidence_per_ml"] * 0.064, [36, 0, -36], atol=0.5)
    np.testing.assert_allclose(table["spikes_per_ml"] * 0.064, 1)


def test_a_region_smaller_than_a_voxel_of_the_map_is_ranked(tmp_path):
    labels = np.zeros((8, 8, 8), np.int16)
    for label, corner in enumerate(itertools.product((2, 5), repeat=3), start=1):
        labels[corner] = label
    nib.Nifti1Image(labels, from_matvec(np.eye(3), (0.5, 0.5, 0.5))).to_filename(tmp_path / "a.nii")
    table = load_atlas(tmp_path / "a.nii", 16).rank(np.full(grid_shape(16), 16.0**3))
    assert table["evidence"].tolist() == [1] * 8


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"change": lambda labels: labels / 4}, "no label image"),
        ({"change": lambda labels: -labels}, "no label image"),
        ({"change": lambda labels: np.stack([labels] * 2, -1)}, "one 3D image of labels"),
        ({"origin": (96, 110, 90)}, "not in standard"),
    ],
)
def test_what_is_no_atlas_is_refused(tmp_path, fault, cause):
    with pytest.raises(SpikewiseError, match=cause):
        load_atlas(write_atlas(tmp_path / "a.nii", **fault), 8)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("a,b\n7,x\n", "columns index and name"), ("id,name\n7,x\n7,y\n", "row 3"), ("id,name\nx,x\n", "row 2")],
)
def test_a_table_that_cannot_name_the_regions_is_refused(tmp_path, text, cause):
    (tmp_path / "names.csv").write_text(text)
    with pytest.raises(SpikewiseError, match=cause):
        load_atlas(write_atlas(tmp_path / "a.nii"), 8, tmp_path / "names.csv")
