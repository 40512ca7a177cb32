import numpy as np
import pandas as pd
import pytest

from spikewise.data.cohort import read_cohort
from spikewise.data.sites import site_folds
from spikewise.study.covariates import covariate_features
from spikewise.study.dataset import Dataset
from spikewise.study.settings import Design
from spikewise.study.summary import Summary
from tests.study.cohorts import TINY, read_predictions, run, write_cohort


def study(table, out, *more, **expected):
    return run("study", table, "--label", "dx", "--models", "linear", "--out", out, *more, **expected)


def test_a_site_that_predicts_the_label_is_shown_and_can_be_left_out(tmp_path):
    rows = np.arange(120)
    sites, is_sick = np.array(["A", "B"])[rows % 2], (rows % 2 == 1) ^ (rows < 24)
    # The images show the site, and nothing of the label.
    table = write_cohort(
        tmp_path / "data",
        sites,
        dx=np.where(is_sick, "sick", "control"),
        Site=sites,
        sex=np.array(list("FM"))[rows // 2 % 2],
    )
    study(table, tmp_path / "mixed", "--covariates", "site")
    summary = Summary.load(tmp_path / "mixed")
    site, sex = summary.breakdowns
    assert summary.models["linear"].beats_chance and summary.models["covariates"].beats_chance
    assert (site.column, site.is_site, site.predicts_label, sex.predicts_label) == ("Site", True, True, False)
    assert site.column_auc.low > 0.6 > sex.column_auc.value
    assert site.within_auc["linear"].low < 0.5 < sex.within_auc["linear"].low
    assert [level.classes for level in site.levels] == [[48, 12], [12, 48]]
    answers = read_predictions(tmp_path / "mixed").query("model == 'linear'")[sites == "A"]
    accuracy = site.levels[0].models["linear"]["accuracy"].value
    assert accuracy == pytest.approx((answers.label == answers.prediction).mean())

    study(table, tmp_path / "left", "--site", "site")
    assert list(read_predictions(tmp_path / "left").fold) == list(sites)
    assert not Summary.load(tmp_path / "left").models["linear"].beats_chance


@pytest.mark.slow
def test_missing_covariates_are_counted_and_all_models_score_the_same_subjects(tmp_path):
    ages = [f"{50 + 20 * (row % 2) + row / 4}" for row in range(40)]
    ages[:3] = "", "n/a", ">89"
    table = write_cohort(
        tmp_path / "data", ("control", "sick") * 20, age=ages, hand=["L", "r", "R", "", "R"] * 8
    )
    assert "missing in 'age' (1): >89" in study(
        table, tmp_path / "out", "--covariates", "Age,hand", "--by", "age,hand"
    )
    summary = Summary.load(tmp_path / "out")
    assert [(c.kind, c.missing) for c in summary.covariates] == [("numeric", 3), ("categorical", 8)]
    assert summary.models["covariates"].metrics["auc"].value > 0.9
    assert (
        read_predictions(tmp_path / "out")
        .pivot(index="path", columns="model", values="fold")
        .nunique(axis=1)
        .tolist()
        == [1] * 40
    )
    age, hand = ([(level.name, level.subjects) for level in b.levels] for b in summary.breakdowns)
    assert age == [("51 to 57", 13), ("57.5 to 73.75", 12), ("74.25 to 79.75", 12), ("(missing)", 3)]
    assert hand == [("L", 8), ("R", 24), ("(missing)", 8)]

    write_cohort(tmp_path / "data", ("control", "sick") * 20, age=ages[::-1], hand=["L"] * 40)
    assert "other data" in study(
        table, tmp_path / "out", "--covariates", "Age,hand", "--by", "age,hand", fails=True
    )


def test_a_scored_sample_s_covariates_change_no_other_sample_s_features(tmp_path):
    features = []
    for age, hand in ((30, "L"), (900, "both")):
        table = write_cohort(tmp_path, age=[*range(23), age], hand=["L"] * 9 + ["R"] * 14 + [hand])
        columns = read_cohort(table, label="dx", covariates=["age", "hand"]).covariates
        features.append(covariate_features(columns, np.arange(20))[:23])
    np.testing.assert_array_equal(*features)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, ["--covariates", "dx"], "'dx' is the label"),
        ({"age": range(24)}, ["--by", "ages"], "Did you mean age?"),
        ({}, ["--models", "covariates"], "needs columns"),
        ({"site": ["A", "B"] * 12}, ["--site", "site"], "Site A cannot be left out"),
        ({"site": ["A"] * 24}, ["--site", "site"], "no other site has class"),
        ({"site": ["A"] * 12 + ["B"] * 11 + [""]}, ["--site", "site"], "row 25: 'site' is empty"),
    ],
)
def test_unusable_columns_are_refused(tmp_path, columns, options, message):
    assert message in study(
        write_cohort(tmp_path / "data", **columns), tmp_path / "out", *options, fails=True
    )


def test_many_sites_share_even_folds_that_each_have_the_rare_class():
    random = np.random.default_rng(0)
    sites = np.repeat([f"s{number}" for number in range(40)], random.integers(2, 40, 40)).astype(object)
    labels = np.isin(sites, ["s1", "s2", "s3", "s4", "s5"]).astype(int)
    folds = site_folds(sites, labels, 5)
    counts = pd.crosstab(folds, labels)
    assert (pd.Series(folds).groupby(sites).nunique() == 1).all()
    assert len(counts) == 5 and counts[1].all() and counts[0].max() < 1.2 * counts[0].min()


def test_a_subject_scanned_at_two_sites_brings_neither_into_the_other_s_training(tmp_path):
    sites, groups = np.repeat(["A", "B", "C"], 8), np.r_[:23, 1]
    cohort = read_cohort(write_cohort(tmp_path, site=sites), label="dx", site="site")
    splits = Dataset(cohort, None, groups, ()).cross_validation(Design())
    assert sorted(np.concatenate([split.test for split in splits.values()])) == list(range(24))
    for site, split in splits.items():
        known = np.r_[split.train, split.validation]
        assert site not in sites[known] and not set(groups[known]) & set(groups[split.test])


@pytest.mark.slow
def test_train_tests_on_the_site_nearest_to_its_test_fraction(tmp_path):
    table = write_cohort(tmp_path / "data", clinic=["A"] * 12 + ["B"] * 4 + ["C"] * 8)
    run("train", table, "--site", "clinic", "--epochs", 1, *TINY, "--out", tmp_path / "out")
    assert list(read_predictions(tmp_path / "out").path) == [f"{row}.png" for row in range(12, 16)]
