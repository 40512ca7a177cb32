import numpy as np
import pandas as pd
import pytest
from nibabel.affines import apply_affine
from scipy import ndimage

from spikewise.data.prepare import ScanSettings, prepare_scans
from spikewise.data.scans import load_scan
from spikewise.data.synthetic import write_demo_cohort


def digests(table):
    return [load_scan(table.parent / path).digest for path in pd.read_csv(table)["path"]]


def test_the_cohort_is_balanced_varied_and_repeatable(tmp_path):
    table = write_demo_cohort(tmp_path / "a", subjects=2)
    assert pd.read_csv(table)["diagnosis"].tolist() == ["control", "atrophy"]
    assert digests(table) == digests(write_demo_cohort(tmp_path / "b", subjects=2))
    assert len({*digests(table), *digests(write_demo_cohort(tmp_path / "c", subjects=2, seed=1))}) == 4


@pytest.mark.slow
@pytest.mark.parametrize("centre", [(-36, -16, -12), (30, 30, 20)])
def test_the_groups_differ_most_where_the_atrophy_was_planted(tmp_path, centre):
    table = pd.read_csv(write_demo_cohort(tmp_path, subjects=2, effect_centre=centre))
    results = prepare_scans([(tmp_path / path,) for path in table["path"]], ScanSettings())
    control, atrophy = (np.load(result.file)[0] for result in results)
    peak = ndimage.maximum_position(ndimage.gaussian_filter(control - atrophy, 2))
    assert not any(result.poor_fit for result in results)
    assert np.linalg.norm(apply_affine(ScanSettings().affine, peak) - centre) < 10
