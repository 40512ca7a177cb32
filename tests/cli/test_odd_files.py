"""What lies in real folders must cost no traceback, no hang and no other file's answer."""

import os

import pandas as pd
import pytest

from tests.data.cohort_builders import pixels, write_image
from tests.data.scan_builders import save, standard_brain, write_standard_scan
from tests.study.cohorts import TINY, read_predictions, read_report, run

LATIN_1 = os.fsdecode("müde".encode("latin-1"))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("odd")
    for row in range(12):
        write_image(root / "data" / ["awake", LATIN_1][row % 2] / f"{row}.png", pixels(8, 8, seed=row))
    (root / "data" / f"{LATIN_1}.png").touch()
    run("train", root / "data", "--epochs", 1, *TINY, "--out", root / "out")
    return root / "data", root / "out/model.safetensors"


def test_names_in_another_encoding_are_escaped(trained, tmp_path):
    data, model = trained
    assert set(read_predictions(model.parent).label) == {"awake", r"m\xfcde"}
    assert r"left out (1): m\xfcde.png" in read_report(model.parent)
    run("predict", model, data, "--out", tmp_path / "new.csv", fails=True)
    table = pd.read_csv(tmp_path / "new.csv").set_index("path")
    assert r"m\xfcde.png is empty" in table.message[rf"{data}/m\xfcde.png"]
    assert (table.status == "ok").sum() == 12


def test_a_pipe_is_not_waited_for(trained, tmp_path):
    os.mkfifo(tmp_path / "a.png")
    assert "is not a file" in run("predict", trained[1], tmp_path / "a.png", "--out", "-", fails=True)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("new.xlsx", "not named as the CSV"),
        ("long.csv/new.csv", "no writable folder"),
        ("long.csv", "exists"),
    ],
)
def test_an_impossible_destination_is_refused_before_the_model_is_read(tmp_path, name, cause):
    (tmp_path / "long.csv").write_text("path," + "x" * 200_000)
    assert cause in run("predict", "no-model", "no-input", "--out", tmp_path / name, fails=True)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_circular_link_and_outsized_values_cost_only_themselves(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    for factor in (1e38, 1e300):
        save(tmp_path / f"scans/{factor}.nii", standard_brain().astype(float) * factor)
    write_standard_scan(tmp_path / "scans/good.nii")
    inputs = [tmp_path / "loop", tmp_path / "scans", "--space", "standard", "--voxel-size", 16]
    output = run("prepare", *inputs, "--out", tmp_path / "out", fails=True)
    assert all(part in output for part in ("are no intensities", "infinite voxels", "for 1 of 4 scans"))


def test_a_cache_that_cannot_be_written_is_explained(tmp_path, monkeypatch):
    scan = write_standard_scan(tmp_path / "a.nii")
    monkeypatch.setenv("XDG_CACHE_HOME", str(scan))
    output = run("prepare", scan, "--space", "standard", "--out", tmp_path / "out", fails=True)
    assert "set XDG_CACHE_HOME" in output
