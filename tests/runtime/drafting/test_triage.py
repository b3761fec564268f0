"""Which studies may be `likely normal`, with thresholds that would clear any."""

from pathlib import Path

import numpy as np
import pytest

from films import write_dicom
from tksg import Reporter
from tksg.bundle.manifest import Bundle
from tksg.bundle.thresholds import Calibration, Clearance, Thresholds
from tksg.inputs.pictures import read_picture

data_store = pytest.importorskip("data_store")
RG1 = Path(data_store.__file__).parent / "data" / "RG1_UNCR.dcm"


def test_only_a_wholly_read_study_of_a_validated_group_is_likely_normal(tmp_path):
    lenient = Thresholds(clearance=Clearance(0, 0.1, ["PA frontal", "PA frontal and lateral"], []))
    Bundle.open().amend(tmp_path / "bundle", calibration=Calibration({1: lenient, 2: lenient}, local=True))
    film = np.round(read_picture(RG1, 512) * 4095).astype(np.uint16)
    studies = {
        "plain": [(film, {"ViewPosition": "PA"})],
        "bedside": [(film, {"ViewPosition": "AP"})],
        "portable": [(film, {"BodyPartExamined": "PORTABLE CHEST"})],
        "child": [(film, {"PatientBirthDate": "20150101"})],
        "mirrored": [(film[:, ::-1], {})],
        "two frontals": [(film, {}), (film[8:], {})],
        "one upside down": [(film, {}), (film[::-1], {})],
        "cut off": [(film[140:], {})],
        "one too small": [(film, {}), (film[::8, ::8], {})],
    }
    for number, (name, films) in enumerate(studies.items()):
        for seed, (pixels, tags) in enumerate(films):
            path = tmp_path / "in" / f"{number}-{seed}.dcm"
            write_dicom(path, pixels, seed=seed, StudyInstanceUID=f"1.{number}", PatientID=name, **tags)
    with Reporter(tmp_path / "bundle", "cpu") as reporter:
        records = reporter.report(tmp_path / "in", ignore_tags=["age"])
    assert {r.patient_id: r.triage for r in records} == dict.fromkeys(studies, "review") | {"plain": "likely normal"}
    assert not any("not validated at this site" in flag for record in records for flag in record.flags)
