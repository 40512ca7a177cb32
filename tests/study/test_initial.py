import shutil

import pytest
import torch
from PIL import Image

from spikewise.inference.model_file import load_model
from spikewise.study.initial import initial_weights
from spikewise.study.summary import Summary
from tests.study.cohorts import read_predictions, run, write_cohort


@pytest.fixture
def model(finished_study):
    return finished_study[1] / "model.safetensors"


@pytest.mark.slow
def test_fine_tuning_keeps_the_model_and_only_trains_on_what_it_had_seen(finished_study, model, tmp_path):
    table = write_cohort(tmp_path / "data", seed=1, subject=[f"s{row % 12}" for row in range(24)])
    for row in range(6):
        shutil.copy(finished_study[0][1].parent / f"{row}.png", table.parent)
    Image.open(table.parent / "7.png").resize((20, 20)).save(table.parent / "7.png")
    settings = ["--init", model, "--folds", 2, "--epochs", 1, "--set", "learning_rate=1e-9"]
    settings += ["--set", "validation_fraction=0.5"]
    assert "Left out 12 of 24 images" in run("study", table, *settings, "--out", tmp_path / "out")

    unseen = {f"{row}.png" for row in range(24) if row % 12 >= 6}
    assert [set(rows.path) for _, rows in read_predictions(tmp_path / "out").groupby("model")] == [unseen] * 2
    before, after = load_model(model), load_model(tmp_path / "out/model.safetensors")
    assert (after.settings, after.preprocessing) == (before.settings, before.preprocessing)
    torch.testing.assert_close(dict(after.model.named_parameters()), dict(before.model.named_parameters()))
    assert after.digests > before.digests and len(after.digests) == 36 + 18
    summary = Summary.load(tmp_path / "out")
    assert (summary.methods.already_seen, after.certificate.subjects) == (12, 4)
    assert all(split.train >= 12 for split in summary.methods.splits)
    assert "Resuming" in run(
        "study", table, "--config", tmp_path / "out/config.toml", "--out", tmp_path / "out"
    )


@pytest.mark.slow
def test_other_classes_get_a_new_head_even_if_they_are_as_many(model, tmp_path):
    saved = load_model(model)
    weights = saved.model.state_dict()
    assert initial_weights(saved, ["Control", "SICK"]).keys() == weights.keys()
    new = weights.keys() - initial_weights(saved, ["left", "right"]).keys()
    assert (
        new
        == {name for name, tensor in weights.items() if "head" in name and tensor.shape[:1] == (2,)}
        != set()
    )

    table = write_cohort(tmp_path / "data", ("a", "b", "c") * 8, seed=1)
    run("train", table, "--init", model, "--epochs", 1, "--out", tmp_path / "out")
    assert load_model(tmp_path / "out/model.safetensors").classes == ("a", "b", "c")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "width=32"], "whose width is 16"),
        (["--model", "vt-snn"], "whose model is vt-snn-xnor"),
        (["--voxel-size", 9], "voxel_size cannot be 9"),
        ([], "trained on every subject"),
    ],
)
def test_another_architecture_or_the_same_cohort_is_refused(
    finished_study, model, tmp_path, options, message
):
    assert message in run(
        "train", finished_study[0][1], "--init", model, *options, "--out", tmp_path, fails=True
    )
