"""Writes 0.1.0.tar.xz: what a user of that release has on disk, made from synthetic films alone.

Run it with the release's six packages and its tests folder on PYTHONPATH:  python write.py /tmp/site 0.1.0.tar.xz
"""

import json
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import cv2
from pynetdicom import AE, AllStoragePresentationContexts, evt

import tksg as released
from commands import tksg
from films import dataset, save
from servers import free_port, until
from tiny import chest, write_dataset
from tksg.records import Record

site, archive = map(Path, sys.argv[1:])
films, state = site / "films", site / "service/state"


def picture(number):
    return chest(number).repeat(2, 0).repeat(2, 1)


def film(number, study):
    tags = {"StudyInstanceUID": f"1.2.{study}", "SeriesInstanceUID": f"1.3.{study}", "PatientID": f"00{study}"}
    return dataset(picture(number), seed=number, bits=8, AccessionNumber=f"A{study}", **tags)


def write_models():
    manifest = write_dataset(site / "data")
    tksg("train", manifest, "--out", site / "run", "--config", manifest.with_name("settings.toml"))
    tksg("export", site / "run", "--out", site / "float")
    tksg("quantize", manifest, "--model", site / "float", "--out", site / "int8")


def write_output_folder():
    """A study of two films, one of one film, two pictures, a refused study, a failed one and a skipped file."""
    for number, study in (47, 1), (51, 1), (48, 2):
        save(film(number, study), films / f"{number}.dcm")
    for number in 46, 49:
        cv2.imwrite(str(films / f"{number}.png"), picture(number))
    (leg := film(50, 3)).BodyPartExamined = "LEG"
    save(leg, films / "leg.dcm")
    (films / "damaged.png").write_text("404")
    (films / "notes.txt").write_text("Ward 4")
    formats = "html,csv,txt,sr,pdf,hl7,fhir"
    tksg("report", films, "--model", site / "float", "--backend", "cpu", "--out", site / "drafts", "--format", formats)


def write_service_folder():
    """Study 1.2.1 was delivered. The SR of 1.2.2 waits for the PACS. Study 1.2.4 is received and not yet drafted."""
    port, pacs_port, log = free_port(), free_port(), state / "audit.jsonl"
    state.parent.mkdir()
    (settings := state.with_name("tksg.toml")).write_text(
        f'folder = "state"\nmodel = "../float"\nbackend = "cpu"\n[dicom]\nport = {port}\nstill_seconds = 2\n'
        f'[pacs]\nhost = "127.0.0.1"\nport = {pacs_port}\nae_title = "PACS"\n'
    )
    (pacs := AE("PACS")).supported_contexts = AllStoragePresentationContexts
    pacs.start_server(("127.0.0.1", pacs_port), block=False, evt_handlers=[(evt.EVT_C_STORE, lambda event: 0)])

    def send(image):
        (sender := AE()).add_requested_context(image.SOPClassUID, image.file_meta.TransferSyntaxUID)
        association = until(lambda: (a := sender.associate("127.0.0.1", port, ae_title="TKSG")).is_established and a)
        assert association.send_c_store(image).Status == 0
        association.release()

    with subprocess.Popen([sys.executable, "-m", "tksg_cli", "serve", "--config", settings]) as service:
        try:
            send(film(47, 1))
            until(lambda: '"delivered"' in log.read_text() and not list(state.rglob("*.dcm")))
            pacs.shutdown()
            send(film(48, 2))
            until(lambda: len(list(state.glob("ledger/*.json"))) == 2)
            send(film(49, 4))
        finally:
            service.kill()
            pacs.shutdown()


def write_expectations():
    lines = (site / "drafts/reports.jsonl").read_text().splitlines()
    expected = {"revisions": {record.study: record.revision for record in map(Record.from_json, lines)}}
    for name in "float", "int8":
        with released.Reporter(site / name, "cpu") as reporter:
            checked, raw = (reporter.report(films, text=text) for text in ("checked", "raw"))
        expected[name] = [json.loads(a.to_json()) | {"raw": b.report} for a, b in zip(checked, raw, strict=True)]
    (site / "expected.json").write_text(json.dumps(expected, indent=1))
    manual = Path(released.__file__).parents[2] / "docs/python.md"
    (site / "example.py").write_text("".join(re.findall(r"(?s)```python\n(.*?)```", manual.read_text())))


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


for folder, write in ("int8", write_models), ("drafts", write_output_folder), ("service", write_service_folder):
    if not (site / folder).exists():
        write()
write_expectations()
with tarfile.open(archive, "w:xz") as packed:
    packed.add(site, ".", filter=anonymous)
