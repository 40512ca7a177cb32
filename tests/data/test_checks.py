from dataclasses import replace

import nibabel as nib
import pytest

from spikewise.data import samples
from spikewise.data.checks import check_cohort
from spikewise.data.prepare import ScanSettings, prepare_scans
from tests.data.cohort_builders import touch, write_lines
from tests.data.scan_builders import write_standard_scan

STANDARD = ScanSettings(space="standard", voxel_size=8)
GOOD = ["subject,path,age,dx", "a,0.nii,70,CN", "a,1.nii,,AD", "b,2.nii,n/a,CN", "c,3.nii,61,AD"]


@pytest.fixture
def check(tmp_path):
    for seed in range(4):
        write_standard_scan(tmp_path / f"{seed}.nii", seed, voxel_size=4 if seed == 3 else 8)
    return lambda *lines, **options: check_cohort(
        write_lines(tmp_path / "t.csv", *lines), STANDARD, **options
    )


def test_summary_of_a_sound_cohort(check):
    result = check(*GOOD, label="dx", folds=2)
    assert result.problems == []
    assert result.notes == ["Subjects whose class changes between scans (1): a"]
    assert result.summary == {
        "Samples": "4 scans",
        "Subjects": "3, 1 with several samples",
        "Classes": "AD (2), CN (2)",
        "Positive class": "AD",
        "Missing values": "age (2)",
        "Model input": "1 x 24 x 28 x 24 (channels first)",
        "Voxel sizes": "8 x 8 x 8 mm (3), 4 x 4 x 4 mm (1)",
        "Duplicates": "none",
    }


def test_problems_of_the_table_the_scans_and_the_design_come_in_one_pass(tmp_path, check):
    nib.save(nib.load(tmp_path / "0.nii"), touch(tmp_path, "empty.nii") / "copy.nii.gz")
    result = check(*GOOD, "d,gone.nii,1,CN", "e,empty.nii,1,CN", "f,copy.nii.gz,1,MCI", label="dx", folds=2)
    causes = ["gone.nii does not exist", "empty.nii is empty", "Class MCI has too few subjects (1)"]
    assert [cause in problem for cause, problem in zip(causes, result.problems, strict=True)] == [True] * 3
    assert "0.nii = copy.nii.gz (with different labels)" in result.notes[-1]


@pytest.mark.parametrize(("label", "problems"), [(None, 1), ("nope", 2)])
def test_scans_are_checked_without_usable_labels(tmp_path, check, label, problems):
    touch(tmp_path, "empty.nii")
    result = check("path,sex", "0.nii,F", "empty.nii,M", label=label)
    assert len(result.problems) == problems and "empty.nii" in result.problems[-1]
    assert any("--subject path" in note for note in result.notes)


def test_a_subject_in_two_folds_is_a_problem(check):
    result = check(
        "subject,path,site,dx", "a,0.nii,A,x", "a,1.nii,B,y", "b,2.nii,B,x", "c,3.nii,A,y", fold_column="site"
    )
    assert len(result.problems) == 1 and "in different folds: 0.nii, 1.nii." in result.problems[0]


def test_copies_do_not_fill_the_folds(check):
    result = check("subject,path,dx", "a,0.nii,x", "b,0.nii,x", "c,1.nii,y", "d,2.nii,y", folds=2)
    assert len(result.problems) == 1 and "Class x has too few subjects (1)" in result.problems[0]


def test_a_split_is_checked_for_train_unless_folds_are_asked_for(check):
    lines = ["subject,path,dx,split", "a,0.nii,x,train", "b,1.nii,y,train", "b,2.nii,y,val", "c,3.nii,x,test"]
    (problem,) = check(*lines).problems
    assert "Class y has no sample in the training part" in problem
    (problem,) = check(*lines, folds=2).problems
    assert "Class y has too few subjects (1) for 2 folds" in problem


def test_poor_fits_and_mixed_skull_stripping_are_reported(check, monkeypatch):
    def prepare(*arguments):
        scans = [replace(scan, fit=0.7, skull_stripped=False) for scan in prepare_scans(*arguments)]
        scans[1] = replace(scans[1], fit=0.1, poor_fit=True, notes=("fits poorly",))
        scans[2] = replace(scans[2], skull_stripped=True)
        return scans

    monkeypatch.setattr(samples, "prepare_scans", prepare)
    result = check(*GOOD, label="dx", folds=2)
    assert result.summary["Registration fit"] == "median 0.70, lowest 0.10, 1 poor"
    assert "1.nii: fits poorly" in result.notes and result.notes[-1].endswith("skull-stripped: 2.nii")
