import pytest

from spikewise.data import class_folders
from spikewise.data.cohort import read_cohort
from spikewise.errors import SpikewiseError
from tests.data.cohort_builders import labels_by_name, touch


def test_folders_are_classes(tmp_path):
    cohort = read_cohort(
        touch(tmp_path, "10/a.nii", "2/a.nii", "None/b.mgz", "__MACOSX/2/a.nii", "empty/a.txt", "c.nii")
    )
    assert labels_by_name(cohort) == {"2/a.nii": "2", "10/a.nii": "10", "None/b.mgz": "None"}
    assert (cohort.kind, cohort.classes, cohort.split) == ("scans", ("2", "10", "None"), None)
    assert "c.nii; empty" in cohort.notes[0]


def test_a_level_of_splits(tmp_path):
    cohort = read_cohort(
        touch(tmp_path, "Train/cat/1.jpg", "Train/dog/1.jpg", "valid/dog/1.jpg", "test/cat/1.png")
    )
    assert (cohort.kind, cohort.classes) == ("images", ("cat", "dog"))
    assert [*zip(cohort.split, cohort.labels, strict=True)] == [
        ("test", 0),
        ("train", 0),
        ("train", 1),
        ("val", 1),
    ]


@pytest.mark.parametrize(
    ("files", "count"),
    [
        (["a/1.png", "a/2.png", "b/1.png"], 3),
        (["a/images/1.png", "a/images/2.png", "b/images/1.png"], 3),
        (["a/p1/1.png", "a/p1/2.png", "a/p2/1.png", "b/p2/9.png", "b/p3/1.png"], 3),
        (["a/sub-1_ses-1.nii", "b/sub-1_ses-2.nii", "b/sub-10.nii"], 2),
        (["a/ADNI_002_S_0295_MR_1.nii", "b/ADNI_002_S_0295_MR_2.nii", "b/OAS1_0001_MR1.nii"], 2),
        (
            [
                "a/p07_slice_1.png",
                "a/p07_slice_2.png",
                "b/p08-visit1.png",
                "b/ad_slice1.png",
                "b/ad_slice2.png",
            ],
            4,
        ),
    ],
)
def test_files_of_one_subject_are_grouped(tmp_path, files, count):
    assert len(set(read_cohort(touch(tmp_path, *files)).subjects)) == count
    assert len(set(read_cohort(tmp_path, subject="path").subjects)) == len(files)


@pytest.mark.parametrize("files", [["a/x.nii", "b/y.nii"], ["a/p07.nii", "a/p07_visit2.nii", "b/sub-1.nii"]])
def test_the_subjects_of_scans_are_not_guessed(tmp_path, files):
    assert read_cohort(touch(tmp_path, *files)).subjects is None
    assert len(set(read_cohort(tmp_path, subject="path").subjects)) == len(files)


def test_too_many_files_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(class_folders, "MAX_ROWS", 2)
    with pytest.raises(SpikewiseError, match="limit of 2"):
        read_cohort(touch(tmp_path, "a/1.png", "a/2.png", "b/1.png"))
