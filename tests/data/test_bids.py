from pathlib import Path

import pytest

from spikewise.data.cohort import read_cohort
from spikewise.errors import SpikewiseError
from tests.data.cohort_builders import labels_by_name, touch, write_lines

FIRST, SECOND = (f"sub-01/ses-{visit}/anat/sub-01_ses-{visit}_T1w.nii.gz" for visit in ("a", "b"))
OTHER = "sub-02/anat/sub-02_T1w.nii"


@pytest.fixture
def root(tmp_path):
    write_lines(tmp_path / "participants.tsv", "participant_id\tdx", "sub-01\tCN", "02\tAD", "sub-03\tAD")
    return touch(tmp_path, FIRST, SECOND, OTHER, f"derivatives/x/{OTHER}", "sub-02/anat/._sub-02_T1w.nii")


def test_every_session_is_a_sample_of_its_subject(root):
    cohort = read_cohort(root, label="dx")
    assert labels_by_name(cohort) == {FIRST: "CN", SECOND: "CN", OTHER: "AD"}
    assert cohort.subjects.tolist() == ["sub-01", "sub-01", "sub-02"]
    assert cohort.notes == ("In participants.tsv but without a scan, left out (1): sub-03",)


def test_a_sessions_file_gives_each_visit_its_label(root):
    write_lines(root / "sub-01/sub-01_sessions.tsv", "session_id\tdx", "ses-b\tAD", "ses-a\tCN")
    assert labels_by_name(read_cohort(root, label="dx")) == {FIRST: "CN", SECOND: "AD", OTHER: "AD"}


def test_a_table_of_ones_own_can_label_a_bids_folder(root):
    table = write_lines(root / "own.csv", "subject,session,label", "01,b,x", "01,a,y", "02,,y")
    assert labels_by_name(read_cohort(table, scans=root)) == {FIRST: "y", SECOND: "x", OTHER: "y"}


@pytest.mark.parametrize(
    ("chosen", "skipped"),
    [
        ("run-10", ["run-2", "run-1"]),
        ("run-1", ["acq-fast_run-2", "ce-gad_run-3"]),
        ("acq-a", ["ce-gad"]),
        ("part-mag", ["part-phase"]),
    ],
)
def test_a_rule_chooses_among_t1w_files_and_the_rest_are_listed(root, chosen, skipped):
    touch(root / "sub-03/anat", *(f"sub-03_{part}_T1w.nii" for part in (chosen, *skipped)))
    cohort = read_cohort(root, label="dx")
    assert cohort.names[-1] == f"sub-03/anat/sub-03_{chosen}_T1w.nii"
    assert all(f"sub-03_{part}_T1w.nii" in cohort.notes[0] for part in skipped)


def test_contrasts_are_suffixes_and_a_session_without_one_is_listed(root):
    touch(root, FIRST.replace("T1w", "FLAIR"), OTHER.replace("T1w", "FLAIR"))
    cohort = read_cohort(root, label="dx", channels=["T1w", "FLAIR"])
    assert [Path(file).name for file in cohort.files[1]] == ["sub-02_T1w.nii", "sub-02_FLAIR.nii"]
    assert len(cohort) == 2 and "sub-01/ses-b (FLAIR)" in cohort.notes[0]
    with pytest.raises(SpikewiseError, match="no session with T2w"):
        read_cohort(root, label="dx", channels=["T2w"])


def test_datalad_links_keep_their_names_and_unfetched_ones_are_listed(root):
    for index, name in enumerate((FIRST, SECOND, OTHER)):
        target = touch(root, f".git/annex/MD5E-{index}.nii") / f".git/annex/MD5E-{index}.nii"
        (root / name).unlink()
        (root / name).symlink_to(target)
    assert read_cohort(root, label="dx").names == [FIRST, SECOND, OTHER]
    (root / ".git/annex/MD5E-0.nii").unlink()
    (root / ".git/annex/MD5E-2.nii").unlink()
    with pytest.raises(SpikewiseError, match=f"(?s)2 problems.*{FIRST}.*datalad get.*{OTHER}"):
        read_cohort(root, label="dx")


def test_contradicting_rows_of_one_participant_are_refused(root):
    write_lines(root / "participants.tsv", "participant_id\tdx", "sub-01\tCN", "sub-01\tAD", "sub-02\tAD")
    with pytest.raises(SpikewiseError, match="row 3: sub-01"):
        read_cohort(root, label="dx")
