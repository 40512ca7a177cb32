import pytest

from spikewise.data import samples
from tests.data.cohort_builders import touch, write_lines
from tests.data.scan_builders import write_standard_scan
from tests.study.cohorts import run

COMMANDS = [["study"], ["train"], ["sweep", "--set", "alpha=0,1"]]
STANDARD = ["--space", "standard", "--voxel-size", 16]


@pytest.fixture
def unprepared(monkeypatch):
    monkeypatch.setattr(samples, "prepare_scans", lambda *arguments: pytest.fail("Scans were prepared."))


@pytest.mark.parametrize("command", COMMANDS)
def test_one_error_lists_the_problems_of_the_table_the_scans_and_the_classes(tmp_path, command):
    for seed in range(6):
        write_standard_scan(tmp_path / f"{seed}.nii", seed)
    rows = [f"s{seed},{seed}.nii,{'CN' if seed else 'AD'}" for seed in range(6)]
    table = write_lines(tmp_path / "t.csv", "subject,path,dx", *rows, "a,gone.nii,CN", "b,empty.nii,CN")
    touch(tmp_path, "empty.nii")
    output = run(*command, table, *STANDARD, "--out", tmp_path / "out", fails=True)
    early, error = output.split("Error: 3 problems")
    assert "gone.nii does not exist" in early
    assert all(cause in error for cause in ("gone.nii does", "empty.nii is empty", "Class AD has too few"))


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("level", ["", "train/"])
def test_class_folders_of_scans_ask_who_is_who(tmp_path, unprepared, command, level):
    data = touch(tmp_path / "data", *(f"{level}{name}/{row}.nii" for name in "ab" for row in range(5)))
    assert "or pass --subject path" in run(*command, data, "--out", tmp_path / "out", fails=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--label", "dxx"], "Did you mean dx?"),
        (["--models", "spikformer", "--set", "width=36"], "multiple of heads"),
        (["--set", "image_size=32"], "Use --voxel-size"),
        (["--set", "rand_augment_ops=2"], "apply to 2D images"),
        (["--set", "width=262144"], "model alone is too large"),
    ],
)
def test_a_mistaken_command_is_refused_before_scans_are_prepared(tmp_path, unprepared, options, message):
    touch(tmp_path, *(f"{row}.nii" for row in range(10)))
    table = write_lines(tmp_path / "t.csv", "subject,path,dx", *(f"{n},{n}.nii,{n % 2}" for n in range(10)))
    assert message in run("study", table, *options, "--out", tmp_path / "out", fails=True)
    assert not (tmp_path / "out").exists()
