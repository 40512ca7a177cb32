import numpy as np
import pandas as pd
import pytest

from tests.study.cohorts import TINY, pictures, read_report, run, write_archive


def sweep(data, out, *more, **expected):
    return run("sweep", data, "--epochs", 2, *TINY, "--out", out, *more, **expected)


def test_an_alpha_sweep_writes_the_spread_and_table_4_and_its_config_resumes_it(tmp_path):
    archive, out = write_archive(tmp_path / "a.npz"), tmp_path / "out"
    sweep(archive, out, "--set", "alpha=dot,0,1", "--set", "depth=2", "--seeds", 2)
    summary, runs, layers = (
        pd.read_csv(out / f"{name}.csv", dtype={"alpha": str}) for name in ("sweep", "runs", "attention")
    )
    assert list(summary.alpha) == ["dot", "0", "1"]
    assert list(runs.seed) == [0, 1] * 3
    energy = runs.energy_mj.to_numpy().reshape(3, 2)
    assert list(summary.energy_mj) == pytest.approx(energy.mean(1))
    assert list(summary.energy_mj_sd) == pytest.approx(energy.std(1, ddof=1))
    assert (summary.energy_mj_sd > 0).all()

    assert list(layers.layer) == [1, 2] * 3
    assert list(layers.accuracy) == pytest.approx(summary.accuracy.repeat(2))
    assert list(layers.k == 0.125) == list(layers.b == 0) == [True] * 2 + [False] * 4
    assert (out / "figures/attention.svg").stat().st_size
    assert "highest balanced accuracy" in read_report(out)
    assert "6 of 6 jobs" in run("sweep", archive, "--config", out / "config.toml", "--out", out)


def test_the_test_part_is_never_read_and_validation_labels_choose_nothing(tmp_path):
    changes = {
        "plain": {},
        "other_test": {"test_images": pictures(np.ones(12), 9)},
        "flipped": {"val_labels": 1 - np.arange(12)[:, None] % 2},
    }
    runs = {}
    for name, change in changes.items():
        settings = ["--set", "loss=evidential,cross-entropy", "--set", "keep_epoch=best", "--seeds", 1]
        sweep(write_archive(tmp_path / f"{name}.npz", **change), tmp_path / name, *settings)
        runs[name] = pd.read_csv(tmp_path / name / "runs.csv")
    assert runs["other_test"].equals(runs["plain"])
    assert list(runs["flipped"].auc) == pytest.approx(list(1 - runs["plain"].auc))
    assert list(runs["flipped"].energy_mj) == list(runs["plain"].energy_mj)


def test_models_and_input_sizes_can_be_swept(tmp_path):
    settings = [
        "--set",
        "model=vt-snn-xnor,spike-driven-transformer",
        "--set",
        "image_size=8,12",
        "--seeds",
        1,
    ]
    sweep(write_archive(tmp_path / "a.npz"), tmp_path / "out", *settings, "--set", "alpha=0.5", "--epochs", 1)
    table = pd.read_csv(tmp_path / "out/sweep.csv")
    assert list(table.image_size) == [8, 12] * 2
    assert table.energy_mj.nunique() == 4
    assert table.accuracy_sd.isna().all()


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("alpha=0.3", "Nothing is swept"),
        ("seed=1,2", "seed cannot be swept"),
        ("alpa=0,1", "Did you mean alpha"),
    ],
)
def test_a_sweep_that_means_nothing_is_refused(tmp_path, assignment, message):
    assert message in sweep("a.npz", tmp_path, "--set", assignment, fails=True)
