import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import brier_score_loss, confusion_matrix, recall_score, roc_auc_score

import spikewise as sw
from spikewise.inference.model_file import load_model
from spikewise.study.scores import Scores
from spikewise.study.summary import Summary
from tests.data.scan_builders import write_standard_scan
from tests.study.cohorts import TINY, read_metrics, read_predictions, read_report, run, write_cohort

MODELS = ["vt-snn-xnor", "spike-driven-transformer", "linear"]


def linear_study(table, out, *more, **expected):
    return run("study", table, "--label", "dx", "--models", "linear", "--out", out, *more, **expected)


def test_the_metrics_are_those_of_the_predictions(finished_study):
    metrics, table = read_metrics(finished_study[1]), read_predictions(finished_study[1])
    assert (metrics["default"], list(metrics["models"])) == (MODELS[0], MODELS)
    comparison = pd.read_csv(finished_study[1] / "models.csv", index_col="model")
    for name, rows in table.groupby("model"):
        values = {key: estimate["value"] for key, estimate in metrics["models"][name].items()}
        assert values["auc"] == pytest.approx(roc_auc_score(rows.label == "sick", rows.p_sick))
        assert values["sensitivity"] == pytest.approx(
            recall_score(rows.label, rows.prediction, pos_label="sick")
        )
        assert values["mean_steps"] == pytest.approx(rows.steps.mean())
        assert values["energy_mj"] > 0
        assert comparison.loc[name, list(values)].to_dict() == pytest.approx(values)
    assert metrics["models"][MODELS[0]]["auc"]["low"] > 0.8


def test_every_model_scores_each_image_once_on_the_same_folds_with_subjects_whole(finished_study):
    table = read_predictions(finished_study[1])
    folds = table.pivot(index="path", columns="model", values="fold")
    assert len(folds) == 36
    assert (folds.nunique(axis=1) == 1).all()
    assert all(folds.linear[f"{row}.png"] == folds.linear[f"{row + 18}.png"] for row in range(18))
    assert set(pd.crosstab(table.fold, table.label).to_numpy().flat) == {18}


def test_the_exit_table_agrees_with_the_metrics(finished_study):
    exits = pd.read_csv(finished_study[1] / "exits.csv").query("model == 'vt-snn-xnor'")
    metrics = read_metrics(finished_study[1])["models"]["vt-snn-xnor"]
    fixed, thresholds, chosen = (exits[exits.rule == rule] for rule in ("fixed", "threshold", "chosen"))
    assert list(fixed.mean_steps) == [1, 2, 3, 4]
    assert (np.diff(fixed.energy_mj) > 0).all()
    assert fixed.accuracy.iloc[-1] == pytest.approx(metrics["accuracy_all_steps"]["value"])
    assert list(thresholds.setting) == [0.6, 0.7, 0.8, 0.9]
    assert thresholds.mean_steps.is_monotonic_increasing
    assert chosen.energy_mj.item() == pytest.approx(metrics["energy_mj"]["value"])
    assert list(exits.filter(like="exits_at") @ np.arange(1, 5) / 36) == pytest.approx(list(exits.mean_steps))


def test_the_first_model_is_left_for_new_images(finished_study, tmp_path):
    predictor = sw.load(finished_study[1] / "model.safetensors")
    assert (predictor.name, predictor.model.settings.alpha, len(predictor.digests)) == (MODELS[0], 0.5, 36)
    table = predictor.predict([write_cohort(tmp_path, seed=1)])
    assert roc_auc_score(np.arange(24) % 2, table.p_sick) > 0.8


def test_the_summary_agrees_with_the_predictions(finished_study):
    summary, table = Summary.load(finished_study[1]), read_predictions(finished_study[1])
    ours, linear = (table[table.model == name] for name in (MODELS[0], "linear"))
    model, is_sick = summary.models[MODELS[0]], ours.label == "sick"
    assert model.confusion == confusion_matrix(ours.label, ours.prediction).tolist()
    assert model.metrics["brier"].value == pytest.approx(brier_score_loss(is_sick, ours.p_sick), abs=1e-6)
    assert model.abstention.ok == (ours.status == "ok").sum() > 24
    lead = (ours.label == ours.prediction).mean() - (linear.label == linear.prediction).mean()
    assert summary.models["linear"].balanced_accuracy_lead.value == pytest.approx(lead)
    assert [(s.train, s.validation, s.test) for s in summary.methods.splits] == [(20, 4, 12)] * 3
    assert summary.firing_rates and all(0 <= layer.rate <= 1 for layer in summary.firing_rates)


def test_the_final_model_is_calibrated_on_the_folds_and_counts_subjects_for_its_certificate(finished_study):
    shipped, saved = (
        Summary.load(finished_study[1]).shipped,
        load_model(finished_study[1] / "model.safetensors"),
    )
    alone = load_model(finished_study[1] / ".spikewise/jobs/final/model.safetensors")
    assert shipped.temperature == saved.calibration.temperature != alone.calibration.temperature
    assert shipped.certificate == saved.certificate
    assert (shipped.sizes.validation, saved.certificate.subjects) == (4, 2)
    assert saved.certificate.status != "certified"


def test_a_finished_study_trains_nothing_again_and_refuses_other_settings(finished_study, tmp_path):
    command, finished = finished_study
    out = shutil.copytree(finished, tmp_path / "out")
    before = {file: file.read_bytes() for file in out.glob("*.*") if file.is_file()}
    jobs = {file: file.stat().st_mtime_ns for file in out.glob(".spikewise/jobs/*/*")}
    assert "epochs was 8 and is now 9" in run(*command, "--epochs", 9, "--out", out, fails=True)
    (out / "model.safetensors").unlink()
    assert "10 of 10 jobs" in run("study", command[1], "--config", out / "config.toml", "--out", out)
    assert {file: file.read_bytes() for file in before} == before
    assert {file: file.stat().st_mtime_ns for file in jobs} == jobs


def test_changed_labels_or_pixels_are_other_data(tmp_path):
    table = write_cohort(tmp_path / "data")
    linear_study(table, tmp_path / "out")
    write_cohort(tmp_path / "data", seed=1)
    assert "other data" in linear_study(table, tmp_path / "out", fails=True)
    write_cohort(tmp_path / "data", dx=["sick", "control"] * 12)
    assert "other data" in linear_study(table, tmp_path / "out", fails=True)


def test_permuting_a_fold_s_labels_changes_nothing_about_its_model(tmp_path):
    labels, sites = np.array(["control", "sick"] * 12), np.repeat(["A", "B"], 12)
    permuted = np.concatenate([np.random.default_rng(0).permutation(labels[:12]), labels[12:]])
    scores = []
    for name, dx in (("true", labels), ("permuted", permuted)):
        table, out = write_cohort(tmp_path / name, dx=dx, site=sites), tmp_path / f"{name}-out"
        settings = ["--fold-column", "site", "--epochs", 3, "--set", "keep_epoch=best", *TINY]
        run("study", table, "--label", "dx", "--models", "vt-snn-xnor,linear", *settings, "--out", out)
        assert list(read_predictions(out).fold) == [*sites, *sites]
        jobs = ("vt-snn-xnor-1", "linear-1", "vt-snn-xnor-2")
        scores.append([Scores.load(out / ".spikewise/jobs" / job / "scores.safetensors") for job in jobs])
    unchanged = [
        torch.equal(a.logits, b.logits) and a.details == b.details for a, b in zip(*scores, strict=True)
    ]
    assert unchanged == [True, True, False]
    assert scores[0][0].details.calibration.temperature != 1


def test_shuffled_labels_give_chance_and_the_report_says_so(tmp_path):
    labels = np.random.default_rng(0).permutation(["control", "sick"] * 30)
    table = write_cohort(tmp_path / "data", ("control", "sick") * 30, dx=labels)
    run("study", table, "--label", "dx", "--folds", 2, "--epochs", 3, *TINY, "--out", tmp_path / "out")
    auc = read_metrics(tmp_path / "out")["models"]["vt-snn-xnor"]["auc"]
    assert auc["low"] < 0.5 < auc["high"]
    assert not any(model.beats_chance for model in Summary.load(tmp_path / "out").models.values())
    assert "The interval covers chance" in read_report(tmp_path / "out")


def test_45_against_5_names_the_rare_class_and_finds_it(tmp_path):
    output = linear_study(write_cohort(tmp_path / "data", ["b"] * 45 + ["a"] * 5), tmp_path / "out")
    assert "The positive class is a: the model finds 100.0%" in output
    assert output.index("AUC") < output.index("Balanced accuracy") < output.index("Accuracy")
    assert read_predictions(tmp_path / "out").query("label == 'a'").fold.nunique() == 5


def test_a_copy_under_a_new_id_shares_its_fold_and_is_reported(tmp_path):
    table = write_cohort(tmp_path / "data", site=np.repeat(["A", "B"], 12))
    for row in range(6):
        shutil.copy(table.parent / f"{row}.png", table.parent / f"{row + 12}.png")
    assert "0.png = 12.png" in linear_study(table, tmp_path / "out")
    assert "0.png = 12.png" in read_report(tmp_path / "out")
    folds = list(read_predictions(tmp_path / "out").fold)
    assert folds[:6] == folds[12:18]
    assert "in different folds: 0.png" in linear_study(
        table, tmp_path / "own", "--fold-column", "site", fails=True
    )


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"subject": None}, [], "--subject path"),
        ({"dx": ["control"] * 20 + ["sick"] * 4}, [], "Class sick has too few subjects (4) for 5 folds"),
        ({"subject": [f"s{row % 6}" for row in range(24)]}, [], "too few subjects (3)"),
        ({"site": ["A", "B"] * 12}, ["--fold-column", "site"], "has no sample outside fold A"),
        ({"site": ["A"] * 24}, ["--fold-column", "site"], "has no sample outside fold A"),
    ],
)
def test_a_cohort_that_cannot_be_cross_validated_is_refused_and_leaves_nothing(
    tmp_path, columns, options, message
):
    table = write_cohort(tmp_path / "data", **columns)
    assert message in linear_study(table, tmp_path / "out", *options, fails=True)
    assert not (tmp_path / "out").exists()


def test_on_scans_the_linear_model_runs_beside_the_default(tmp_path):
    for row in range(8):
        write_standard_scan(
            tmp_path / "data" / ["control", "sick"][row % 2] / f"{row}.nii", row, 0.5 * (row % 2)
        )
    settings = ["--space", "standard", "--voxel-size", 16, "--folds", 2, "--epochs", 1, *TINY]
    run("study", tmp_path / "data", *settings, "--subject", "path", "--out", tmp_path / "out")
    assert not (tmp_path / "out/fits").exists()  # a scan in standard space may have a face
    models = read_metrics(tmp_path / "out")["models"]
    assert list(models) == ["vt-snn-xnor", "linear"]
    assert models["linear"]["auc"]["value"] == 1
