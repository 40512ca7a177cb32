import unicodedata

import openpyxl
import pytest

from spikewise.data.cohort import read_cohort
from spikewise.errors import SpikewiseError
from tests.data.cohort_builders import labels_by_name, touch, write_lines

ROWS = [
    ["007", "t1/é.nii", "38.78", "Control"],
    ["7", "t1/b.nii", "46.5", "Control"],
    ["NA", "t1/c.nii", "n/a", "early AD"],
    ["1E3", "t1/d.nii", "61", "early AD"],
    ["=1+1", "t1/e.nii", "70.25", "early AD"],
]


@pytest.fixture
def table(tmp_path):
    touch(tmp_path, *(row[1] for row in ROWS), "a.nii", "b.nii", "c.nii", "d.nii", "e.png")
    return lambda *lines: write_lines(tmp_path / "t.csv", *lines)


def facts(cohort):
    ages = cohort.table.iloc[:, 1].tolist()
    return labels_by_name(cohort), cohort.subjects.tolist(), cohort.files, cohort.positive, ages


def test_a_table_gives_its_cohort_however_it_was_saved(tmp_path, table):
    clean = read_cohort(table("subject,path,age,age_group", *map(",".join, ROWS)), label="age_group")
    assert clean.subjects.tolist() == ["007", "7", "NA", "1E3", "=1+1"]
    assert (clean.kind, clean.classes, clean.positive) == ("scans", ("Control", "early AD"), 1)
    assert clean.labels.tolist() == [0, 0, 1, 1, 1]
    assert clean.files[0] == (str(tmp_path / "t1" / "é.nii"),)

    header = ["Subject ", "PATH", "Age", "Age Group"]
    rows = [[subject, path.replace("/", "\\"), age, label] for subject, path, age, label in ROWS]
    rows[3][3] = " EARLY  ad "
    lines = [";".join([a, b, age.replace(".", ","), d]) for a, b, age, d in rows]
    european = table("\ufeffKohorte;;;\r", ";;;", ";".join(header), *lines[:2], "", *lines[2:], ";;;")
    assert facts(read_cohort(european, label="age_group")) == facts(clean)

    book = openpyxl.Workbook()
    rows[1][0], rows[0][2] = 7, 38.78
    for row in [["Cohort"], [], header, *rows]:
        book.active.append(row)
    book.active["A8"].data_type = "s"
    book.save(tmp_path / "t.xlsx")
    assert facts(read_cohort(tmp_path / "t.xlsx", label="age_group")) == facts(clean)


def test_accents_match_in_either_unicode_form(tmp_path, table):
    touch(tmp_path, unicodedata.normalize("NFD", "ü.nii"))
    assert len(read_cohort(table("path,label", "ü.nii,x", "a.nii,y"))) == 2


def test_unlabelled_rows_are_left_out_and_listed_but_none_is_a_class(table):
    cohort = read_cohort(table("path,dx", "a.nii,None", "gone.nii,", "b.nii,n/a", "c.nii,AD"), label="dx")
    assert labels_by_name(cohort) == {"a.nii": "None", "c.nii": "AD"}
    assert cohort.notes == ("Without a label, left out (2): t.csv, row 3; t.csv, row 4",)
    assert cohort.table["dx"].tolist() == ["None", "AD"]


@pytest.mark.parametrize(
    ("column", "option", "subjects"),
    [
        ("PTID", None, ["S1", "S1", "S1"]),
        ("Patient ID", None, ["S1", "S1", "S1"]),
        ("family", "Family", ["S1", "S1", "S1"]),
        ("family", None, None),
        ("subject", "path", ["a.nii", "b.nii", "c.nii"]),
    ],
)
def test_subjects(table, column, option, subjects):
    cohort = read_cohort(
        table(f"{column},path,label", "S1,a.nii,x", "s1,b.nii,y", "sub-S1,c.nii,y"), subject=option
    )
    assert (cohort.subjects if subjects is None else cohort.subjects.tolist()) == subjects


def test_own_folds_and_split(table):
    cohort = read_cohort(
        table("path,label,site,Split", "a.nii,x,HH,Training", "b.nii,y,Guys,valid"), fold_column="site"
    )
    assert (cohort.folds.tolist(), cohort.split.tolist()) == (["HH", "Guys"], ["train", "val"])


def test_contrasts_are_columns(tmp_path, table):
    cohort = read_cohort(table("T1,FLAIR,label", "a.nii,b.nii,x", "c.nii,d.nii,y"), channels=["flair", "t1"])
    assert cohort.files[1] == (str(tmp_path / "d.nii"), str(tmp_path / "c.nii"))


def test_one_error_lists_every_problem(tmp_path, table):
    (tmp_path / "link.nii").symlink_to(".git/annex/objects/MD5E-s1--abc.nii")
    rows = ["s1,gone.nii,x,train", "s2,,x,train", ",a.nii,x,train", "s4,link.nii,x,test", "s5,e.png,x,later"]
    with pytest.raises(SpikewiseError) as error:
        read_cohort(table("subject,path,label,split", *rows), fold_column="fold")
    for part in (
        *("row 2: ", "gone.nii does not exist", "row 3: a path is empty", "row 4: 'subject' is empty"),
        *("datalad get", "only one class", "no column 'fold'", "row 6: the split is 'later'", "mixes scans"),
    ):
        assert part in str(error.value)


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        (["path,sex,site", "a.nii,F,x"], {}, "Say with --label.*sex, site"),
        (["path,sex", "a.nii,F"], {"label": "sexx"}, "Did you mean sex"),
        (["subject,label", "a,x"], {}, "no `path` column.*--scans"),
        (["path,label", "a.nii,", "b.nii,"], {}, "no labelled scan"),
        (["path,age", "a.nii,1.5", "b.nii,2.5", "c.nii,3.5", "d.nii,4.5"], {"label": "age"}, "continuous"),
    ],
)
def test_refusals_say_what_to_do(table, lines, options, message):
    with pytest.raises(SpikewiseError, match=message):
        read_cohort(table(*lines), **options)


@pytest.mark.parametrize(
    ("name", "message"),
    [("gone.csv", "does not exist"), ("a.nii", "is no cohort"), ("t1", "no folder per class")],
)
def test_what_is_no_cohort_is_refused(tmp_path, table, name, message):
    with pytest.raises(SpikewiseError, match=message):
        read_cohort(tmp_path / name)
