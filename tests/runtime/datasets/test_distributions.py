import gzip
import zipfile

import numpy as np
import pytest

from films import write_dicom
from tksg.datasets.labels import read_labels
from tksg.datasets.loading import own_labels, read_dataset
from tksg.datasets.truth import dataset_labels
from tksg.errors import TksgError
from tksg.findings import FINDINGS
from tksg.language.labeler.sections import sections

MIMIC_REPORT = """                                 FINAL REPORT
 EXAMINATION:  CHEST (PA AND LAT)

 INDICATION:  ___F with fever  // eval for pneumonia

 COMPARISON:  None.

 FINDINGS:

 There is no focal
 consolidation.

 IMPRESSION:

 Mild cardiomegaly.
"""


def positives(row):
    return {name for name, value in zip(FINDINGS, row, strict=True) if value == 1}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (MIMIC_REPORT, ("There is no focal consolidation.", "Mild cardiomegaly.")),
        (MIMIC_REPORT.replace("\n", "\r\n"), ("There is no focal consolidation.", "Mild cardiomegaly.")),
        ("Clear lungs.", ("Clear lungs.", "")),
        ("Clear lungs. Impression: Normal.", ("Clear lungs.", "Normal.")),
        ("Name: Jane Doe\nIMPRESSION: Normal.", ("Normal.", "")),
        ("History: cough. Findings: Lungs: clear. Conclusion: Normal. Signed by Dr Doe.", ("Lungs: clear.", "Normal.")),
        ("FINDINGS AND IMPRESSION: Clear lungs.\nRECOMMENDATION: None.", ("Clear lungs.", "")),
        ("Indication: rule out pneumonia.\n\nClear lungs.", ("Clear lungs.", "")),
        ("", ("", "")),
    ],
)
def test_findings_and_impression_come_out_of_a_full_report(text, expected):
    assert sections(text)[:2] == expected


@pytest.mark.parametrize("zipped", [False, True])
def test_mimic_cxr_jpg_is_read_as_it_is_downloaded(zipped, tmp_path):
    tables = {
        "split": "dicom_id,study_id,subject_id,split\nb,51,10032,validate\na,51,10032,validate\nc,52,11000,train\n"
        "d,53,11000,train\n",
        "metadata": "dicom_id,subject_id,study_id,ViewPosition\na,10032,51,AP\nb,10032,51,LATERAL\nc,11000,52,\n",
        "chexpert": "subject_id,study_id,Atelectasis,Edema,Fracture\n10032,51,,,\n11000,52,1.0,-1.0,\n",
    }
    for name, table in tables.items():
        (tmp_path / f"mimic-cxr-2.0.0-{name}.csv.gz").write_bytes(gzip.compress(table.encode()))
    with zipfile.ZipFile(tmp_path / ("mimic-cxr-reports.zip" if zipped else "other.zip"), "w") as archive:
        archive.writestr("files/p10/p10032/s51.txt", MIMIC_REPORT)
        if not zipped:
            archive.extractall(tmp_path)
    first, *_ = studies = read_dataset(tmp_path, need_reports=False)
    assert (first.id, first.patient, first.split, first.group) == ("51", "10032", "val", "AP")
    assert first.images == tuple(tmp_path / "files/p10/p10032/s51" / name for name in ("a.jpg", "b.jpg"))
    assert read_dataset(tmp_path) == [first]
    truth = dataset_labels(tmp_path, studies)
    assert list(map(positives, truth)) == [{"Cardiomegaly"}, {"Atelectasis"}, set()]
    assert np.isfinite(truth).sum(1).tolist() == [14, 2, 0]


def test_kaggles_two_tables_are_joined(tmp_path):
    (tmp_path / "indiana_reports.csv").write_text(
        "uid,MeSH,Problems,image,indication,comparison,findings,impression\n"
        "1,normal,normal,Xray,,,Clear.,Normal.\n"
        "2,Cardiomegaly/mild,Cardiomegaly,Xray,,,,Large heart.\n3,,,,,,No film.,\n"
    )
    (tmp_path / "indiana_projections.csv").write_text(
        "uid,filename,projection\n1,l.png,Lateral\n1,f.png,Frontal\n2,g.png,Frontal"
    )
    (images := tmp_path / "images" / "images_normalized").mkdir(parents=True)
    for name in "lfg":
        (images / f"{name}.png").touch()
    first, second = read_dataset(tmp_path)
    assert (first.images, first.report, first.impression) == ((images / "f.png", images / "l.png"), "Clear.", "Normal.")
    assert (second.report, positives(read_labels(own_labels(tmp_path))["2"])) == ("Large heart.", {"Cardiomegaly"})


def test_openi_xml_gives_the_reports_and_codes_of_its_other_releases(data):
    folder, table = data / "iu-xray" / "openi-xml", read_labels(data / "iu-xray" / "sections.csv")
    ours, codes = {study.id: study for study in read_dataset(folder)}, read_labels(folder)
    pairs = [(ours[key], study) for study in read_dataset(data / "iu-xray") if (key := study.id.split("_")[0]) in ours]
    assert len(pairs) > 10
    for xml, r2gen in pairs:
        assert xml.report == r2gen.report
        assert xml.images[0].name.startswith(r2gen.id)
        assert np.array_equal(codes[xml.id], table[r2gen.id], equal_nan=True)


def test_dicom_tags_keep_a_patient_in_one_split_where_the_manifest_names_none(tmp_path):
    for number in range(2):
        write_dicom(tmp_path / f"{number}.dcm", seed=number, BodyPartExamined="PORTABLE CHEST")
    (table := tmp_path / "m.csv").write_text("study,image,report\na,0.dcm,Clear.\nb,1.dcm,Clear.\n")
    assert {(study.patient, study.group) for study in read_dataset(table)} == {("007", "AP")}
    table.write_text("study,image,report,split\na,0.dcm,Clear.,train\nb,1.dcm,Clear.,test\n")
    with pytest.raises(TksgError, match="patient 007 is in both train and test"):
        read_dataset(table)


def test_a_manifests_labels_may_stand_in_any_row_but_must_agree(tmp_path):
    (table := tmp_path / "m.csv").write_text("study,image,Edema\na,0.png,\na,1.png,1\nb,2.png,1\nb,3.png,1.0\n")
    assert list(map(positives, read_labels(table).values())) == [{"Edema"}] * 2
    table.write_text("study,image,Edema\na,0.png,0\na,1.png,1\n")
    with pytest.raises(TksgError, match="rows of study a differ under Edema"):
        read_labels(table)


def test_a_manifest_may_have_a_column_for_each_part_of_the_report(tmp_path):
    (table := tmp_path / "m.csv").write_text("study,image,report,Impression,Addendum\na,0.png,Clear.,Edema.,A mass.\n")
    (study,) = read_dataset(table, need_films=False)
    assert (study.report, study.impression, study.addenda) == ("Clear.", "Edema.", ("A mass.",))
