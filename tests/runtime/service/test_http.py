import json
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

import pydicom
import pytest
import urllib3

import stand_in
from films import write_dicom, write_png
from servers import Service, free_port, until
from tksg.errors import TksgError
from tksg.service.settings import read_settings
from tksg.workers import Workers

TOKEN = "sixteen-letters!"


def call(port, path, *files, names=None, headers=None):
    fields = [
        ("files", (name, file.read_bytes())) for name, file in zip(names or [f.name for f in files], files, strict=True)
    ]
    url = f"http://127.0.0.1:{port}/{path}"
    return urllib3.request("POST" if files else "GET", url, fields=fields or None, headers=headers, retries=False)


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    port = free_port()
    with Service(tmp_path_factory.mktemp("api"), f"[http]\nport = {port}\nmax_upload_mib = 1", 0.02) as service:
        yield port, service


def test_32_clients_each_get_the_draft_that_python_gives(api, tmp_path):
    port, service = api
    tags = ({"seed": n, "StudyInstanceUID": f"1.{100 + n}", "PatientID": f"p{n}"} for n in range(96))
    files = [write_dicom(tmp_path / f"{n}.dcm", **own) for n, own in enumerate(tags)]
    with stand_in.make_reporter(Workers(1)) as reporter:
        expected = [json.loads(record.to_json()) for record in reporter.report(tmp_path)]
    with ThreadPoolExecutor(32) as clients:
        answers = list(clients.map(lambda file: call(port, "v1/reports", file, names=["same.dcm"]).json(), files))
    for answer, theirs in zip(answers, expected, strict=True):
        (ours,) = answer["reports"]
        assert ours["images"][0]["path"] == "same.dcm"
        assert ours | {"images": 0, "fingerprint": 0} == theirs | {"images": 0, "fingerprint": 0}
    assert {event["study"] for event in service.events("drafted")} >= {record["study"] for record in expected}
    assert not service.images()
    assert b'tksg_studies_total{source="http",status="reported"}' in call(port, "metrics").data


def test_pictures_form_one_study_only_on_request_and_their_names_stay_text(api, tmp_path):
    files = write_png(tmp_path / "a.png"), write_png(tmp_path / "b.png", 1), tmp_path / "c"
    files[2].write_text("a note")
    names = ["../../audit.jsonl", "Jörg <b>.png", "note.txt"]
    apart, joined = (
        call(api[0], f"v1/reports?group={group}", *files, names=names).json() for group in ("file", "request")
    )
    assert [record["study"] for record in apart["reports"]] == names[:2]
    assert [[image["path"] for image in record["images"]] for record in joined["reports"]] == [names[:2]]
    assert [entry["path"] for entry in joined["skipped"]] == ["note.txt"]
    assert "No image was found" in call(api[0], "v1/reports", files[2]).json()["detail"]


def test_a_document_is_of_the_uploads_patient_or_there_is_none(api, tmp_path):
    film = write_dicom(tmp_path / "a.dcm", SeriesInstanceUID="1.5")
    first, second = (pydicom.dcmread(BytesIO(call(api[0], "v1/reports?format=sr", film).data)) for _ in range(2))
    assert (first.PatientID, first.SOPInstanceUID) == ("007", second.SOPInstanceUID)
    refused = call(api[0], "v1/reports?format=fhir", write_png(tmp_path / "a.png"))
    assert (refused.status, "no patient id" in refused.json()["detail"]) == (422, True)


def test_every_error_is_a_sentence(api, tmp_path):
    port, film = api[0], write_png(tmp_path / "a.png")
    url = f"http://127.0.0.1:{port}/v1/reports"
    answers = {
        "nothing at this address": call(port, "nowhere"),
        "does not take that method": call(port, "v1/reports"),
        "format must be 'sr'": call(port, "v1/reports?format=docx", film),
        "in the field `files`": urllib3.request("POST", url, fields={"file": ("a.png", b"x")}),
        "cannot be parsed": urllib3.request("POST", url, body=b"x", headers={"Content-Type": "multipart/form-data"}),
    }
    for cause, answer in answers.items():
        assert (answer.status // 100, cause in answer.json()["detail"], answer.json()["detail"][-1]) == (4, True, ".")


def test_it_describes_itself_and_refuses_web_pages_and_large_uploads(api, tmp_path):
    port, _ = api
    assert "triage" in call(port, "openapi.json").json()["components"]["schemas"]["Record"]["properties"]
    assert call(port, "health").json()["status"] == "ok"
    film = write_png(tmp_path / "a.png")
    for headers in {"Origin": "http://page.example"}, {"Host": "page.example"}:
        assert call(port, "v1/reports", film, headers=headers).status == 403
    film.write_bytes(bytes(3 << 20))
    assert call(port, "v1/reports", film).status == 413


def test_a_token_is_demanded_and_overload_is_told_that_it_is_busy(tmp_path):
    port, film, headers = free_port(), write_png(tmp_path / "a.png"), {"Authorization": f"Bearer {TOKEN}"}
    with Service(tmp_path, f'[http]\nport = {port}\nmax_requests = 2\ntoken = "{TOKEN}"', 1):
        assert [call(port, path).status for path in ("health", "", "metrics", "v1/status")] == [200, 200, 401, 401]
        assert call(port, "v1/reports", film, headers={"Authorization": "Bearer wrong"}).status == 401
        with ThreadPoolExecutor(8) as clients:
            answers = list(clients.map(lambda _: call(port, "v1/reports", film, headers=headers), range(8)))
        assert {answer.status for answer in answers} == {200, 503}
        assert all("busy" in a.json()["detail"] and a.headers["Retry-After"] for a in answers if a.status == 503)
        assert call(port, "v1/reports", film, headers=headers).status == 200


def test_a_watched_folder_waits_for_a_copy_to_finish(tmp_path):
    first = write_dicom(tmp_path / "in" / "a.dcm")
    content, journal = (
        write_dicom(tmp_path / "b.dcm", StudyInstanceUID="1.9").read_bytes(),
        tmp_path / "out/reports.jsonl",
    )
    with Service(tmp_path, '[watch]\nfolder = "in"\nout = "out"\nstill_seconds = 1') as service:
        with (tmp_path / "in" / "b.dcm").open("wb", buffering=0) as copy:
            pieces = (copy.write(content[start : start + 20]) for start in range(2000, len(content), 20))
            copy.write(content[:2000])
            until(lambda: next(pieces) and (tmp_path / "out" / "worklist.html").exists())
            assert [event["study"] for event in service.events("drafted")] == ["1.2.3"]
            list(pieces)
        until(lambda: len(journal.read_text().splitlines()) == 2)
        assert [(e["study"], e["status"]) for e in service.events("drafted")] == [
            ("1.2.3", "reported"),
            ("1.9", "reported"),
        ]
        assert first.exists()
        assert service.stop() == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "add one of the tables"),
        ('[http]\nhost = "0.0.0.0"', "give a token"),
        ('[http]\nhost = "0.0.0.0"\nallow = ["0.0.0.0/0"]', "give a token"),
        ('[http]\ntoken = "hunter2"', "at least 16"),
        ('[dicom]\nhost = "::"\ncallers = ["PACS"]', "addresses in allow"),
        ("[dicom]", "or silent = true"),
        ('[http]\n[hl7]\nhost = "ris"\nport = 2575', "they need"),
        ('[http]\n[filter]\nonly = { Station = ["a"] }', "no DICOM keyword"),
        ("[http]\nprot = 80", "http.prot"),
        ('[watch]\nfolder = "."\nout = "out"', "may not lie inside"),
        ('model = "C:\\Users"', "single quotes"),
    ],
)
def test_unsafe_or_mistyped_settings_are_refused_with_the_cause(text, cause, tmp_path):
    (tmp_path / "tksg.toml").write_text(f'folder = "state"\n{text}', "utf-8-sig")
    with pytest.raises(TksgError, match=cause) as raised:
        read_settings(tmp_path / "tksg.toml")
    assert "hunter2" not in str(raised.value)
