import pytest

from spikewise.report import wording
from spikewise.study.summary import Spread, SweepSummary, Variant
from tests.report.summaries import estimate, summary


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
    assert evidence in wording.answer(summary(auc))[0]


@pytest.mark.parametrize(
    ("lead", "verdict"),
    [
        (estimate(-0.1, -0.2, -0.01), "The baseline linear wins"),
        (estimate(-0.1, -0.2, 0.01), "The baseline linear scores higher"),
        (estimate(0.1, -0.01, 0.2), "net is not clearly better than linear"),
        (estimate(0, 0, 0), "net is not clearly better than linear"),
        (estimate(0.1, 0.01, 0.2), "net beats linear"),
    ],
)
def test_a_baseline_s_verdict_follows_the_paired_interval(lead, verdict):
    assert wording.answer(summary(lead=lead))[2].startswith(verdict)


@pytest.mark.parametrize(("sd", "doubt"), [(None, "One seed"), (0.03, "not settled"), (0.01, "more than")])
def test_a_sweep_s_lead_is_weighed_against_the_seeds(sd, doubt):
    variants = [
        Variant(
            values={"alpha": alpha}, metrics={"balanced_accuracy": Spread(mean=mean, sd=sd)}, attention=[]
        )
        for alpha, mean in (("0", 0.75), ("0.3", 0.8), ("1", 0.5))
    ]
    sweep = SweepSummary(keys=["alpha"], seeds=2, noun="images", scored=9, notes=[], variants=variants)
    assert wording.sweep_headline(sweep).startswith("alpha = 0.3 had")
    assert "by 5.0 points" in wording.sweep_answer(sweep)[0]
    assert doubt in wording.sweep_answer(sweep)[0]


def test_small_energies_are_written_out():
    assert [wording.number(value, "energy_mj") for value in (2.684e-5, 12.74, 1234)] == [
        "0.0000268",
        "12.7",
        "1230",
    ]
