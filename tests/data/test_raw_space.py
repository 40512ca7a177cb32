"""The whole raw path on a synthetic head, whose true brain mask is known. Each new head costs seconds."""

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec
from nibabel.eulerangles import euler2mat
from scipy import ndimage

from spikewise.data import niimath
from spikewise.data.export import native_mask
from spikewise.data.prepare import ScanSettings, prepare_scans
from spikewise.data.template import brain_mask, template
from tests.data.scan_builders import AXIS_ORDERS, raw_head, save, write_dicom_series

VOXELS, AFFINE, MASK = raw_head()
X, Y, Z = np.indices(VOXELS.shape)


def prepared(*paths, voxel_size=4):
    return prepare_scans([paths], ScanSettings(voxel_size=voxel_size))[0]


def dice(first, second):
    return 2 * np.sum(first & second) / (first.sum() + second.sum())


def difference(first, second):
    """The mean within the brain, as a share of white matter's intensity."""
    return np.abs(np.load(first.file) - np.load(second.file))[0][brain_mask(4)].mean()


def turned(**degrees):
    return from_matvec(euler2mat(**{axis: np.radians(angle) for axis, angle in degrees.items()}))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return save(tmp_path_factory.mktemp("raw") / "head.nii", VOXELS, AFFINE)


@pytest.fixture(scope="module")
def plain(path):
    return prepared(path)


def test_the_brain_is_found(path, plain):
    assert dice(native_mask(path, plain).voxels > 0, MASK) > 0.95
    assert plain.fit > 0.6
    assert (plain.poor_fit, plain.skull_stripped, plain.notes) == (False, False, ())
    assert plain.voxel_size == (2, 2, 2)


def test_white_matter_is_one_on_both_sides_and_the_background_zero(path):
    (voxels,) = np.load(prepared(path, voxel_size=2).file)
    white, grey = template("wm", 2) > 0.95, template("gm", 2) > 0.9
    for half in (np.s_[:48], np.s_[48:], np.s_[:, :56], np.s_[:, 56:]):
        assert np.median(voxels[half][white[half]]) == pytest.approx(1, abs=0.03)
    assert 0.55 < np.median(voxels[grey]) < 0.8
    assert not voxels[~brain_mask(2)].any()


def test_another_voxel_size_or_origin_or_format_needs_no_new_registration(tmp_path, path, plain, monkeypatch):
    monkeypatch.delattr(niimath, "allineate")
    assert prepared(path, voxel_size=3).to_scan == plain.to_scan
    image = nib.Nifti1Image(VOXELS, AFFINE).as_reoriented(AXIS_ORDERS[29])
    copies = [
        save(tmp_path / "turned.mgz", np.asarray(image.dataobj), image.affine, nib.MGHImage),
        save(tmp_path / "far.nii", VOXELS, from_matvec(np.eye(3), (400, -900, 250)) @ AFFINE),
        write_dicom_series(tmp_path / "dicom", VOXELS),
    ]
    assert [difference(prepared(copy), plain) for copy in copies] == [0, 0, 0]


@pytest.mark.parametrize(
    ("voxels", "affine", "cause"),
    [
        (VOXELS, AFFINE @ np.diag([0.01, 0.01, 0.01, 1]), "not a human head"),
        ((X + Y + Z < 20).astype(np.uint8), AFFINE, "--space standard"),
    ],
)
def test_what_cannot_be_a_head_is_refused_unregistered(tmp_path, voxels, affine, cause):
    assert cause in str(prepared(save(tmp_path / "a.nii", voxels, affine)))


@pytest.mark.parametrize("error", [niimath.NiimathError, ChildProcessError])
def test_a_failure_of_niimath_costs_only_that_scan(tmp_path, monkeypatch, error):
    def fail(*_):
        raise error

    monkeypatch.setattr(niimath, "allineate", fail)
    assert "a.nii could not be prepared" in str(prepared(save(tmp_path / "a.nii", VOXELS + 1, AFFINE)))


@pytest.mark.slow
def test_all_48_axis_orders_of_an_oblique_head_give_one_tensor(tmp_path):
    image = nib.Nifti1Image(VOXELS, turned(x=11, z=-7) @ AFFINE)
    for index, order in enumerate(AXIS_ORDERS):
        nib.save(image.as_reoriented(order), tmp_path / f"{index}.nii")
    first = prepared(tmp_path / "0.nii")
    assert all(difference(prepared(file), first) == 0 for file in tmp_path.iterdir())


SHEAR = from_matvec(np.array([[1, 0.05, 0], [0, 1, 0.05], [0, 0, 1]]))
# Each case: the voxels, their matrix, and how far the tensor may move.
HARD_HEADS = {
    "brighter": lambda: (VOXELS * 37.1, AFFINE, 0.005),
    "negative air": lambda: (VOXELS - 1024, AFFINE, 0.02),
    "pitched": lambda: (VOXELS, turned(x=30) @ AFFINE, 0.02),
    "rolled and sheared": lambda: (VOXELS, turned(y=-30) @ SHEAR @ AFFINE, 0.02),
    "yawed": lambda: (VOXELS, turned(z=30) @ AFFINE, 0.02),
    "skull-stripped": lambda: (VOXELS * MASK, AFFINE, 0.04),
    "defaced": lambda: (VOXELS * (MASK | (Y < 75) | (Z > 45)), AFFINE, 0.02),
    "biased": lambda: (VOXELS * np.exp((Z - X) / 80), AFFINE, 0.04),
    "cut off": lambda: (VOXELS[:, :, :76], AFFINE, 0.06),
    "with a neck": lambda: (with_neck(), AFFINE @ from_matvec(np.eye(3), (0, 0, -60)), 0.02),
}


def with_neck():
    neck = np.hypot(X - 50, Y - 45)[:, :, :60] < np.linspace(50, 28, 60)
    return np.concatenate([neck * np.median(VOXELS[MASK]), VOXELS], axis=2)


@pytest.mark.slow
@pytest.mark.parametrize("case", HARD_HEADS)
def test_a_hard_head_lands_where_the_plain_one_does(tmp_path, plain, case):
    voxels, affine, tolerance = HARD_HEADS[case]()
    result = prepared(save(tmp_path / "a.nii", voxels.astype(np.float32), affine))
    assert not result.poor_fit
    assert result.skull_stripped == (case == "skull-stripped")
    assert difference(result, plain) < tolerance


@pytest.mark.slow
def test_thick_slices_are_resampled_in_millimetres(tmp_path, plain):
    steps = np.diag([0.5, 0.5, 1.5, 1])
    voxels = ndimage.affine_transform(VOXELS, steps, output_shape=(200, 232, 66), order=1)
    result = prepared(save(tmp_path / "a.nii", voxels, AFFINE @ steps))
    corners = [(-60, -80, 0), (60, 50, 0), (0, 0, 70)]
    assert result.voxel_size == (1, 1, 3)
    assert np.abs(apply_affine(result.to_scan, corners) - apply_affine(plain.to_scan, corners)).max() < 1.5


@pytest.mark.slow
def test_a_failed_start_is_retried(tmp_path, plain, monkeypatch):
    starts, allineate = [], niimath.allineate

    def astray_twice(moving, *arguments):
        starts.append(moving.affine)
        return turned(y=60) if len(starts) < 3 else allineate(moving, *arguments)

    monkeypatch.setattr(niimath, "allineate", astray_twice)
    result = prepared(save(tmp_path / "a.nii", VOXELS * 2, AFFINE))
    assert not np.allclose(starts[0], starts[-1])
    assert not result.poor_fit and difference(result, plain) < 0.02


NO_T1_HEADS = {
    "noise": lambda: np.random.default_rng(0).random(VOXELS.shape),
    "half a head": lambda: VOXELS[:50],
    "inverted contrast": lambda: np.where(MASK, VOXELS[MASK].max() - VOXELS, VOXELS),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", NO_T1_HEADS)
def test_what_is_no_whole_t1_head_is_flagged(tmp_path, case):
    result = prepared(save(tmp_path / "a.nii", NO_T1_HEADS[case](), AFFINE))
    assert result.poor_fit and result.notes


@pytest.mark.slow
@pytest.mark.parametrize("shift", [(3, -4, 2), (200, 0, -150)])
def test_a_second_contrast_is_aligned_to_the_first(tmp_path, path, plain, shift):
    t2 = np.where(MASK, 1.2 * VOXELS[MASK].max() - VOXELS, VOXELS).astype(np.float32)
    moved = from_matvec(np.eye(3), shift) @ turned(x=6, z=-5) @ AFFINE
    result = prepared(path, save(tmp_path / "t2.nii", t2, moved))
    first, second = np.load(result.file)
    inner = ndimage.binary_erosion(brain_mask(4), iterations=2)
    assert not result.poor_fit
    np.testing.assert_array_equal(first, np.load(plain.file)[0])
    assert np.corrcoef(first[inner], second[inner])[0, 1] < -0.95


@pytest.mark.slow
def test_a_second_contrast_of_noise_is_flagged(tmp_path, path):
    result = prepared(path, save(tmp_path / "t2.nii", NO_T1_HEADS["noise"](), AFFINE))
    assert result.poor_fit and "contrast 2" in result.notes[0]
