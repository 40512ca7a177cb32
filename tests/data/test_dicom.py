import numpy as np
import pytest

from spikewise.data import dicom
from spikewise.data.scans import is_scan, read_scan, scan_name
from spikewise.errors import SpikewiseError
from tests.data.scan_builders import write_dicom_series, write_multiframe_dicom

VOXELS = np.random.default_rng(0).integers(1, 1000, (16, 20, 12))
SPACING = (1.0, 1.5, 3.0)


def assert_is_the_scan(path):
    image = read_scan(path)
    np.testing.assert_array_equal(image.get_fdata(), VOXELS)
    np.testing.assert_allclose(image.affine, np.diag([*SPACING, 1]), atol=1e-4)


def test_a_series_is_converted_with_left_on_the_left(tmp_path):
    folder = write_dicom_series(tmp_path / "Müller 1.2 %s", VOXELS, SPACING)
    before = sorted(folder.iterdir())
    assert is_scan(folder)
    assert scan_name(folder) == "Müller 1.2 %s"
    assert_is_the_scan(folder)
    assert sorted(folder.iterdir()) == before


def test_a_multiframe_file_is_converted_without_its_neighbours(tmp_path):
    write_multiframe_dicom(tmp_path / "other.dcm", VOXELS + 1, SPACING)
    path = write_multiframe_dicom(tmp_path / "head.DCM", VOXELS, SPACING)
    assert scan_name(path) == "head"
    assert_is_the_scan(path)
    assert_is_the_scan(path.rename(tmp_path / "IM_0001"))


def test_a_nested_export_with_junk_is_converted(tmp_path):
    write_dicom_series(tmp_path / "DICOM" / "ST1" / "SE1", VOXELS, SPACING)
    write_dicom_series(tmp_path / ".git" / "annex", VOXELS, SPACING, series=2)
    (tmp_path / "__MACOSX").mkdir()
    for junk in (".DS_Store", "__MACOSX/._IM1.dcm", "README.txt"):
        (tmp_path / junk).write_bytes(bytes(500))
    assert_is_the_scan(tmp_path)


def test_several_series_are_refused_and_listed(tmp_path):
    write_dicom_series(tmp_path, VOXELS, series=3, description="MPRAGE")
    write_dicom_series(tmp_path, VOXELS, series=4, description="FLAIR")
    with pytest.raises(SpikewiseError, match="2 DICOM series: 3_MPRAGE, 4_FLAIR"):
        read_scan(tmp_path)


@pytest.mark.parametrize("skip", [[1], [5], [10], [4, 5, 6]])
def test_a_missing_slice_is_refused(tmp_path, skip):
    with pytest.raises(SpikewiseError, match="missing or unevenly spaced slices"):
        read_scan(write_dicom_series(tmp_path, VOXELS, skip=skip))


def test_a_truncated_slice_is_refused(tmp_path):
    damaged = write_dicom_series(tmp_path, VOXELS) / "IM1_0005"
    damaged.write_bytes(damaged.read_bytes()[:-200])
    with pytest.raises(SpikewiseError, match="again"):
        read_scan(tmp_path)


def test_one_slice_is_refused_with_the_way_to_the_series(tmp_path):
    with pytest.raises(SpikewiseError, match="the folder of the series"):
        read_scan(write_dicom_series(tmp_path, VOXELS) / "IM1_0000")


def test_a_folder_without_dicom_is_no_scan(tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    assert not is_scan(tmp_path)
    with pytest.raises(SpikewiseError, match="without DICOM files"):
        read_scan(tmp_path)


@pytest.mark.parametrize(("limit", "value"), [("MAX_FILES", 5), ("MAX_BYTES", 5000)])
def test_a_folder_past_the_limits_is_refused(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(dicom, limit, value)
    with pytest.raises(SpikewiseError, match="past the limit"):
        read_scan(write_dicom_series(tmp_path, VOXELS))
