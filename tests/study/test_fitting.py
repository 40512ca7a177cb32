"""The default model on volumes, whose read-out of the cells may be refitted with the validation part."""

import numpy as np
import pytest
import torch

from spikewise.inference.model_file import load_model
from spikewise.study import dataset, fitting
from spikewise.study.folder import RunFolder
from spikewise.study.scores import Scores
from spikewise.study.summary import Summary
from tests.study.cohorts import TINY, run

QUICK = [*TINY, "--epochs", 1, "--set=exit_threshold=0.9"]


def write_volumes(path, sizes, seed=0, **replaced):
    arrays, random = {}, np.random.default_rng(seed)
    for part, size in zip(("train", "val", "test"), sizes, strict=True):
        labels, volumes = np.arange(size) % 2, random.integers(1, 200, (size, 6, 6, 6), np.uint8)
        volumes[labels == 1, :3, :3] += 50
        arrays |= {f"{part}_images": volumes, f"{part}_labels": labels[:, None]}
    np.savez(path, **arrays | replaced)
    return path


def scores(folder, job):
    return Scores.load(RunFolder(folder).job(job) / "scores.safetensors")


@pytest.fixture
def refits(monkeypatch):
    """The samples of each refit."""
    calls, fit_cells = [], fitting.fit_cells

    def record(model, samples, labels, groups, indices, initial):
        calls.append(set(indices.tolist()))
        fit_cells(model, samples, labels, groups, indices, initial)

    monkeypatch.setattr(fitting, "fit_cells", record)
    return calls


def test_a_study_refits_on_all_but_the_scored_fold_and_then_certifies_on_no_one(tmp_path, refits):
    out = tmp_path / "out"
    run("study", write_volumes(tmp_path / "a.npz", (16, 4, 4)), "--folds", 2, *QUICK, "--out", out)
    final, *folds = refits
    for number, learned in enumerate(folds, 1):
        assert learned == final - set(scores(out, f"vt-snn-xnor-{number}").indices.tolist())
    summary = Summary.load(out)
    assert summary.models[summary.default].refitted_folds == 2 and summary.shipped.refitted
    assert len(final) == 24 and summary.shipped.sizes.validation > 0
    assert load_model(out / "model.safetensors").certificate.subjects == 0
    assert "not used for fitting" not in (out / "methods.txt").read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_fold_s_labels_change_nothing_about_its_model(tmp_path, monkeypatch):
    monkeypatch.setattr(dataset, "assign_folds", lambda labels, *rest: np.arange(len(labels)) // 12)
    labels, logits = np.arange(16) % 2, []
    for name, given in {"a": labels, "b": labels ^ (np.arange(16) < 12)}.items():
        archive = write_volumes(tmp_path / f"{name}.npz", (16, 4, 4), train_labels=given[:, None])
        run("study", archive, "--folds", 2, *QUICK, "--out", tmp_path / name)
        logits.append([scores(tmp_path / name, f"vt-snn-xnor-{fold}").logits for fold in (1, 2)])
    assert list(map(torch.equal, *logits)) == [True, False]


def test_a_validation_part_that_is_scored_is_not_learned_from(tmp_path, refits):
    run("train", write_volumes(tmp_path / "a.npz", (16, 6, 4)), *QUICK, "--out", tmp_path / "out")
    assert not refits
    assert load_model(tmp_path / "out/model.safetensors").certificate.subjects == 10
    assert "not used for fitting" in (tmp_path / "out/methods.txt").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_labels_that_a_sweep_scores_change_no_answer(tmp_path, refits):
    logits = []
    for name, labels in {"a": np.arange(6) % 2, "b": 1 - np.arange(6) % 2}.items():
        archive = write_volumes(tmp_path / f"{name}.npz", (16, 6, 4), val_labels=labels[:, None])
        run("sweep", archive, *QUICK, "--set=levels=true,false", "--seeds", 1, "--out", tmp_path / name)
        logits.append(scores(tmp_path / name, "1-0").logits)
    assert refits == [set(range(16))] * 2
    assert torch.equal(*logits)


@pytest.mark.slow
def test_fine_tuning_does_not_shrink_the_transformer_s_logits_again(tmp_path):
    settings = [*QUICK, "--set=token_share=0.25"]
    run("train", write_volumes(tmp_path / "a.npz", (16, 4, 4)), *settings, "--out", tmp_path / "a")
    settings += ["--set=learning_rate=1e-9", "--init", tmp_path / "a/model.safetensors"]
    run("train", write_volumes(tmp_path / "b.npz", (16, 4, 4), 1), *settings, "--out", tmp_path / "b")
    before, after = (load_model(tmp_path / name / "model.safetensors").model.head for name in "ab")
    torch.testing.assert_close(list(after.parameters()), list(before.parameters()))
