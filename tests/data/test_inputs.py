from dataclasses import replace

import numpy as np

from spikewise.data import inputs
from spikewise.data.cohort import read_cohort
from spikewise.data.inputs import load_inputs
from spikewise.data.prepare import ScanSettings, prepare_scans
from spikewise.data.preprocessing import Preprocessing
from spikewise.data.samples import load_samples
from tests.data.cohort_builders import pixels, touch, write_image, write_lines, write_npz
from tests.data.scan_builders import write_standard_scan

STANDARD = ScanSettings(space="standard", voxel_size=8)
SCANS = Preprocessing(kind="scans", shape=(1, *STANDARD.shape), scans=STANDARD)


def test_inputs_come_in_order_and_a_bad_one_costs_no_other(tmp_path):
    first, second = (write_standard_scan(tmp_path / f"folder/{seed}.nii", seed) for seed in range(2))
    touch(tmp_path, "folder/._0.nii", "folder/0.png", "empty.nii", "nothing/.DS_Store", "notes.pdf")
    table = write_lines(tmp_path / "t.csv", "path", "folder\\1.nii", "gone.nii", "folder/0.nii")
    bad = [tmp_path / name for name in ("empty.nii", "gone.csv", "nothing", "notes.pdf", "folder/0.png")]
    found = list(load_inputs([*bad, table, tmp_path / "folder"], SCANS))
    names = [*map(str, bad), "folder/1.nii", "gone.nii", "folder/0.nii", str(first), str(second)]
    assert [item.name for item in found] == names
    assert [item.array is not None for item in found] == [False] * 5 + [True, False, True, True, True]
    assert all(item.name in item.message for item in found if item.array is None)
    np.testing.assert_array_equal(found[5].array, found[9].array)
    assert (found[7].array != found[9].array).any()


def test_a_poor_fit_is_doubtful(tmp_path, monkeypatch):
    scan = write_standard_scan(tmp_path / "a.nii")
    poor = replace(prepare_scans([(scan,)], STANDARD)[0], poor_fit=True, notes=("fits poorly",))
    monkeypatch.setattr(inputs, "prepare_scans", lambda *_: [poor])
    assert next(load_inputs([scan], SCANS))[2:] == ("fits poorly", True)


def test_several_contrasts_come_from_a_table_or_a_bids_folder(tmp_path):
    names = [f"sub-1/anat/sub-1_{contrast}.nii" for contrast in ("T1w", "FLAIR")]
    files = [write_standard_scan(tmp_path / name, seed) for seed, name in enumerate(names)]
    table = write_lines(tmp_path / "t.csv", "flair,t1", f"{names[1]},{names[0]}")
    both = Preprocessing(kind="scans", shape=(2, *STANDARD.shape), scans=STANDARD, channels=("t1", "flair"))
    from_table, from_bids, alone = load_inputs([table, tmp_path, files[0]], both)
    assert from_table.array.shape == both.shape
    np.testing.assert_array_equal(from_table.array, from_bids.array)
    assert alone.array is None and "t1, flair together" in alone.message


def test_images_become_what_training_saw(tmp_path):
    for index, shape in enumerate([(6, 9), (20, 12, 3), (40, 30)]):
        write_image(tmp_path / "abc"[index] / "0.png", pixels(*shape, seed=index))
    samples = load_samples(read_cohort(tmp_path), STANDARD)
    arrays = [item.array for item in load_inputs([tmp_path], samples.preprocessing)]
    np.testing.assert_array_equal(arrays, samples.batch(range(3)))


def test_a_model_trained_on_arrays_takes_archives_and_image_files(tmp_path):
    images = write_npz(tmp_path / "a.npz")["train_images"]
    samples = load_samples(read_cohort(tmp_path / "a.npz"), STANDARD)
    np.savez(tmp_path / "new.npz", images=images[:2])
    paths = [
        tmp_path / "new.npz",
        write_image(tmp_path / "a.png", images[2]),
        write_standard_scan(tmp_path / "a.nii"),
    ]
    *found, scan = load_inputs(paths, samples.preprocessing)
    assert found[1].name == f"{paths[0]}:1"
    np.testing.assert_allclose([item.array for item in found], samples.batch(range(3)), rtol=1e-6)
    assert scan.array is None and "cannot take scans" in scan.message
    assert "cannot take arrays" in next(load_inputs(paths, SCANS)).message
