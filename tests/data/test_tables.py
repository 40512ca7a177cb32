import csv
import io
import zipfile
from datetime import datetime

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spikewise.data import tables
from spikewise.data.tables import find_column, read_table, require_column, write_table
from spikewise.errors import SpikewiseError
from tests.data.cohort_builders import write_lines

HEADER = ["subject", "path", "age"]
ROWS = [["007", "é/a.nii", "38.78"], ["NA", "b, c.nii", "46"], ["1E3", "d.nii", "1.234"]]
CLEAN = 'subject,path,age\n007,é/a.nii,38.78\nNA,"b, c.nii",46\n1E3,d.nii,1.234\n'
EUROPEAN = "subject;path;age\n007;é/a.nii;38,78\nNA;b, c.nii;46\n1E3;d.nii;1,234\n"


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


@pytest.mark.parametrize("expected", [(), ("path",)])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("subject,path,age", " subject , path,age "),
        CLEAN.replace("NA,", "subject,path,age\nNA,"),
        "Cohort of 2024\n\n" + CLEAN,
        "Cohort of 2024,,\n" + CLEAN,
        EUROPEAN,
        "sep=;\n" + EUROPEAN,
        "\ufeffKohorte, Stand Mai;;\r\n;;\r\n" + EUROPEAN,
        EUROPEAN.replace(";", "\t"),
    ],
)
def test_text_as_people_save_it_gives_the_clean_table(tmp_path, text, expected):
    (tmp_path / "t.csv").write_bytes(text.encode())
    table = read_table(tmp_path / "t.csv", expected)
    assert (list(table.columns), table.values.tolist()) == (HEADER, ROWS)


def test_rows_are_numbered_as_in_a_spreadsheet(tmp_path):
    assert list(read_table(write_lines(tmp_path / "t.csv", "Title", "a,b", "1,2", "", "3,4")).index) == [3, 5]


def test_a_comma_that_may_mark_thousands_stays_text(tmp_path):
    table = read_table(write_lines(tmp_path / "t.csv", "volume,age", '"1,234","1,234"', '980,"38,5"'))
    assert table.values.tolist() == [["1,234", "1.234"], ["980", "38.5"]]


def test_excel_cells_are_read_as_shown(tmp_path):
    rows = [
        ["Title"],
        [],
        ["subject", "age", "day"],
        [7, 38.78, datetime(2024, 2, 1), "aside"],
        [],
        [7.0, None, "x"],
    ]
    book = workbook(tmp_path / "t.xlsx", Notes=[["Read me"]], Data=rows)
    book["Data"]["A4"].number_format = "000"
    book.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx", ["subject"])
    assert table.values.tolist() == [["007", "38.78", "2024-02-01"], ["7", "", "x"]]
    assert list(table.index) == [4, 6]


def test_two_sheets_that_could_be_the_table_are_refused(tmp_path):
    workbook(tmp_path / "t.xlsx", Patients=[HEADER, *ROWS], Controls=[HEADER, *ROWS])
    with pytest.raises(SpikewiseError, match=r"Patients.*Controls"):
        read_table(tmp_path / "t.xlsx", ["path"])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", CLEAN.encode("cp1252"), "CSV UTF-8"),
        ("t.csv", CLEAN.encode("utf-16"), "CSV UTF-8"),
        ("t.csv", b"a\0,\0b\0", "CSV UTF-8"),
        ("t.csv", b"", "no rows"),
        ("t.csv", b"subject,path\n", "no rows"),
        ("t.csv", b"subject,path\na,b\nc,d,e\nf,g\nh,i,j\n", "in row 3, 5"),
        ("t.csv", b'subject,path\na,b\nc,"d\ne,f\n', "row 3.*quotation"),
        ("t.csv", b"path,path\na,b\n", "repeats"),
        ("t.xlsx", CLEAN.encode(), "not a readable Excel"),
        ("t.xls", b"old", "Save it as .xlsx"),
    ],
)
def test_an_unusable_table_is_refused_with_its_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SpikewiseError, match=f"{name}.*{message}"):
        read_table(tmp_path / name, ["path"])


@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_TABLE_CELLS", "MAX_TABLE_BYTES"])
@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
def test_a_table_past_a_limit_is_refused(tmp_path, monkeypatch, limit, name):
    write_lines(tmp_path / "t.csv", CLEAN)
    workbook(tmp_path / "t.xlsx", Data=[HEADER, *ROWS])
    monkeypatch.setattr(tables, limit, 3)
    with pytest.raises(SpikewiseError, match="limit of 3"):
        read_table(tmp_path / name)


def test_a_workbook_is_measured_by_its_unpacked_size(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(100_000))
    monkeypatch.setattr(tables, "MAX_TABLE_BYTES", 50_000)
    with pytest.raises(SpikewiseError, match="limit"):
        read_table(tmp_path / "t.xlsx")


def test_columns_are_found_in_any_spelling():
    table = pd.DataFrame(columns=["Patient ID", "Age Group", "sex", "SEX"])
    assert find_column(table, ["subject", "PatientID"]) == "Patient ID"
    assert require_column(table, "age_group", "t.csv") == "Age Group"
    assert find_column(table, ["SEX"]) == "SEX"
    with pytest.raises(SpikewiseError, match="could each be"):
        find_column(table, ["Sex"])
    with pytest.raises(SpikewiseError, match="Did you mean Age Group"):
        require_column(table, "Age Grop", "t.csv")


def test_written_text_is_no_formula_and_numbers_stay_numbers():
    stream = io.StringIO()
    write_table(pd.DataFrame({"=h": ["=1+1", "@x", "-a", "-1", "<script>"], "n": [-1.5] * 5}), stream)
    rows = list(csv.reader(io.StringIO(stream.getvalue())))
    assert [row[0] for row in rows] == ["'=h", "'=1+1", "'@x", "'-a", "-1", "<script>"]
    assert rows[1][1] == "-1.5"


cells = st.text("ab é=+-@'\";,|\t\n7", max_size=6).map(str.strip)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=5))
def test_any_text_survives_writing_and_reading(tmp_path_factory, pairs):
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    rows = [[f"s{index}", f"{first}a", f"{second}b"] for index, (first, second) in enumerate(pairs)]
    write_table(pd.DataFrame(rows, columns=HEADER), path)
    assert read_table(path, ["subject"]).values.tolist() == rows


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.binary(max_size=60) | st.text('ab1,;"\t\n\r ', max_size=60).map(str.encode))
def test_any_bytes_give_text_cells_or_a_refusal(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "bytes.csv"
    path.write_bytes(content)
    try:
        table = read_table(path)
    except SpikewiseError as error:
        assert str(path) in str(error)
    else:
        assert len(table) and all(isinstance(cell, str) for cell in table.values.ravel())
