import pickle
import tempfile

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import sklearn
from PIL import Image
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from typer.testing import CliRunner

import spikewise as sw
from spikewise import estimator
from spikewise.cli.app import main
from spikewise.data.grid import grid_affine
from spikewise.data.template import brain_mask

TINY = {"width": 16, "depth": 1, "heads": 2, "epochs": 4, "batch_size": 8}
STANDARD = {"space": "standard", "voxel_size": 16}


def patches(count=40):
    """Noise, with a bright patch in every other image."""
    images = np.random.default_rng(0).integers(0, 128, (count, 12, 12), dtype=np.uint8)
    images[1::2, 2:7, 2:7] += 100
    return images, np.array(["control", "patient"] * (count // 2))


def maps(count=12):
    """Maps in standard space, of which every other is brighter on the left."""
    mask = brain_mask(4.0)
    voxels = np.random.default_rng(0).random((count, *mask.shape), dtype=np.float32)
    voxels[1::2, : len(mask) // 2] += 1
    return [nib.Nifti1Image(volume * mask, grid_affine(4.0)) for volume in voxels], np.arange(count) % 2


@pytest.fixture(scope="module")
def fitted():
    return sw.SpikingClassifier(**TINY).fit(*patches())


@pytest.fixture
def splits(monkeypatch):
    """The training and validation rows of each fit."""
    seen, fit_model = [], estimator.fit_model

    def watched(*arguments, **options):
        seen.append(arguments[-2:])
        return fit_model(*arguments, **options)

    monkeypatch.setattr(estimator, "fit_model", watched)
    return seen


def test_it_learns_and_survives_pickling(fitted):
    images, labels = (part[40:] for part in patches(80))
    assert fitted.score(images, labels) > 0.9
    assert np.array_equal(
        pickle.loads(pickle.dumps(fitted)).predict_proba(images), fitted.predict_proba(images)
    )


def test_any_setting_is_a_parameter():
    original = sw.SpikingClassifier("spikformer", **TINY)
    copy = clone(original).set_params(steps=np.int64(2), epochs=1)
    assert "steps" not in original.get_params() and "steps=" in repr(copy)
    saved = clone(copy).fit(*patches(8)).saved_
    assert (saved.name, saved.model.steps, saved.model.settings.width) == ("spikformer", 2, 16)


@pytest.mark.parametrize("classes", [(10, 9), (True, False), (2.0, -1.0), ("é", "=1")])
def test_labels_come_back_as_they_were_given(classes):
    images, _ = patches()
    labels = pd.Series(classes * 20, index=range(100, 140))
    predicted = sw.SpikingClassifier(**TINY).fit(images, labels).predict(images)
    assert predicted.dtype == labels.to_numpy().dtype and np.mean(predicted == labels) > 0.9


def test_picture_files_count_as_their_pixels_and_nothing_is_left_behind(fitted, tmp_path, monkeypatch):
    images, labels = patches()
    paths = [tmp_path / f"{row}.png" for row in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        Image.fromarray(image).save(path)
    (empty := tmp_path / "empty").mkdir()
    monkeypatch.chdir(empty)
    monkeypatch.setenv("XDG_CACHE_HOME", str(empty))
    monkeypatch.setattr(tempfile, "tempdir", str(empty))

    np.testing.assert_allclose(fitted.predict_proba(paths), fitted.predict_proba(images), atol=1e-5)
    assert clone(fitted).fit(paths, labels).score(images, labels) > 0.9
    clone(fitted).set_params(epochs=1).fit(images + 1, labels)
    assert not list(empty.iterdir())


def test_scans_in_memory_and_on_disk_and_the_saved_model_agree(tmp_path):
    scans, labels = maps()
    classifier = sw.SpikingClassifier(**TINY, **STANDARD).fit(scans, labels)
    in_memory = classifier.predict_proba(scans)
    assert not any(scan.get_filename() for scan in scans) and np.ptp(in_memory[:, 0]) > 0.05

    paths = [str(tmp_path / f"{row}.nii.gz") for row in range(len(scans))]
    for scan, path in zip(scans, paths, strict=True):
        scan.to_filename(path)
    loaded = [nib.load(path) for path in paths]
    for given in (paths, pd.DataFrame({"path": paths}), loaded):
        assert np.array_equal(classifier.predict_proba(given), in_memory)
    loaded[0].get_fdata()[:] = scans[1].get_fdata()  # no longer what its file holds
    assert np.array_equal(classifier.predict_proba(loaded[:1]), in_memory[1:2])

    classifier.save(tmp_path / "model.safetensors")
    result = CliRunner().invoke(
        main, ["predict", str(tmp_path / "model.safetensors"), *paths, "--out", tmp_path / "new.csv"]
    )
    assert result.exit_code == 0
    np.testing.assert_allclose(pd.read_csv(tmp_path / "new.csv")[["p_0", "p_1"]], in_memory, atol=1e-4)


def test_several_contrasts_become_channels():
    scans, labels = maps(8)
    pairs = [(scan, scans[0]) for scan in scans]
    classifier = sw.SpikingClassifier(**TINY | {"epochs": 1}, **STANDARD).fit(pairs, labels)
    assert classifier.saved_.preprocessing.shape[0] == 2 and len(classifier.predict(pairs[:3])) == 3
    with pytest.raises(sw.SpikewiseError, match="contrast"):
        classifier.predict(scans)


@pytest.mark.parametrize("routing", [False, True])
def test_subjects_reach_the_validation_split_through_a_pipeline(splits, routing):
    images, labels = patches(48)
    subjects = np.array([f"sub-{row % 12}" for row in range(48)])
    pipeline = make_pipeline(FunctionTransformer(np.fliplr), sw.SpikingClassifier(**TINY | {"epochs": 1}))
    groups = {"params": {"groups": subjects}}
    if not routing:
        groups = {"groups": subjects, "params": {"spikingclassifier__groups": subjects}}
    with sklearn.config_context(enable_metadata_routing=routing):
        cross_val_score(pipeline, images, labels, cv=GroupKFold(3), error_score="raise", **groups)
    for (outer, _), (train, validation) in zip(
        GroupKFold(3).split(images, labels, subjects), splits, strict=True
    ):
        assert len(validation) and not set(subjects[outer][train]) & set(subjects[outer][validation])


def test_copies_stay_on_one_side_without_groups(splits):
    images, labels = patches(12)
    sw.SpikingClassifier(**TINY | {"epochs": 1}).fit(np.tile(images, (3, 1, 1)), np.tile(labels, 3))
    ((train, validation),) = splits
    assert len(validation) and not set(train % 12) & set(validation % 12)


@pytest.mark.slow
def test_a_search_scores_alike_in_one_process_and_in_two():
    grid = {"alpha": np.array([0.0, 1.0]), "steps": np.array([2])}
    searches = [
        GridSearchCV(sw.SpikingClassifier(**TINY), grid, cv=2, scoring="neg_log_loss", n_jobs=jobs).fit(
            *patches()
        )
        for jobs in (1, 2)
    ]
    one, two = (search.cv_results_["mean_test_score"] for search in searches)
    np.testing.assert_allclose(one, two, rtol=1e-4)
    assert one[0] != one[1] and searches[1].best_estimator_.saved_.model.steps == 2


IMAGES, LABELS = patches(8)


@pytest.mark.parametrize(
    ("settings", "given", "message"),
    [
        ({"epoch": 3}, {}, "Did you mean epochs"),
        ({"model": "vtsnn"}, {}, "Did you mean vt-snn"),
        ({"seed": 3}, {}, "random_state"),
        ({}, {"X": IMAGES.reshape(8, -1)}, r"shape \(8, 144\)"),
        ({}, {"X": [*IMAGES[:7], IMAGES[7, 1:]]}, "differ in shape"),
        ({}, {"X": IMAGES * np.nan}, "NaN"),
        ({}, {"X": [f"gone{row}.nii" for row in range(8)]}, "(?s)8 problems.*gone7.nii"),
        ({}, {"X": ["a.png", "b.nii"] * 4}, "mixes"),
        ({}, {"X": [nib.Nifti1Image(np.ones((9, 9, 9)), None)] * 8}, r"X\[7\].*which side is left"),
        ({}, {"y": ["a"] * 8}, "only one class"),
        ({}, {"groups": [*"abcdefg", None]}, r"groups\[7\]"),
    ],
)
def test_refusals(settings, given, message):
    with pytest.raises(sw.SpikewiseError, match=message):
        sw.SpikingClassifier(**settings).fit(**{"X": IMAGES, "y": LABELS} | given)


@pytest.mark.parametrize(("given", "message"), [(IMAGES[:, 1:] / 255, "shape"), ("one.png", "list of paths")])
def test_it_predicts_only_on_what_it_can_take(fitted, given, message):
    with pytest.raises(sw.SpikewiseError, match=message):
        fitted.predict(given)
