import csv
from datetime import datetime

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tksg import tables
from tksg.errors import TksgError
from tksg.tables import columns, read_named, read_table, write_table

ROWS = [{"id": "007", "report": "Small, left; effusion."}, {"id": "Müller", "report": ""}]


@pytest.mark.parametrize(
    "text",
    [
        'id,report\n007,"Small, left; effusion."\nMüller,\n',
        '\ufeffID;Report\r\n007;"Small, left; effusion."\r\nMüller;\r\n',
        'sep=;\rid;report\r007;"Small, left; effusion."\rMüller',
        "id\treport\n007\tSmall, left; effusion.\nMüller\t\n",
        'Export of March,,\n,,\n Id , REPORT ,\n\n007 , "Small, left; effusion.",\n,,\nid,report\nMüller,,\n\n',
    ],
    ids=["clean", "excel", "sep line", "tabs", "title, blanks and padding"],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    assert read_table(tmp_path / "t.csv", ["id", "report"]) == ROWS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"id,words\n1,a\n", "no column report"),
        (b"id,report,ID\n1,a,2\n", "more than one column named id"),
        (b"id,report\n1,a\n2,Small, left\n", "line 3: more cells"),
        (b'title\nid,report\n1,"never closed\n2,b\n', "line 3: unexpected end"),
        (b"\x89PNG\r\n\x1a\n\0\0", "is not text"),
        (b"PK\x03\x04 cut off", "not an Excel workbook"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(tmp_path, content, cause):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(TksgError, match=cause):
        read_table(tmp_path / "t.csv", ["id", "report"])


def test_a_missing_or_oversized_table_is_refused(tmp_path, monkeypatch):
    with pytest.raises(TksgError, match="cannot be read"):
        read_table(tmp_path / "t.csv", ["id"])
    (tmp_path / "t.csv").write_text("id\n1\n")
    monkeypatch.setattr(tables, "MAX_BYTES", 3)
    with pytest.raises(TksgError, match="larger than"):
        read_table(tmp_path / "t.csv", ["id"])


def test_text_is_never_a_formula_and_numbers_stay_numbers(tmp_path):
    write_table(tmp_path / "t.csv", list("abcdefg"), [["=1+1", " @SUM(A1)", "a;-2+3", "-1", -1.0, None, "ü"]])
    assert (tmp_path / "t.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    with (tmp_path / "t.csv").open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file))[1] == ["'=1+1", "' @SUM(A1)", "a;'-2+3", "-1", "-1.0", "", "ü"]


@given(st.lists(st.text("ab1=+-@';,\"\n\t ü").map(str.strip), max_size=4))
def test_what_is_written_is_read_back(tmp_path_factory, cells):
    path = tmp_path_factory.mktemp("table") / "t.csv"
    write_table(path, ["id", "report"], enumerate(cells))
    assert [row["report"] for row in read_table(path, ["id"])] == cells


def test_a_markdown_fence_is_no_row(tmp_path):
    (tmp_path / "t.csv").write_text("```csv\nid,report\n1,Clear.\n```\n")
    assert read_table(tmp_path / "t.csv", ["id"]) == [{"id": "1", "report": "Clear."}]


@given(
    st.text("abc é ü ß ñ Ø à ° µ ± ’ – ½ €", min_size=1).map(str.strip),  # noqa: RUF001
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_the_encodings_that_excel_saves_give_the_same_text(tmp_path_factory, text, encoding):
    path = tmp_path_factory.mktemp("table") / "t.csv"
    path.write_text(f"id,report\nMüller,{text}\n", encoding)
    assert read_table(path, ["id"]) == [{"id": "Müller", "report": text}]


def test_a_workbook_reads_as_excel_shows_it(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About this export"])
    for month, number in (("March", 123), ("April", 45.0)):
        sheet = book.create_sheet(month)
        for row in (["Chest films"], [], ["MRN", "Accession #", "Exam Date"], [number, 2e15, datetime(2024, 3, 1)]):
            sheet.append(row)
        sheet["A4"].number_format = "00000"
    book.save(tmp_path / "t.xlsx")
    table = read_named(tmp_path / "t.xlsx", ["accession"], ["patient", "study_datetime", "report"])
    assert [row["patient"] for row in table.rows] == ["00123", "00045"]
    assert (table.rows[0]["accession"], table.rows[0]["study_datetime"]) == ("2.00000E+15", "2024-03-01")
    assert table.summary == "Columns used: Accession # (as accession), MRN (as patient), Exam Date (as study_datetime)."
    assert {"patient", "mrn"} < columns(tmp_path / "t.xlsx")


def test_a_written_workbook_keeps_text_as_text(tmp_path):
    write_table(tmp_path / "t.xlsx", list("abcde"), [["=1+1", "007", 0.5, None, "a\0b"]])
    cells = openpyxl.load_workbook(tmp_path / "t.xlsx").active[2]
    assert [cell.data_type for cell in cells] == ["s", "s", "n", "n", "s"]
    assert list(read_table(tmp_path / "t.xlsx", ["a"])[0].values()) == ["=1+1", "007", "0.5", "", "a\\x00b"]


@pytest.mark.parametrize("header", ["patient,accession", "MRN,Accession #", "Patient No.,ACC_NUM", "PatientID,AccNo"])
def test_columns_go_by_their_usual_names(tmp_path, header):
    (tmp_path / "t.csv").write_text(f'{header},Findings\n="007",A1,Clear.\n')
    (row,) = read_named(tmp_path / "t.csv", ["accession", ("report", "findings")], ["patient"]).rows
    assert (row["patient"], row["accession"], row["findings"]) == ("007", "A1", "Clear.")


def test_a_patient_column_beside_a_record_number_holds_names(tmp_path):
    (tmp_path / "t.csv").write_text("Patient,MRN\nJane Doe,007\n")
    assert read_named(tmp_path / "t.csv", ["patient"]).rows[0]["patient"] == "007"
