from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from typer.testing import CliRunner

import spikewise as sw
from spikewise.cli.app import main
from spikewise.data.prepare import ScanSettings
from spikewise.data.preprocessing import Preprocessing
from spikewise.inference.model_file import save_model
from tests.data.scan_builders import write_standard_scan
from tests.inference.saved_models import untrained, write_images
from tests.probes.test_atlas import write_atlas

GRID = ScanSettings(space="standard", voxel_size=8)
SCANS = Preprocessing(kind="scans", shape=(1, *GRID.shape), scans=GRID)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(Path("scans.model"), untrained(SCANS))
    save_model(Path("images.model"), untrained())
    for seed, folder in enumerate("ab"):
        Path("scans", folder).mkdir(parents=True)
        write_standard_scan(Path("scans", folder, "T1.nii.gz"), seed)


def explain(*arguments, out="out", status=0):
    result = CliRunner().invoke(main, ["explain", *map(str, arguments), "--out", out], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def listed(folder="out"):
    return sorted(file.name for file in Path(folder).iterdir())


def test_namesakes_get_their_own_maps_in_standard_space_and_a_bad_scan_costs_only_itself():
    Path("bad.nii").write_text("not a scan")
    result = explain("scans.model", "scans/a/T1.nii.gz", "bad.nii", "scans/b/T1.nii.gz", status=1)
    endings = ("evidence.nii.gz", "maps.png", "spikes.nii.gz")
    assert listed() == [f"{folder}_T1_{ending}" for folder in "ab" for ending in endings]
    assert "Failed: bad.nii" in result.stderr and result.stderr.endswith("for 2 of 3 inputs to out.\n")

    answers = sw.load("scans.model").predict("scans")["prediction"]
    for folder, found, answer in zip("ab", sw.probes.explain("scans.model", "scans"), answers, strict=True):
        assert found.target == answer and f"{folder}_T1: {answer}" in result.stdout
        for kind in ("evidence", "spikes"):
            image = nib.load(f"out/{folder}_T1_{kind}.nii.gz")
            assert image.header["sform_code"] == 4 and np.array_equal(image.affine, GRID.affine)
            assert image.get_fdata().any() and np.array_equal(image.get_fdata(), getattr(found, kind))


def test_a_second_run_ignores_the_first_s_maps_and_overwrites_nothing():
    explain("scans.model", "scans", out="scans/maps")
    Path("scans/maps/a_T1_maps.png").write_text("mine")
    result = explain("scans.model", "scans", out="scans/maps", status=1)
    assert "a_T1_maps.png exists with other content" in result.stderr and "for 1 of 2" in result.stderr
    assert Path("scans/maps/a_T1_maps.png").read_text() == "mine" and len(listed("scans/maps")) == 6


def test_the_atlas_s_names_stay_text_and_the_class_can_be_chosen():
    Path("names.csv").write_text("ID;Region\n7;=1+1\n3;$x^$\n", encoding="utf-8")
    atlas = ["--atlas", write_atlas(Path("atlas.nii")), "--atlas-names", "names.csv"]
    for out, target in {"one": "control", "other": "é=1"}.items():
        explain("scans.model", "scans/a", *atlas, "--class", target, out=out)
    one, other = (pd.read_csv(f"{out}/T1_regions.csv") for out in ("one", "other"))
    assert set(one["region"]) == {"'=1+1", "$x^$", "region 1002"} and set(other["evidence_for"]) == {"é=1"}
    assert one["label"].tolist() == other["label"].tolist()[::-1]


def test_an_image_gets_heat_maps_and_an_ann_no_spike_map():
    image = write_images(Path("images"))[3]
    save_model(Path("ann.model"), untrained(name="sfcn", settings={"width": 4}))
    explain("images.model", image)
    explain("ann.model", image, out="ann")
    assert listed() == ["3_evidence.npy", "3_maps.png", "3_spikes.npy"] and listed("ann") == listed()[:2]
    assert np.load("out/3_evidence.npy").shape == (32, 32)
    assert np.ptp(np.asarray(Image.open("out/3_maps.png").convert("RGB")), axis=2).max() > 100  # has colour


def test_volumes_from_an_archive_keep_their_own_axes():
    save_model(Path("arrays.model"), untrained(Preprocessing(kind="arrays", shape=(1, 8, 10, 12))))
    np.savez("new.npz", test_images=np.random.default_rng(0).integers(0, 255, (2, 8, 10, 12), np.uint8))
    explain("arrays.model", "new.npz")
    image = nib.load("out/new_test_1_evidence.nii.gz")
    assert len(listed()) == 6 and image.shape == (8, 10, 12) and image.header["sform_code"] != 4


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["scans.model", "scans", "--class", "contrl"], "Did you mean control?"),
        (["scans.model", "scans", "--atlas", "absent.nii"], "absent.nii does not exist"),
        (["scans.model", "scans", "--atlas-names", "names.csv"], "Give --atlas too"),
        (["images.model", "scans", "--atlas", "atlas.nii"], "Leave out --atlas"),
    ],
)
def test_bad_options_are_refused_before_any_work(arguments, cause):
    assert cause in explain(*arguments, status=1).stderr and not Path("out").exists()
