import shutil
from dataclasses import replace

import pytest
from sklearn.metrics import roc_auc_score

import spikewise as sw
from spikewise.data.grid import grid_affine
from spikewise.inference.model_file import load_model, save_model
from spikewise.inference.predictor import Predictor
from spikewise.study.summary import Summary
from tests.data.cohort_builders import write_lines
from tests.data.scan_builders import save, standard_brain, write_standard_scan
from tests.study.cohorts import TINY, read_metrics, read_predictions, read_report, run, write_cohort


@pytest.fixture
def model(finished_study):
    return finished_study[1] / "model.safetensors"


def evaluate(model, table, out, *more, **expected):
    return run("evaluate", model, table, "--label", "dx", "--out", out, *more, **expected)


def test_it_gives_the_answers_of_predict_whatever_the_labels_letter_case(model, tmp_path, monkeypatch):
    monkeypatch.setattr("spikewise.study.scores._PROBED_SAMPLES", (1, 2))  # so that it scores in three parts
    table = write_cohort(tmp_path / "data", ("Con trol", "SICK") * 12, seed=1)
    assert "The positive class is sick" in evaluate(model, table, tmp_path / "out")
    ours, theirs = read_predictions(tmp_path / "out"), sw.load(model).predict([table])
    assert list(ours.p_sick) == pytest.approx(list(theirs.p_sick), abs=1e-6)
    assert list(ours.label) == ["control", "sick"] * 12
    auc = read_metrics(tmp_path / "out")["models"]["vt-snn-xnor"]["auc"]["value"]
    assert auc == pytest.approx(roc_auc_score(ours.label == "sick", theirs.p_sick))
    assert "The positive class is control" in evaluate(
        model, table, tmp_path / "other", "--positive", "Control"
    )


def test_a_training_image_is_left_out_with_its_subject_s_other_visit(finished_study, model, tmp_path):
    table = write_cohort(tmp_path / "data", seed=1, subject=[f"s{row % 12}" for row in range(24)])
    shutil.copy(finished_study[0][1].parent / "4.png", table.parent / "2.png")
    evaluate(model, table, tmp_path / "out")
    assert set(read_predictions(tmp_path / "out").path) == {
        f"{row}.png" for row in range(24) if row % 12 != 2
    }
    assert "Left out 2 of 24 images" in read_report(tmp_path / "out")


def test_the_training_cohort_unknown_classes_and_the_study_s_folder_are_refused(
    finished_study, model, tmp_path
):
    assert "trained on every subject" in evaluate(model, finished_study[0][1], tmp_path / "out", fails=True)
    table = write_cohort(tmp_path / "data", ("control", "MCI") * 3, seed=1)
    assert "holds MCI, but the model knows only" in evaluate(model, table, tmp_path / "out", fails=True)
    table = write_cohort(tmp_path / "data", seed=1)
    assert "a run of `spikewise study`" in evaluate(model, table, finished_study[1], fails=True)


@pytest.mark.parametrize(
    ("label", "defined", "undefined"),
    [("sick", "sensitivity", "specificity"), ("control", "specificity", "sensitivity")],
)
def test_a_cohort_of_one_class_gets_the_metrics_that_it_defines(model, tmp_path, label, defined, undefined):
    table = write_cohort(tmp_path / "data", seed=1, dx=[label] * 24)
    assert f"All are {label}" in evaluate(model, table, tmp_path / "out")
    metrics = read_metrics(tmp_path / "out")["models"]["vt-snn-xnor"]
    right = (read_predictions(tmp_path / "out").prediction == label).mean()
    assert metrics[defined]["value"] == pytest.approx(right)
    assert [metrics[key]["value"] for key in (undefined, "auc", "balanced_accuracy")] == [None] * 3


@pytest.mark.slow
def test_new_subjects_certify_a_copy_without_labels_and_the_model_is_left_as_it_was(model, tmp_path):
    eager = tmp_path / "eager.safetensors"
    save_model(eager, replace(load_model(model), threshold=0.5))
    before, labels = eager.read_bytes(), ("control", "sick") * 25
    table = write_cohort(tmp_path / "many", labels, seed=1, dx=None)
    assert "Early exit is certified" in run("evaluate", eager, table, "--out", tmp_path / "out")
    copy = sw.load(tmp_path / "out/certified.safetensors")
    assert (copy.saved.certificate.subjects, copy.saved.certificate.threshold) == (50, copy.exit.threshold)
    in_full = Predictor(replace(copy.saved, threshold=1.0)).predict(table)
    assert copy.predict(table).prediction.equals(in_full.prediction)
    assert eager.read_bytes() == before and not (tmp_path / "out/report.html").exists()

    table = write_cohort(tmp_path / "few", labels, seed=1, dx=None, subject=[row % 25 for row in range(50)])
    assert "too few untouched subjects (25;" in run("evaluate", eager, table, "--out", tmp_path / "few-out")
    assert not list((tmp_path / "few-out").glob("*.safetensors"))

    table = write_cohort(tmp_path / "nameless", labels, seed=1, dx=None, subject=None)
    assert "counts people" in run("evaluate", eager, table, "--out", tmp_path / "refused", fails=True)
    evaluate(eager, write_cohort(tmp_path / "nameless", labels, seed=1, subject=None), tmp_path / "scored")
    assert Summary.load(tmp_path / "scored").shipped.certificate.status == "too_few"


def write_bids(root, seeds):
    for seed in seeds:
        write_standard_scan(root / f"sub-{seed}/anat/sub-{seed}_FLAIR.nii", seed)
        write_standard_scan(root / f"sub-{seed}/anat/sub-{seed}_T1w.nii", 100 + seed)
    write_lines(root / "participants.tsv", "participant_id\tdx", *(f"sub-{n}\t{n % 2}" for n in seeds))
    return root


def test_new_scans_are_taken_in_the_model_s_contrast_and_doubted_on_another_scale(tmp_path):
    settings = ["--channels", "FLAIR", "--space", "standard", "--voxel-size", 16, "--epochs", 1, *TINY]
    run("train", write_bids(tmp_path / "old", range(8)), *settings, "--out", tmp_path / "trained")
    model, new = tmp_path / "trained/model.safetensors", write_bids(tmp_path / "new", range(10, 14))
    for seed, factor in ((11, 900), (12, 1.5), (13, 0.01)):
        save(new / f"sub-{seed}/anat/sub-{seed}_FLAIR.nii", standard_brain(seed) * factor, grid_affine(8))
    evaluate(model, new, tmp_path / "out")
    for table in (read_predictions(tmp_path / "out"), sw.load(model).predict(new)):
        assert table.path.str.endswith("FLAIR.nii").all()
        assert list(table.status) == ["ok", "uncertain", "ok", "uncertain"]
        assert "bring it to their scale" in table.message[1]
