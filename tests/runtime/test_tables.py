import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tksg import tables
from tksg.errors import TksgError
from tksg.tables import read_table, write_table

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
        (b"id,text\n1,a\n", "no column report"),
        (b"id,report,ID\n1,a,2\n", "more than one column named id"),
        (b"id,report\n1,a\n2,Small, left\n", "line 3: more cells"),
        (b'title\nid,report\n1,"never closed\n2,b\n', "line 3: unexpected end"),
        ("id,report\nMüller,a\n".encode("cp1252"), "CSV UTF-8"),
        ("id,report\n1,a\n".encode("utf-16"), "CSV UTF-8"),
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
