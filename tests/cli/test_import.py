import pytest
from hypothesis import given
from hypothesis import strategies as st

from commands import tksg
from films import write_dicom
from tksg.datasets.joining import Imaged, join
from tksg.datasets.loading import read_dataset
from tksg.datasets.ris import RisExport, SignedReport, read_ris
from tksg.errors import TksgError
from tksg.tables import read_table, write_table

HEADER = ["Accession #", "MRN", "Patient Name", "Exam", "Status", "Report Text"]
CHEST = "XR CHEST 2 VIEWS"
ROWS = [
    ["1", "71", "Müller, Jo", CHEST, "Preliminary", "FINDINGS: Clear lungs.\nIMPRESSION: Normal."],
    ["1", "71", "Müller, Jo", CHEST, "Final", "HISTORY: Pneumonia.\nFINDINGS: There is no"],
    ["", "", "", "", "", "pneumothorax. Small effusion."],
    ["", "", "", "", "", "IMPRESSION: Effusion.\nElectronically signed by Ann Okafor, MD"],
    ["2", "72", "Roe, Al", CHEST, "Addendum", "A nodule at the apex. Phoned to Dr Okafor."],
    ["2", "72", "Roe, Al", CHEST, "Final", "Clear lungs."],
    ["2", "72", "Roe, Al", "XR ABDOMEN", "Final", "A large mass."],
    ["3", "99", "Poe, Di", CHEST, "Final", "Edema."],
    ["4", "74", "Loe, Ed", CHEST, "Preliminary", "Edema."],
    ["8", "78", "Coe, Li", "CT CHEST", "Final", "Edema."],
    ["9", "79", "Moe, Bo", CHEST, "Final", "Edema."],
    ["Total: 7 orders", "", "", "", "", ""],
]
TEXTS = {
    "001": "FINDINGS: There is no pneumothorax. Small effusion.\n\nIMPRESSION: Effusion.",
    "002": "Clear lungs.\n\nADDENDUM: A nodule at the apex.",
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    for n in range(1, 6):
        tags = {"AccessionNumber": f"00{n}", "PatientID": f"007{n}", "StudyInstanceUID": f"1.2.{n}"}
        write_dicom(folder / f"dicom/{n}/b", seed=n, ViewPosition="PA", **tags)
        write_dicom(
            folder / f"dicom/{n}/a", seed=10 + n, ViewPosition="LL", StudyDescription="CHEST PA AND LAT", **tags
        )
    write_table(folder / "ris.xlsx", ["Radiology results, March"], [[], HEADER, *ROWS])
    return folder, tksg("import", folder / "dicom", "--reports", folder / "ris.xlsx", "--out", folder / "m.csv").stdout


def test_an_untidy_export_is_joined_and_what_is_left_out_is_named(site):
    folder, said = site
    rows = read_table(folder / "m.csv", ["study"])
    assert {row["study"]: row["report"] for row in rows} == TEXTS
    assert [(row["image"], row["patient"]) for row in rows[:2]] == [("dicom/1/b", "0071"), ("dicom/1/a", "0071")]
    assert {
        row["accession"]: row["left out because"] for row in read_table(folder / "m.left-out.csv", ["accession"])
    } == {
        "003": "The report has another patient id than the images.",
        "4": "The report has no final version.",
        "005": "The study has no report in the table.",
        "8": "The report is of another kind of exam.",
        "9": "The report has no study.",
    }
    for words in (
        "Accession # (as accession)",
        "zeros were lost from 2 accession",
        "than the images. (1: 003)",
        "2 of the",
    ):
        assert words in said


def test_the_commands_that_take_reports_take_the_manifest(site, tmp_path):
    manifest = site[0] / "m.csv"
    tksg("label", manifest, "--out", tmp_path / "labels.csv")
    labels = read_table(tmp_path / "labels.csv", ["id"])
    assert [(row["pleural effusion"], row["lung lesion"]) for row in labels] == [("1", ""), ("", "1")]
    assert "Wrote 2 chains" in tksg("chain", manifest, "--split", "all", "--out", tmp_path / "chains").stdout
    assert [(study.impression, study.group) for study in read_dataset(manifest)] == [("Effusion.", "PA"), ("", "PA")]
    assert {report.accession: report.text for report in read_ris(manifest).reports} == TEXTS


def test_a_manifest_that_contradicts_the_tags_is_flagged(site, tmp_path, caplog):
    write_table(tmp_path / "m.csv", ["study", "image", "report", "MRN"], [["a", site[0] / "dicom/1/b", "Edema.", "5"]])
    tksg("label", tmp_path / "m.csv", "--out", tmp_path / "labels.csv")
    assert "MRN (as patient)" in caplog.text
    assert "For a: The manifest gives another patient id than the tags" in caplog.text


def test_nothing_is_overwritten_and_no_match_is_an_error(site, tmp_path):
    (table := tmp_path / "ris.csv").write_text("Accession,Report\n77,Edema.\n")
    (mine := tmp_path / "mine.csv").write_text("study,image\na,a.png\n")
    for out, message in (
        (table, "overwritten"),
        (mine, "overwritten"),
        (tmp_path / "new.csv", "no manifest was written"),
    ):
        with pytest.raises(TksgError, match=message):
            tksg("import", site[0] / "dicom", "--reports", table, "--out", out)
    assert (mine.read_text(), (tmp_path / "new.csv").exists()) == ("study,image\na,a.png\n", False)


@pytest.mark.parametrize(("encoding", "mark"), [("cp1252", ";"), ("utf-16", "\t"), ("utf-8-sig", ",")])
def test_an_export_reads_the_same_however_it_was_saved(site, encoding, mark, tmp_path):
    lines = ["Radiology results", "", *(mark.join(f'"{cell}"' for cell in row) for row in (HEADER, *ROWS))]
    (tmp_path / "ris.csv").write_text("\n".join(lines), encoding, newline="\r\n")
    assert read_ris(tmp_path / "ris.csv") == read_ris(site[0] / "ris.xlsx")


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("Line,Report\nA,2,effusion.\nA,1,There is no", "There is no effusion."),
        (
            "Findings,Impression,Addendum\nA,Clear.,Normal.,Mass.",
            "FINDINGS: Clear.\n\nIMPRESSION: Normal.\n\nADDENDUM: Mass.",
        ),
        ("Section,Text\nA,History,Mass.\nA,Findings,Clear lungs.", "Clear lungs."),
        ("Report\nA,PRELIMINARY REPORT: Edema.\nA,FINAL REPORT: Mass.", "Mass."),
        ("Report\nA,Edema.\nA,Addendum: Mass.", "Edema.\n\nADDENDUM: Mass."),
        ("Report\nA,No edema\\.br\\Mass", "No edema. Mass"),
        (
            "Status,Report\nA,Addended,The lungs are both clear. Addendum: Mass.",
            "The lungs are both clear.\n\nADDENDUM: Mass.",
        ),
        ("Status,Report\nA,F,Edema.\nA,F,Edema.", "Edema."),
        ("Status,Report\nA,C,IMPRESSION: Mass.\nA,F,IMPRESSION: Edema.", "Mass."),
        ("Status,Report\nA,Final,Edema.\nA,Amended,No edema.", "Edema.\n\nADDENDUM: No edema."),
        ("Status,Report\nA,Final,Edema.\nA,Addendum,Edema. Addendum: Mass.", "Edema.\n\nADDENDUM: Mass."),
        ("Status,Report\nA,Final,No edema.\nA,Addendum,IMPRESSION: Mass.", "No edema.\n\nADDENDUM: Mass."),
        ("Signed Date,Report\nA,3/4/2024 1:05 PM,Mass.\nA,3/4/2024 11:00 AM,Edema.", "Mass."),
        ("Signed Date,Report\nA,01.02.2024,Mass.\nA,31.01.2024,Edema.", "Mass."),
        ("Signed Date,Report\nA,01/02/2024,Mass.\nA,02/01/2024,Edema.", "There are several final reports"),
        ("Report\nA,IMPRESSION: Mass.\nA,IMPRESSION: Edema.", "There are several final reports"),
        ("Status,Report\nA,Unverified,Edema.", "The report has no final version."),
        ("Status,Report\nA,Cancelled,Edema.", "The report was cancelled"),
        ("Status,Report\nA,Z9,Edema.", "The status 'Z9' is not known"),
        ("MRN,Report\nA,1.23457E+11,Edema.", "A spreadsheet has rounded"),
        ("MRN,Report\nA,1,Edema.\n,2,Mass.\n,,Effusion.", "Edema."),
    ],
)
def test_the_signed_text_is_found_among_an_orders_rows(table, expected, tmp_path):
    (tmp_path / "ris.csv").write_text(f"Accession,{table}")
    export = read_ris(tmp_path / "ris.csv")
    assert export.reports[0].text == expected if export.reports else export.left_out[0].reason.startswith(expected)


def test_columns_can_be_named(tmp_path):
    (tmp_path / "ris.csv").write_text("Auftrag,Accession,Fall,Befund,Status\n1,x,2,Edema.,frei\n")
    with pytest.raises(TksgError, match=r"no column report.*--column"):
        read_ris(tmp_path / "ris.csv")
    named = {"accession": "Auftrag", "patient": "fall", "report": "Befund", "status": ""}
    assert read_ris(tmp_path / "ris.csv", named).reports == [SignedReport("1", "2", "Edema.")]


IDS = st.lists(st.tuples(st.sampled_from(["1", "01", "2"]), st.sampled_from(["", "7", "07", "8"])), unique=True)


@given(IDS, IDS)
def test_no_report_goes_to_two_patients_or_to_another_and_none_is_dropped_unnamed(filmed, written):
    studies = [Imaged(str(at), *ids) for at, ids in enumerate(filmed)]
    joined = join(RisExport([SignedReport(*ids, "Edema.") for ids in written]), studies)
    owners = {}
    for study in studies:
        if report := joined.reports.get(study.key):
            assert not (study.patient and report.patient) or int(study.patient) == int(report.patient)
            assert owners.setdefault(report, study.patient) == study.patient
    accounted = {int(one.accession) for one in (*joined.left_out, *joined.reports.values())}
    assert accounted == {int(accession) for accession, _ in filmed + written}
