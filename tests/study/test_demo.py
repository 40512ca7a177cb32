import pytest

from tests.study.cohorts import read_metrics, read_report, run, write_archive


def test_the_demo_writes_nothing_into_another_run_s_folder(tmp_path):
    run("study", write_archive(tmp_path / "a.npz"), "--models", "linear", "--out", tmp_path / "out")
    assert "a run of `spikewise study`" in run("demo", "--out", tmp_path / "out", fails=True)
    assert not (tmp_path / "out" / "cohort").exists()


@pytest.mark.slow
def test_the_demo_finds_the_planted_effect_and_says_that_it_is_synthetic(tmp_path):
    assert "This cohort is synthetic" in run("demo", "--out", tmp_path, jobs=None)
    assert "This cohort is synthetic" in read_report(tmp_path)
    assert read_metrics(tmp_path)["models"]["vt-snn-xnor"]["auc"]["low"] > 0.5
