import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage

from spikewise.data.grid import Volume, blur, coarsen, grid_affine, grid_shape, to_grid


def noise(shape):
    return np.random.default_rng(0).random(shape, dtype=np.float32)


def centre_of_mass(volume):
    return apply_affine(volume.affine, ndimage.center_of_mass(volume.voxels))


def test_shapes():
    assert grid_shape(2) == (96, 112, 96)
    assert grid_shape(4) == (48, 56, 48)


@pytest.mark.parametrize("voxel_size", [1, 1.5, 2, 3, 4, 7])
def test_a_flip_of_the_first_axis_mirrors_left_and_right(voxel_size):
    ends = apply_affine(grid_affine(voxel_size), [(0, 0, 0), np.array(grid_shape(voxel_size)) - 1])
    assert ends[0, 0] == -ends[1, 0] < 0


def test_halving_takes_the_mean_of_each_eight_voxels():
    fine = noise(grid_shape(4))
    expected = fine.reshape(24, 2, 28, 2, 24, 2).mean(axis=(1, 3, 5))
    np.testing.assert_allclose(to_grid(Volume(fine, grid_affine(4)), 8), expected, atol=1e-6)


@pytest.mark.parametrize("voxel_size", [4, 3.3])
def test_the_same_grid_is_copied_exactly_despite_a_float32_header(voxel_size):
    voxels = noise(grid_shape(voxel_size))
    affine = grid_affine(voxel_size).astype(np.float32).astype(float)
    np.testing.assert_array_equal(to_grid(Volume(voxels, affine), voxel_size), voxels)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.tuples(*[st.floats(0.5, 3)] * 3), st.tuples(*[st.floats(-40, 20)] * 3), st.floats(3, 8))
def test_a_small_lesion_keeps_its_volume_and_place(sides, origin, voxel_size):
    voxels = np.zeros((12, 12, 12), np.float32)
    voxels[5, 6:8, 4] = 1
    source = Volume(voxels, from_matvec(np.diag(sides), origin))
    result = Volume(to_grid(source, voxel_size), grid_affine(voxel_size))
    assert result.voxels.sum() * voxel_size**3 == pytest.approx(2 * np.prod(sides), rel=1e-3)
    assert np.abs(centre_of_mass(result) - centre_of_mass(source)).max() <= voxel_size / 2


def test_upsampling_interpolates_linearly():
    coarse = noise(grid_shape(8))
    to_coarse = np.linalg.inv(grid_affine(8)) @ grid_affine(4)
    expected = ndimage.affine_transform(
        coarse, to_coarse, output_shape=grid_shape(4), order=1, mode="grid-constant"
    )
    np.testing.assert_allclose(to_grid(Volume(coarse, grid_affine(8)), 4), expected, atol=1e-6)


def test_coarsen_keeps_thick_slices_and_positions():
    source = Volume(np.pad(noise((20, 20, 5)), 6), from_matvec(np.diag([0.7, 1, 3]), [5, -9, 2]))
    result = coarsen(source, 2)
    np.testing.assert_allclose(result.voxel_size, [2, 2, 3])
    np.testing.assert_allclose(centre_of_mass(result), centre_of_mass(source), atol=0.05)


def test_blur_is_a_uniform_filter():
    voxels = noise((9, 10, 11))
    expected = ndimage.uniform_filter(voxels, (3, 1, 5), mode="constant")
    np.testing.assert_allclose(blur(voxels, np.array([3, 0.5, 5])), expected, atol=1e-6)
