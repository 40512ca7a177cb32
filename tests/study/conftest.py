import pytest

from tests.study.cohorts import TINY, run, write_cohort


@pytest.fixture(scope="session")
def finished_study(tmp_path_factory):
    """The command and the folder of a study of three models, with two visits a subject."""
    root = tmp_path_factory.mktemp("study")
    subjects = [f"s{row % 18}" for row in range(36)]
    table = write_cohort(root / "data", ("control", "sick") * 18, subject=subjects)
    command = ["study", table, "--label", "dx", "--folds", 3, "--epochs", 8, *TINY, "--set", "alpha=0.5"]
    command += ["--models", "vt-snn-xnor,spike-driven-transformer,linear"]
    run(*command, "--out", root / "out")
    return command, root / "out"
