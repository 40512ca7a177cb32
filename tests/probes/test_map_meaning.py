"""Maps of trained models, on synthetic brains whose effect lies in a known place."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nibabel.affines import apply_affine
from scipy import ndimage

from benchmarks.maps import PLACES, correlations, run_trial
from spikewise.data.prepare import ScanSettings
from spikewise.data.synthetic import EFFECT_RADIUS_MM, write_demo_cohort
from tests.probes.test_atlas import write_atlas
from tests.study.cohorts import read_report, run

SLOW_PLACES = [pytest.param(place, marks=pytest.mark.slow) for place in list(PLACES)[1:]]


@pytest.fixture(scope="module", params=["left temporal", *SLOW_PLACES])
def planted(request, tmp_path_factory):
    centre = PLACES[request.param]
    table = write_demo_cohort(tmp_path_factory.mktemp("cohort"), 26, effect_centre=centre, registered=True)
    trial = run_trial(table, "diagnosis", ScanSettings(space="standard", voxel_size=8), epochs=10)
    return trial, trial.maps(trial.model, trial.reference), centre


def test_every_unseen_scan_s_peak_lies_in_the_planted_region(planted):
    trial, maps, centre = planted
    assert trial.peak_distances(maps, centre).max() < EFFECT_RADIUS_MM


def test_random_weights_give_another_map(planted):
    trial, maps, _ = planted
    assert np.abs(correlations(maps, trial.maps(trial.untrained, trial.reference))).mean() < 0.5


def test_hiding_the_top_regions_costs_more_than_hiding_random_ones(planted):
    trial, maps, _ = planted
    top, random = trial.fall_when_hidden(maps), trial.fall_when_hidden(trial.random_maps())
    assert (top > random).all() and top.mean() > 3 * random.abs().mean()


@pytest.mark.slow
def test_a_study_and_its_model_file_both_point_at_the_planted_region(tmp_path):
    centre, out = PLACES["right temporal"], tmp_path / "study"
    table = write_demo_cohort(tmp_path / "cohort", 26, effect_centre=centre, registered=True)
    options = ["--space=standard", "--voxel-size=8", "--folds=2", "--epochs=10"]
    run("study", table, "--label=diagnosis", *options, "--out", out)
    write_demo_cohort(tmp_path / "new", 2, seed=1, effect_centre=centre, registered=True)
    atlas = write_atlas(tmp_path / "atlas.nii")
    run("explain", out / "model.safetensors", tmp_path / "new", "--atlas", atlas, "--out", tmp_path / "maps")

    for file in (out / "maps/evidence.nii.gz", tmp_path / "maps/sub-002_T1w_evidence.nii.gz"):
        image = nib.load(file)
        peak = apply_affine(image.affine, ndimage.maximum_position(image.get_fdata()))
        assert np.linalg.norm(peak - centre) < EFFECT_RADIUS_MM
    best = pd.read_csv(tmp_path / "maps/sub-002_T1w_regions.csv").iloc[0]
    assert (best["label"], best["evidence_for"]) == (1002, "atrophy")
    assert "The map is strongest at" in read_report(out)
