import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spikewise.data.cohort import read_cohort
from spikewise.errors import SpikewiseError
from tests.data.cohort_builders import labels_by_name, touch, write_lines


def match(folder, lines, files, **options):
    return read_cohort(
        write_lines(folder / "t.csv", *lines), scans=touch(folder / "scans", *files), **options
    )


def owners(cohort):
    return dict(zip(cohort.names, cohort.subjects, strict=True))


@pytest.mark.parametrize(
    "pattern",
    [
        "{}.nii",
        "sub-{}_run-1_T1w.nii.gz",
        "{}/T1.mgz",
        "T1_{}_ses-1.nii",
        "wsub-{}_7.nii",
        "sub-{}/anat/sub-{}_T1w.nii",
    ],
)
@pytest.mark.parametrize("prefix", ["", "sub-"])
def test_whole_ids_match_as_text(tmp_path, pattern, prefix):
    ids = ["1", "10", "007", "7", "NA", "1E3"]
    files = {pattern.replace("{}", name): prefix + name for name in ids}
    lines = ["subject,label", *(f"{prefix}{name},{index % 2}" for index, name in enumerate(ids))]
    assert owners(match(tmp_path, lines, files)) == files


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.lists(st.from_regex(r"[01a]{1,3}(-[01]{1,2})?", fullmatch=True), min_size=4, max_size=8, unique=True)
)
def test_each_file_finds_its_own_subject_among_similar_ids(tmp_path_factory, ids):
    files = {f"sub-{name}_T1w.nii": name for name in ids}
    lines = ["subject,label", *(f"{name},{index % 2}" for index, name in enumerate(ids))]
    assert owners(match(tmp_path_factory.mktemp("ids"), lines, files)) == files


def test_unmatched_rows_and_files_are_listed(tmp_path):
    cohort = match(tmp_path, ["subject,label", "a,x", "7,x", "b,y"], ["a.nii", "b.nii", "007.nii", "._a.nii"])
    assert cohort.names == ["a.nii", "b.nii"]
    assert "(1): 007.nii" in cohort.notes[0] and "(1): t.csv, row 3 (7)" in cohort.notes[1]


@pytest.mark.parametrize("names", [("a_ses-01.nii", "a_ses-02.nii"), ("a/1/T1.nii", "a/2/T1.nii")])
def test_each_visit_has_its_own_label(tmp_path, names):
    cohort = match(tmp_path, ["subject,visit,label", "a,2,AD", "a,1,CN"], names)
    assert labels_by_name(cohort) == {names[0]: "CN", names[1]: "AD"}


def test_one_row_labels_all_sessions_of_its_subject(tmp_path):
    cohort = match(tmp_path, ["subject,label", "a,x", "b,y"], ["a_ses-1.nii", "a_ses-2.nii", "b.nii"])
    assert cohort.subjects.tolist() == ["a", "a", "b"]


def test_contrasts_are_chosen_by_a_word_of_the_name(tmp_path):
    files = [f"{name}_{contrast}.nii" for name in "ab" for contrast in ("T1", "FLAIR", "mask")]
    cohort = match(tmp_path, ["subject,label", "a,x", "b,y"], files, channels=["t1", "flair"])
    assert cohort.files[1] == (str(tmp_path / "scans/b_T1.nii"), str(tmp_path / "scans/b_FLAIR.nii"))


def test_paths_may_be_relative_to_the_folder_of_scans(tmp_path):
    cohort = match(tmp_path, ["subject,path,label", "p,1.nii,x", "p,2.nii,y"], ["1.nii", "2.nii"])
    assert labels_by_name(cohort) == {"1.nii": "x", "2.nii": "y"}


@pytest.mark.parametrize(
    ("rows", "files", "options", "message"),
    [
        (["1,x", "10,y"], ["10_1.nii"], {}, "could belong to subject 1 or 10"),
        (["a,x", "b,y"], ["a_T1.nii", "a_mask.nii", "b.nii"], {}, "Subject a matches several files"),
        (["a,x", "a,y"], ["a.nii"], {}, "matches several rows"),
        (["7,x", "8,y"], ["007.nii", "008.nii"], {}, "leading zeros"),
        (["a,x", "b,y"], ["a_T1.nii", "b_T2.nii"], {"channels": ["T1"]}, "Subject b has no T1"),
    ],
)
def test_an_ambiguous_match_is_refused(tmp_path, rows, files, options, message):
    with pytest.raises(SpikewiseError, match=message):
        match(tmp_path, ["subject,label", *rows], files, **options)
