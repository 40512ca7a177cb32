import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import spikewise as sw
from spikewise.cli.app import main
from spikewise.inference.model_file import save_model
from spikewise.probes import meters, summary
from tests.inference.saved_models import untrained, write_images


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(meters, "POWERCAP", tmp_path / "no counters")
    monkeypatch.setattr(summary, "measure", partial(meters.measure, min_seconds=0))
    save_model(tmp_path / "model.safetensors", untrained())
    write_images(tmp_path / "images")


def profile(*arguments, model="model.safetensors", out="out"):
    return CliRunner().invoke(main, ["profile", model, *arguments, "--out", out], catch_exceptions=False)


def read_summary(tmp_path, out="out"):
    return json.loads((tmp_path / out / "profile.json").read_text())


def test_each_sample_is_charged_up_to_the_step_at_which_predict_stops(tmp_path):
    result = profile("images")
    assert result.exit_code == 0 and "Wrote out/layers.csv" in result.stderr
    assert "measured energy   not measured" in result.stdout

    layers, found = pd.read_csv("out/layers.csv"), read_summary(tmp_path)
    steps = sw.load("model.safetensors").predict("images")["steps"]
    assert found["mean_steps"] == steps.mean() < 4
    assert found["energy_mj"] == pytest.approx(layers["energy_mj"].sum())
    assert found["energy_mj"] < found["energy_mj_all_steps"]
    assert found["latency_ms"] > 0 and found["measured_joules"] == "not measured"
    np.testing.assert_allclose(
        layers["energy_mj"], 0.9e-9 * layers["additions"] + 4.6e-9 * layers["multiply_adds"]
    )
    assert layers["kind"][layers["f_q"].notna()].tolist() == ["XnorAttention"]
    assert layers["firing_rate"].isna().tolist() == [False] * (len(layers) - 1) + [True]


def test_joules_are_shared_among_the_timed_samples(tmp_path, monkeypatch):
    monkeypatch.setattr(summary, "measure", lambda work, device: meters.Measurement(seconds=0.4, joules=2))
    assert "0.25 J" in profile("images").stdout
    assert read_summary(tmp_path)["latency_ms"] == pytest.approx(50)


def test_an_ann_has_multiply_adds_only(tmp_path):
    save_model(tmp_path / "ann.safetensors", untrained(name="sfcn", settings={"width": 2}))
    assert profile("images", model="ann.safetensors").exit_code == 0
    found = read_summary(tmp_path)
    assert (found["mean_steps"], found["additions"]) == (1, 0) and found["multiply_adds"] > 0


def test_a_table_gives_what_its_folder_gives(tmp_path):
    (tmp_path / "table.csv").write_text("path\n" + "".join(f"{number}.png\n" for number in range(8)))
    profile("images", "--samples", "3")
    assert "3 of 8 samples" in profile("table.csv", "--scans", "images", "--samples", "3", out="table").stdout
    pd.testing.assert_frame_equal(pd.read_csv("table/layers.csv"), pd.read_csv("out/layers.csv"))


def test_bad_inputs_are_all_named_and_nothing_is_written(tmp_path):
    for name in ("first.png", "second.png"):
        (tmp_path / "images" / name).write_text("not an image")
    result = profile("images")
    assert result.exit_code == 1 and "first.png" in result.stderr and "second.png" in result.stderr
    assert not (tmp_path / "out").exists()


def test_only_the_same_profile_is_replaced(tmp_path):
    save_model(tmp_path / "other.safetensors", untrained(threshold=0.9))
    assert [profile("images").exit_code for _ in range(2)] == [0, 0]
    before = {file: file.read_bytes() for file in tmp_path.rglob("*.*") if file.is_file()}
    refused = [
        profile("images", out="images"),
        profile("images/0.png"),
        profile("images", model="other.safetensors"),
    ]
    assert [result.exit_code for result in refused] == [1, 1, 1]
    assert before == {file: file.read_bytes() for file in tmp_path.rglob("*.*") if file.is_file()}
