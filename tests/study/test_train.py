import numpy as np
import pytest

import spikewise as sw
from tests.study.cohorts import (
    TINY,
    pictures,
    read_metrics,
    read_predictions,
    run,
    write_archive,
    write_cohort,
)


def train(data, out, *more, **expected):
    return run("train", data, "--epochs", 3, *TINY, "--out", out, *more, **expected)


def test_the_test_part_is_scored_as_predict_would_and_decides_nothing(tmp_path):
    archive = write_archive(tmp_path / "a.npz")
    output = train(archive, tmp_path / "a", "--set", "keep_epoch=best")
    assert "on 32 samples, with 12 for validation and 12 for the test" in output
    assert "validation (optimistic) test AUC" in output
    assert set(read_metrics(tmp_path / "a", "validation.json")["models"]) == {"vt-snn-xnor"}
    ours, predictor = read_predictions(tmp_path / "a"), sw.load(tmp_path / "a/model.safetensors")
    theirs = predictor.predict([archive]).set_index("path").iloc[-12:]
    assert list(ours.fold) == ["test"] * 12
    assert list(ours.p_1) == pytest.approx(list(theirs.p_1), abs=1e-6)
    assert list(ours.steps) == list(theirs.steps)

    flipped = write_archive(tmp_path / "b.npz", test_labels=1 - np.arange(12)[:, None] % 2)
    train(flipped, tmp_path / "b", "--set", "keep_epoch=best")
    assert list(read_predictions(tmp_path / "b").p_1) == list(ours.p_1)


@pytest.mark.parametrize(
    ("keep", "test", "subjects", "status"),
    [
        ("last", 0, 48, "certified"),
        ("best", 0, 0, "chose_epoch"),
        ("last", 12, 60, "certified"),
        ("best", 12, 12, "too_few"),
    ],
)
@pytest.mark.slow
def test_subjects_that_chose_the_epoch_certify_nothing(tmp_path, keep, test, subjects, status):
    settings = ["--set", f"keep_epoch={keep}", "--set", "exit_threshold=0.999", "--epochs", 1]
    train(write_archive(tmp_path / "a.npz", (16, 48, test)), tmp_path / "out", *settings)
    certificate = sw.load(tmp_path / "out/model.safetensors").saved.certificate
    assert (certificate.subjects, certificate.status) == (subjects, status)


def test_a_training_copy_of_a_test_image_is_left_out(tmp_path):
    images = pictures(np.arange(32) % 2, 0)
    images[:2] = pictures(np.arange(12) % 2, 2)[:2]
    output = train(write_archive(tmp_path / "a.npz", train_images=images), tmp_path / "out")
    assert "Left out of training or validation" in output
    assert "on 30 samples, with 12 for validation and 12 for the test" in output


def test_without_a_split_whole_subjects_are_held_out(tmp_path):
    table = write_cohort(
        tmp_path / "data", ("control", "sick") * 20, subject=[f"s{row % 20}" for row in range(40)]
    )
    assert "on 28 images, with 4 for validation and 8 for the test" in train(
        table, tmp_path / "out", "--label", "dx"
    )
    rows = [int(path.removesuffix(".png")) for path in read_predictions(tmp_path / "out").path]
    assert len({row % 20 for row in rows}) == 4
    assert len(sw.load(tmp_path / "out/model.safetensors").digests) == 32


def test_without_a_test_part_the_result_is_called_optimistic(tmp_path):
    assert "so the result is optimistic" in train(
        write_archive(tmp_path / "a.npz", (32, 12, 0)), tmp_path / "out"
    )


def test_it_trains_one_network(tmp_path):
    assert "trains one network" in run("train", "a.npz", "--model", "linear", "--out", tmp_path, fails=True)
