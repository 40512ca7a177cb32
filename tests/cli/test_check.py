from typer.testing import CliRunner

from spikewise.cli.app import main
from tests.data.cohort_builders import touch, write_lines
from tests.data.scan_builders import write_standard_scan


def test_the_exit_status_says_whether_a_study_could_start(tmp_path):
    for seed in range(4):
        write_standard_scan(tmp_path / f"scans/sub-{seed}_T1.nii", seed)
    table = write_lines(tmp_path / "t.csv", "subject,dx", "0,[b]AD", "1,[b]AD", "2,CN", "3,CN", "4,CN")
    options = [
        "--label",
        "dx",
        "--channels",
        "T1",
        "--folds",
        "2",
        "--space",
        "standard",
        "--voxel-size",
        "8",
    ]
    command = ["check", str(table), "--scans", str(tmp_path / "scans"), *options]

    result = CliRunner().invoke(main, command)
    assert result.exit_code == 0
    assert all(part in result.stdout for part in ("[b]AD (2), CN (2)", "row 6 (4)", "No problems found."))

    touch(tmp_path, "scans/sub-4_T1.nii")
    result = CliRunner().invoke(main, command)
    assert result.exit_code == 1 and "Problems (1):\n- t.csv, row 6: " in result.stdout
