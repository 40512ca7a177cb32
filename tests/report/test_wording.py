import pytest

from spikewise.report import short, wording
from tests.report.summaries import abstention, breakdown, estimate, methods, summary, sweep


@pytest.mark.parametrize(
    ("auc", "headline", "evidence"),
    [
        (estimate(0.9, 0.8, 0.95), "net tells AD from CN with an AUC of 0.90.", "Chance is 0.5"),
        (estimate(0.7, 0.5, 0.9), "not clearly better than chance", "The interval covers chance"),
        (estimate(0.2, 0.1, 0.3), "not clearly better than chance", "lies below chance"),
        (estimate(1, 1, 1), "AUC of 1.00", "resampling cannot show"),
        (None, "Only one class was scored", "5-fold cross-validation on 50 scans of 40 subjects"),
    ],
)
def test_the_answer_follows_the_interval(auc, headline, evidence):
    assert headline in wording.headline(summary(auc))
    assert evidence in wording.answer(summary(auc))["How sure"]


@pytest.mark.parametrize(
    ("lead", "ending", "verdict"),
    [
        (estimate(-0.1, -0.2, -0.01), "but linear does better.", "The baseline linear wins"),
        (estimate(-0.1, -0.2, 0.01), "but linear scores higher.", "The baseline linear scores higher"),
        (estimate(0.1, -0.01, 0.2), "0.90.", "net is not clearly better than linear"),
        (estimate(0, 0, 0), "0.90.", "net is not clearly better than linear"),
        (estimate(0.1, 0.01, 0.2), "0.90.", "net beats linear"),
    ],
)
def test_a_baseline_s_verdict_follows_the_paired_interval(lead, ending, verdict):
    assert wording.headline(summary(lead=lead)).endswith(ending)
    assert wording.answer(summary(lead=lead))["Against what"].startswith(verdict)


def test_the_answer_names_every_baseline_and_every_network_that_is_ahead():
    results = summary()
    for name, lead in {"sfcn": 0.05, "resnet": -0.02, "vt-snn": -0.04}.items():
        results.models[name] = summary(lead=estimate(lead, -0.1, 0.1)).models["linear"]
    assert wording.headline(results).endswith("but vt-snn scores higher.")
    text = wording.answer(results)["Against what"]
    assert [name for name in results.models if f"AUC of {name} " in text] == ["linear", "resnet", "vt-snn"]


def test_a_site_that_predicts_the_label_is_the_first_thing_said():
    assert wording.cautions(summary()) == []
    confounded = breakdown(p=0.0005, within=estimate(0.52, 0.4, 0.6))
    (caution,) = wording.cautions(summary(breakdowns=[confounded]))
    assert "site predicts the label, with an AUC of 0.770" in caution
    assert "groups of site, the AUC of net is 0.520 (0.400 to 0.600)" in caution
    assert "cannot be told" in wording.cautions(summary(breakdowns=[breakdown(p=0.0005, within=None)]))[0]
    assert "leaving out whole sites" in wording.answer(summary(methods=methods(folds_by="site")))["How sure"]


@pytest.mark.parametrize(
    ("lead", "verdict"),
    [
        (estimate(0.1, 0.01, 0.2), "Evidential uncertainty finds errors better"),
        (estimate(-0.1, -0.2, -0.01), "The softmax finds errors better"),
        (estimate(0.1, -0.1, 0.2), "not clearly better"),
        (None, "could not be compared"),
    ],
)
def test_evidential_uncertainty_is_reported_either_way(lead, verdict):
    assert verdict in wording.error_finding(abstention(lead))


def test_abstention_gives_its_reasons_and_both_error_rates():
    text = wording.abstention(summary(), abstention())
    assert "9 for weak evidence and 2 for a poor fit" in text
    assert "30.0% of them, and on 5.0% of the others" in text


@pytest.mark.parametrize(
    ("low", "high", "verdict"), [(0.1, 0.2, "is better"), (0.2, 0.3, "not"), (0.3, 0.4, "worse")]
)
def test_the_brier_score_is_weighed_against_guessing(low, high, verdict):
    results = summary()
    results.models["net"].metrics["brier"] = estimate(low, low, high)
    assert verdict in wording.calibration(results).partition("guessing")[0]


@pytest.mark.parametrize(("sd", "doubt"), [(None, "One seed"), (0.03, "not settled"), (0.01, "more than")])
def test_a_sweep_s_lead_is_weighed_against_the_seeds(sd, doubt):
    assert wording.sweep_headline(sweep(sd)).startswith("alpha = 0.3 had")
    assert "by 5.0 points" in wording.sweep_answer(sweep(sd))["By how much"]
    assert doubt in wording.sweep_answer(sweep(sd))["By how much"]


def test_small_energies_are_written_out():
    energies = [short.number(value, "energy_mj") for value in (2.684e-5, 12.74, 1234)]
    assert energies == ["0.0000268", "12.7", "1230"]
