import os
import subprocess
import sys

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from spikewise.data import prepare
from spikewise.data.prepare import ScanSettings, prepare_scans
from spikewise.errors import SpikewiseError
from tests.data.scan_builders import standard_brain, write_standard_scan

STANDARD = ScanSettings(space="standard", voxel_size=8)


def tensor(*paths, settings=STANDARD):
    return np.load(prepare_scans([paths], settings)[0].file)


@pytest.mark.parametrize("jobs", [1, 3])
def test_results_keep_their_order_and_a_bad_scan_costs_only_itself(tmp_path, jobs):
    paths = [write_standard_scan(tmp_path / f"{seed}.nii", 10 * jobs + seed) for seed in range(6)]
    paths[2].write_bytes(b"")
    paths[4].unlink()
    for seed, result in enumerate(prepare_scans([(path,) for path in paths], STANDARD, jobs)):
        if seed in (2, 4):
            assert isinstance(result, SpikewiseError) and f"{seed}.nii" in str(result)
        else:
            np.testing.assert_array_equal(np.load(result.file)[0], standard_brain(10 * jobs + seed))


def test_contrasts_become_channels(tmp_path):
    both = tensor(*(write_standard_scan(tmp_path / f"{seed}.nii", seed) for seed in range(2)))
    assert both.dtype == np.float32
    np.testing.assert_array_equal(both, [standard_brain(0), standard_brain(1)])


def test_the_cache_goes_by_content_not_by_name(tmp_path, monkeypatch):
    path = write_standard_scan(tmp_path / "a.nii")
    first = prepare_scans([(path,)], STANDARD)
    monkeypatch.delattr(prepare, "load_scan")
    assert prepare_scans([(path.rename(tmp_path / "b.nii"),)], STANDARD) == first


def test_the_cache_notices_other_content_of_the_same_size_and_date(tmp_path):
    path = write_standard_scan(tmp_path / "a.nii", seed=0)
    tensor(path)
    before = path.stat()
    os.utime(write_standard_scan(path, seed=1), ns=(before.st_atime_ns, before.st_mtime_ns))
    np.testing.assert_array_equal(tensor(path)[0], standard_brain(1))


def test_the_cache_notices_other_settings(tmp_path):
    path = write_standard_scan(tmp_path / "a.nii")
    assert tensor(path).shape == (1, 24, 28, 24)
    assert tensor(path, settings=ScanSettings(space="standard")).shape == (1, 48, 56, 48)


@pytest.mark.parametrize("suffix", [".npy", ".json"])
@pytest.mark.parametrize("damage", [lambda file: file.unlink(), lambda file: os.truncate(file, 50)])
def test_a_damaged_cache_is_rebuilt(tmp_path, suffix, damage):
    path = write_standard_scan(tmp_path / "a.nii")
    damage(prepare_scans([(path,)], STANDARD)[0].file.with_suffix(suffix))
    np.testing.assert_array_equal(tensor(path)[0], standard_brain())


def test_a_copy_in_another_format_has_the_same_digest(tmp_path):
    files = [("a.nii", 0), ("b.mgz", 0), ("c.nii", 1)]
    a, b, c = prepare_scans([(write_standard_scan(tmp_path / name, seed),) for name, seed in files], STANDARD)
    assert a.digest == b.digest != c.digest


@pytest.mark.parametrize(
    ("space", "voxel_size", "option"),
    [("mni", None, "--space mni"), (None, 0.0, "--voxel-size 0"), (None, float("nan"), "--voxel-size nan")],
)
def test_a_bad_option_is_named(space, voxel_size, option):
    with pytest.raises(SpikewiseError, match=option):
        ScanSettings.from_options(space, voxel_size)


def test_standard_space_imports_nothing_heavy(tmp_path):
    script = (
        "import sys, pathlib; from spikewise.data.prepare import *;"
        "prepare_scans([(pathlib.Path(sys.argv[1]),)], ScanSettings(space='standard'))[0].file;"
        "print(*sys.modules)"
    )
    path = write_standard_scan(tmp_path / "a.nii", seed=99)
    loaded = subprocess.check_output([sys.executable, "-c", script, path], text=True).split()
    assert not {"nilearn", "scipy.ndimage", "pandas", "joblib", "matplotlib", "torch"} & set(loaded)


def test_the_tensor_does_not_depend_on_the_number_of_threads(tmp_path, monkeypatch):
    path = write_standard_scan(tmp_path / "a.nii", voxel_size=1.3)
    results = []
    for threads in (1, 2):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / str(threads)))
        with threadpool_limits(threads):
            results.append(tensor(path, settings=ScanSettings(space="standard", voxel_size=3)))
    np.testing.assert_array_equal(*results)
