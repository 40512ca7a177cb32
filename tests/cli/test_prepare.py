import nibabel as nib
import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from spikewise.cli.app import main
from spikewise.data import quality
from spikewise.data.prepare import ScanSettings, prepare_scans
from tests.data.scan_builders import AXIS_ORDERS, raw_head, save, write_standard_scan


def run(*arguments):
    return CliRunner().invoke(main, ["prepare", *map(str, arguments)], catch_exceptions=False)


def names(folder):
    return sorted(file.name for file in folder.iterdir())


def test_a_raw_head_gets_a_volume_a_mask_on_its_own_grid_and_a_picture(tmp_path):
    voxels, affine, truth = raw_head()
    head = nib.Nifti1Image(voxels, affine).as_reoriented(AXIS_ORDERS[21])
    nib.save(head, tmp_path / "head.nii")
    out = tmp_path / "out"
    assert run(tmp_path / "head.nii", "--out", out).exit_code == 0
    assert names(out) == ["head.nii.gz", "head.png", "head_mask.nii.gz"]
    assert np.asarray(Image.open(out / "head.png")).std() > 30

    mask = nib.load(out / "head_mask.nii.gz")
    assert mask.shape == head.shape
    np.testing.assert_array_equal(mask.affine, head.affine)
    assert np.mean((nib.as_closest_canonical(mask).get_fdata() > 0) == truth) > 0.98

    (raw,) = prepare_scans([(tmp_path / "head.nii",)], ScanSettings())
    (fed_back,) = prepare_scans([(out / "head.nii.gz",)], ScanSettings(space="standard"))
    np.testing.assert_array_equal(np.load(fed_back.file), np.load(raw.file))


def test_a_poor_fit_is_written_for_inspection_and_fails_the_command(tmp_path, monkeypatch):
    monkeypatch.setattr(quality, "POOR_FIT", 1)
    result = run(save(tmp_path / "a.nii", *raw_head()[:2]), "--out", tmp_path / "out", "--voxel-size", 7)
    assert result.exit_code == 1
    assert "Poor fit" in result.stderr
    assert "a.png" in names(tmp_path / "out")


def test_a_folder_with_namesakes_and_a_bad_scan_can_be_prepared_twice(tmp_path):
    for seed, folder in enumerate("ab"):
        write_standard_scan(tmp_path / folder / "T1.nii.gz", seed)
    (tmp_path / "broken.nii").write_bytes(b"")
    for _ in range(2):
        result = run(tmp_path, "--out", tmp_path / "out", "--space", "standard")
        assert result.exit_code == 1
        assert "broken.nii is empty" in result.stderr and "2 of 3 scans" in result.stderr
        assert [name for name in names(tmp_path / "out") if "png" in name] == ["a_T1.png", "b_T1.png"]


@pytest.mark.parametrize("name", ["T1.nii.gz", "T1.png"])
def test_nothing_of_the_users_is_overwritten(tmp_path, name):
    scan = write_standard_scan(tmp_path / "T1.nii.gz")
    out = tmp_path / "out" if name == "T1.png" else tmp_path
    out.mkdir(exist_ok=True)
    (out / name).write_bytes(scan.read_bytes())
    result = run(scan, "--out", out, "--space", "standard")
    assert result.exit_code == 1
    assert "exists with other content" in result.stderr
    assert names(out) == [name]
    assert nib.Nifti1Image.from_filename(scan).shape == (24, 28, 24)
    assert (out / name).read_bytes() == scan.read_bytes()
