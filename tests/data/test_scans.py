import gzip
import itertools
import subprocess
import tracemalloc

import nibabel as nib
import niimath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nibabel.affines import from_matvec
from nibabel.eulerangles import euler2mat

from spikewise.data import scans
from spikewise.data.scans import is_scan, load_scan, read_scan, scan_name
from spikewise.errors import SpikewiseError
from tests.data.scan_builders import AXIS_ORDERS, save

VOXELS = np.random.default_rng(0).integers(1, 1000, (10, 12, 14)).astype(np.int16)
AFFINE = from_matvec(euler2mat(0.1, -0.2, 0.15) * (1, 1.2, 3), (-30, 12, 7))


def assert_is_the_scan(path):
    image = read_scan(path)
    np.testing.assert_array_equal(image.get_fdata(), VOXELS)
    np.testing.assert_allclose(image.affine, AFFINE, atol=1e-4)


def with_header(path, **fields):
    """Set fields in the bytes of a saved file, past nibabel's corrections."""
    content = save(path, VOXELS, AFFINE).read_bytes()
    header = nib.Nifti1Header(content[:348], check=False)
    for name, value in fields.items():
        header[name] = value
    path.write_bytes(header.binaryblock + content[348:])
    return path


def refusal(path):
    with pytest.raises(SpikewiseError) as caught:
        load_scan(path)
    assert path.stem in str(caught.value)
    return str(caught.value)


def test_all_48_axis_orders_give_one_scan(tmp_path):
    digests, codes = set(), set()
    for order in AXIS_ORDERS:
        image = nib.Nifti1Image(VOXELS, AFFINE).as_reoriented(order)
        nib.save(image, tmp_path / "scan.nii")
        assert_is_the_scan(tmp_path / "scan.nii")
        digests.add(load_scan(tmp_path / "scan.nii").digest)
        codes.add(nib.aff2axcodes(image.affine))
    assert (len(codes), len(digests)) == (48, 1)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *itertools.product(["a.nii", "a.nii.gz", "A.NII", "A.NII.GZ"], [nib.Nifti1Image, nib.Nifti2Image]),
        *itertools.product(["a.hdr", "a.img", "A.HDR"], [nib.Nifti1Pair, nib.Nifti2Pair]),
        *itertools.product(["a.mgz", "a.mgh", "A.MGZ"], [nib.MGHImage]),
    ],
)
def test_each_format_gives_the_same_scan(tmp_path, name, kind):
    path = save(tmp_path / name, VOXELS, AFFINE, kind)
    assert is_scan(path)
    assert scan_name(path).lower() == "a"
    assert_is_the_scan(path)
    assert load_scan(path).digest == load_scan(save(tmp_path / "b.nii", VOXELS * 1.0, AFFINE)).digest


@pytest.mark.parametrize("name", ["a.NII.gz", "a.nii.GZ", "a.nii.Gz", "é =1 %s.nii.gz"])
def test_odd_names(tmp_path, name):
    assert_is_the_scan(save(tmp_path / "saved.nii.gz", VOXELS, AFFINE).rename(tmp_path / name))


def test_a_mixed_case_extension_is_refused_with_the_right_one(tmp_path):
    assert "Change it to .nii" in refusal(save(tmp_path / "b.nii", VOXELS).rename(tmp_path / "a.Nii"))


def test_big_endian(tmp_path):
    header = nib.Nifti1Header(endianness=">")
    nib.save(nib.Nifti1Image(VOXELS, AFFINE, header), tmp_path / "a.nii")
    assert (tmp_path / "a.nii").read_bytes()[:4] == (348).to_bytes(4, "big")
    assert_is_the_scan(tmp_path / "a.nii")


def test_scaled_integers(tmp_path):
    image = read_scan(with_header(tmp_path / "a.nii", scl_slope=0.5, scl_inter=3))
    np.testing.assert_array_equal(image.get_fdata(), VOXELS * 0.5 + 3)


@pytest.mark.parametrize("slope", [0, np.nan])
def test_a_slope_of_zero_or_nan_means_unscaled(tmp_path, slope):
    assert_is_the_scan(with_header(tmp_path / "a.nii", scl_slope=slope, scl_inter=5))


def test_metres_become_millimetres(tmp_path):
    image = nib.Nifti1Image(VOXELS, np.diag([1e-3, 1e-3, 1e-3, 1]) @ AFFINE)
    image.header.set_xyzt_units("meter", "sec")
    nib.save(image, tmp_path / "a.nii")
    assert_is_the_scan(tmp_path / "a.nii")


def test_a_qform_alone_is_enough(tmp_path):
    assert_is_the_scan(with_header(tmp_path / "a.nii", sform_code=0, qform_code=1, srow_x=0))


def test_a_fourth_axis_of_one_is_accepted(tmp_path):
    assert_is_the_scan(save(tmp_path / "a.nii", VOXELS[..., None], AFFINE))


@pytest.mark.parametrize(
    ("voxels", "cause"),
    [
        (np.stack([VOXELS] * 5, axis=-1), "5 volumes (10 x 12 x 14 x 5)"),
        (VOXELS[:, :, 0], "three axes"),
        (VOXELS[:, :, :1], "three axes"),
        (VOXELS.astype(np.complex64), "complex"),
        (np.full_like(VOXELS, 7), "every voxel is 7"),
        (np.where(VOXELS > 500, np.nan, 1.0), "NaN or infinite"),
    ],
)
def test_what_is_no_anatomical_volume_is_refused(tmp_path, voxels, cause):
    assert cause in refusal(save(tmp_path / "a.nii", voxels, AFFINE))


def test_a_few_broken_voxels_are_filled_and_counted(tmp_path):
    ramp = np.indices(VOXELS.shape).sum(axis=0).astype(np.float32)
    voxels = ramp.copy()
    voxels[2, 2, 2], voxels[5, 6, 7], voxels[7, 3, 9] = np.nan, np.inf, -np.inf
    scan = load_scan(save(tmp_path / "a.nii", voxels))
    np.testing.assert_allclose(scan.volume.voxels, ramp)
    assert scan.notes[0].startswith("3 NaN or infinite voxels")


@pytest.mark.parametrize("flips", [(-1, 1, 1), (-1, -1, 1)])
@pytest.mark.parametrize(("dropped", "left"), [("-qform", 0), ("-sform", -1)])
def test_disagreement_on_left_and_right_is_refused_with_a_remedy_that_works(tmp_path, flips, dropped, left):
    image = nib.Nifti1Image(VOXELS, np.eye(4))
    image.set_qform(np.diag([*flips, 1]), code=1, update_affine=False)
    nib.save(image, tmp_path / "a.nii")
    assert f"`niimath SCAN {dropped} 0 FIXED`" in refusal(tmp_path / "a.nii")
    subprocess.run([niimath.bin, "a.nii", dropped, "0", "fixed.nii.gz"], cwd=tmp_path, check=True)
    assert read_scan(tmp_path / "fixed.nii.gz").get_fdata()[0].sum() == VOXELS[left].sum()


def test_a_missing_orientation_is_never_made_up(tmp_path):
    mgh = save(tmp_path / "c.mgh", VOXELS, AFFINE, nib.MGHImage)
    mgh.write_bytes(mgh.read_bytes()[:28] + bytes(2) + mgh.read_bytes()[30:])
    analyze = save(tmp_path / "b.hdr", VOXELS, AFFINE, nib.AnalyzeImage)
    for path in (with_header(tmp_path / "a.nii", sform_code=0, qform_code=0), analyze, mgh):
        assert "set_sform" in refusal(path)


@pytest.mark.parametrize("row", [0, np.nan])
def test_an_impossible_matrix_is_refused(tmp_path, row):
    assert "orientation matrix" in refusal(with_header(tmp_path / "a.nii", srow_x=row))


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.mgz"])
@pytest.mark.parametrize("kept", [0, 0.02, 0.6])
def test_an_empty_or_truncated_file_is_refused(tmp_path, name, kept):
    content = save(tmp_path / name, VOXELS, AFFINE).read_bytes()
    (tmp_path / name).write_bytes(content[: int(kept * len(content))])
    assert "cut short" in refusal(tmp_path / name)


def test_a_flipped_bit_under_gzip_is_noticed(tmp_path):
    voxels = np.random.default_rng(0).integers(0, 255, (32, 32, 32), dtype=np.uint8)
    content = bytearray(gzip.compress(nib.Nifti1Image(voxels, AFFINE).to_bytes(), compresslevel=0))
    content[5000] ^= 1
    (tmp_path / "a.nii.gz").write_bytes(content)
    assert "CRC" in refusal(tmp_path / "a.nii.gz")


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.mgz", "a.dcm", "a.txt"])
def test_a_mislabelled_file_is_refused(tmp_path, name):
    (tmp_path / name).write_text("<html>Please sign in</html>" * 50)
    refusal(tmp_path / name)


@pytest.mark.parametrize(("side", "cause"), [(30_000, "past the limit"), (500, "cut short")])
@pytest.mark.parametrize("compressed", [False, True])
def test_a_header_that_claims_too_much_is_refused_unread(tmp_path, side, cause, compressed):
    path = with_header(tmp_path / "a.nii", dim=[3, side, side, side, 1, 1, 1, 1])
    if compressed:
        (tmp_path / "a.nii.gz").write_bytes(gzip.compress(path.read_bytes()))
    tracemalloc.start()
    try:
        assert cause in refusal(tmp_path / "a.nii.gz" if compressed else path)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_a_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(scans, "MAX_BYTES", 1000)
    assert "past the limit of 1,000 bytes" in refusal(save(tmp_path / "a.nii", VOXELS))


def test_missing_files_are_named(tmp_path):
    assert "does not exist" in refusal(tmp_path / "a.nii")
    save(tmp_path / "b.hdr", VOXELS, AFFINE, nib.Nifti1Pair).with_suffix(".img").unlink()
    assert "b.img does not exist" in refusal(tmp_path / "b.hdr")


def test_a_link_is_read_by_its_own_name(tmp_path):
    link = tmp_path / "sub-01_T1w.nii.gz"
    link.symlink_to(tmp_path / "MD5E-s1--0f")
    assert is_scan(link)
    assert "datalad get" in refusal(link)
    save(tmp_path / "a.nii.gz", VOXELS, AFFINE).rename(tmp_path / "MD5E-s1--0f")
    assert_is_the_scan(link)
    assert scan_name(link) == "sub-01_T1w"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["a.nii", "a.mgh"])
@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.dictionaries(st.integers(0, 351), st.integers(0, 255), min_size=1, max_size=12))
def test_any_damage_to_a_header_gives_a_sound_scan_or_a_refusal(tmp_path_factory, name, damage):
    path = save(tmp_path_factory.getbasetemp() / name, VOXELS, AFFINE)
    content = bytearray(path.read_bytes())
    for place, value in damage.items():
        content[place] = value
    path.write_bytes(content)
    try:
        voxels, affine = load_scan(path).volume
    except SpikewiseError as error:
        assert name in str(error)
    else:
        assert voxels.ndim == 3 and np.isfinite(voxels).all()
        assert nib.aff2axcodes(affine) == ("R", "A", "S")
