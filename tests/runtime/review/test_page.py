"""The reading page in a real browser: as a file, behind `tksg review`, and at the service's address."""

import base64
import io
import json
import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import data_store
import numpy as np
import pydicom
import pytest
from PIL import Image as Pillow
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.ui import Select
from selenium_axe_python import Axe

import stand_in
from films import film, save, stored, write_dicom, write_png
from servers import Service, free_port
from tksg.outputs import worklist
from tksg.outputs.page_data import key
from tksg.outputs.previews import read_previews
from tksg.records import NOTICE, Finding, Image, Measurements
from tksg.reporter import Reporter
from tksg.review.corrections import Corrections
from tksg.workers import Workers
from tksg_bench.speed.browser import chromium, reviewing, until, visit

MARKUP = "</script><!--<img src=x onerror=document.title=1>"
OPEN = "document.querySelector('#study[aria-busy=false]:not([hidden])')"
FULL = f"{OPEN}?.querySelector('[data-stage=full]')"
DRAWN = f"{OPEN} && viewer.active.picture && !viewer.active.pending"


class Page:
    def __init__(self, browser):
        self.browser = browser

    def open(self, address, ready=OPEN):
        visit(self.browser, str(address))
        self.until(ready)

    def until(self, expression, *arguments):
        return until(self.browser, expression, *arguments)

    def read(self, expression, *arguments):
        return self.browser.execute_script(f"return {expression}", *arguments)

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def text(self, selector):
        return self.read("document.querySelector(arguments[0]).innerText", selector)

    def says(self, selector, words):
        self.until("document.querySelector(arguments[0])?.innerText.includes(arguments[1])", selector, words)

    def click(self, label):
        self.browser.find_element("xpath", f"//button[.='{label}' or @aria-label='{label}']").click()

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def listed(self):
        return self.read("[...document.querySelectorAll('#rows .id')].map((id) => id.textContent)")

    def search(self, words):
        self.find("[name=q]").send_keys(Keys.CONTROL, "a", Keys.NULL, Keys.BACKSPACE, words)
        return self.listed()

    def draft(self):
        return self.read("byId('draft').value")

    def clipboard(self):
        return self.browser.execute_async_script("navigator.clipboard.readText().then(arguments[0])")

    def sheets(self):
        pdf = base64.b64decode(self.browser.print_page())
        text = subprocess.run(["pdftotext", "-", "-"], input=pdf, capture_output=True, check=True).stdout.decode()
        return [" ".join(sheet.split()) for sheet in text.split("\f")[:-1]]

    def shown(self):
        """The active film's pixels on the screen, within its own edges."""
        self.until(DRAWN)
        png = base64.b64decode(self.read("viewer.active.canvas.toDataURL()").split(",")[1])
        canvas = Pillow.open(io.BytesIO(png))
        return np.asarray(canvas.crop(canvas.getbbox()).convert("L").resize((32, 32), Pillow.Resampling.BOX)) / 255

    def resize(self, width, height):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def violations(self):
        axe = Axe(self.browser)
        axe.inject()
        serious = (found for found in axe.run()["violations"] if found["impact"] in ("serious", "critical"))
        return [(found["id"], found["nodes"][0]["html"]) for found in serious]


@pytest.fixture(scope="module")
def browser():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("chromium and chromedriver are not installed")
    with chromium(1400, 900) as opened:
        opened.execute_cdp_cmd("Browser.grantPermissions", {"permissions": ["clipboardReadWrite"]})
        yield opened


@pytest.fixture
def page(browser):
    opened = Page(browser)
    opened.resize(1400, 800)
    yield opened
    # No script error, and no request that the page's policy stopped. A refusal by the server is logged too.
    assert [entry for entry in browser.get_log("browser") if entry["source"] != "network"] == []


@pytest.fixture(scope="module")
def reporter():
    with stand_in.make_reporter(Workers(1)) as made:
        yield made


@pytest.fixture(scope="module")
def study(reporter, tmp_path_factory):
    """Makes a record whose findings are all absent, but for those given. Its name is its patient's id."""
    folder = tmp_path_factory.mktemp("study")
    (template,) = reporter.report(write_dicom(folder / "in/f", stored(film(0, 600, 560), 12)), out=folder / "out")

    def make(name, triage="likely normal", findings=(), **fields):
        absent = {name: Finding(0.01, "absent") for name in stand_in.ASSESSED}
        fields = {"draft": "No pneumothorax. The aorta is tortuous.", "priority": None, "patient_id": name} | fields
        return replace(template, study=f"s{name}", triage=triage, findings=absent | dict(findings), **fields)

    make.previews = read_previews(folder / "out", template)
    return make


@pytest.fixture
def show(page, study, tmp_path):
    def write(records):
        worklist.write_worklist(tmp_path / "w.html", records, [], lambda record: study.previews)
        page.open((tmp_path / "w.html").as_uri())

    return write


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    """Three patients with one real chest film, drafted by the starter, behind `tksg review`."""
    folder = tmp_path_factory.mktemp("real")
    image = pydicom.dcmread(Path(data_store.__file__).parent / "data/RG1_UNCR.dcm")
    for number, patient in enumerate(["ADAMS1", "BAKER2", "CLARK3"], 1):
        image.PatientID, image.AccessionNumber = patient, f"ACC{number}"
        image.StudyInstanceUID, image.SOPInstanceUID = f"2.25.{number}", f"2.25.{number}.1"
        save(image, folder / "in" / patient)
    with Reporter(backend="cpu", workers=Workers(1)) as reporter:
        records = reporter.report(folder / "in", out=folder / "out")
    with reviewing(folder / "out") as address:
        addresses = [f"{address}#study={key(record.study)}" for record in records]
        yield SimpleNamespace(out=folder / "out", records=records, addresses=addresses, image=image)


def present(probability=0.9, **fields):
    return Finding(probability, "present", **fields)


def test_unread_studies_come_first_then_triage_then_priority(page, show, study):
    child = "The tags say that the patient is a child (age 9)."
    records = [
        study("z", None, status="failed", reason="Cut off."),
        study("y", None, status="refused", reason=f"{child} If the tags are wrong, use --ignore-tag age."),
        study("x", "abnormal", {"Cardiomegaly": present()}, priority=0.7, not_shown=["apices"]),
        study("w", "abnormal", {"Pneumothorax": present(0.61)}),
        study("v", "abnormal", {"Cardiomegaly": present(0.99)}),
        study("u", "abnormal", {"Atelectasis": Finding(0.7, "possible")}),
        study("t", "review", priority=0.9),
        study("s"),
    ]
    show(records[::-1])
    assert page.listed() == list("zyxwvuts")
    rows = page.text("#rows")
    assert all(words in rows for words in ["Priority 0.70", "Not shown: apices", "possible Atelectasis", child])
    assert "31 Jan 2024, 08:15" in rows
    assert "--ignore-tag" not in page.text("body")
    assert "Cut off. This is not a normal result." in page.text("#verdict")
    assert " ".join(page.text("#groups").split()).endswith("Abnormal 4 Review 1 Likely normal 1")
    Select(page.find("[name=finding]")).select_by_visible_text("Cardiomegaly (2)")
    assert page.listed() == ["x", "v"]


def test_a_search_finds_what_was_meant_and_says_why_it_finds_nothing(page, show, study):
    show([study("4711"), study("47110", "abnormal", {"Lung Lesion": present()}, accession="ACC7")])
    assert page.search("4711") == page.search("normal") == ["4711"]
    assert not page.read(OPEN)  # it was 47110
    assert page.search("nodule") == page.search(" acc7  2024-01-31") == ["47110"]
    assert page.search("471") == ["47110", "4711"]
    assert "No id is exactly “471”" in page.text("#hints")
    assert page.search("fracture") == []
    assert "Fracture is not assessed in any study" in page.text("#hints")
    assert page.search("keyword3") == page.search("pneumothorax") == []
    page.find("[name=drafts]").click()
    assert page.listed() == ["47110", "4711"]
    page.find("[value=abnormal]").click()
    assert page.search("4711") == []
    assert "The filters hide 1 matching study" in page.text("#hints")
    page.click("Clear the filters")
    assert page.listed() == ["4711"]


def test_the_address_keeps_the_filter_and_the_study_through_back_and_reload(page, show, study):
    show([study(f"a{n:03}", "abnormal") for n in range(150)] + [study("n")])
    assert (len(page.listed()), page.text("#count")) == (100, "1 to 100 of 151 studies")
    page.find("[value=abnormal]").click()
    page.find("#rows li:last-child a").click()
    page.press("j", Keys.DOWN)
    page.says("#patient", "a101")
    in_view = "document.elementFromPoint(20, document.activeElement.getBoundingClientRect().y + 9).closest('a')"
    assert page.read(f"{in_view}.innerText").startswith("a101")
    page.find("[value='likely normal']").click()
    assert page.listed() == ["n"]
    page.browser.back()
    page.says("#patient", "a101")
    for _ in range(2):
        assert page.read("byId('filters').group.value") == "abnormal"
        assert page.listed()[:2] == ["a100", "a101"]
        assert page.text("#patient") == "Patient a101"
        page.open(page.browser.current_url)


def test_evidence_lies_on_the_frontal_film_and_a_finding_shows_its_thresholds(page, show, study):
    findings = {
        "Atelectasis": present(0.26, side="left", boxes=([0.5, 0.6, 0.9, 0.8],), absent_below=0.004, present_from=0.21),
        "Edema": Finding(0.31, "indeterminate", boxes=([0, 0, 0.1, 0.1],), absent_below=0.1, present_from=0.6),
    }
    record = study(
        "a", "abnormal", findings, measurements=Measurements(0.5, [0.3, 0.6, 0.7, 0.6], [0.1, 0.7, 0.9, 0.7])
    )
    others = [Image("side", "lateral", True), *(Image(f"extra{n}", "frontal") for n in range(3))]
    show([replace(record, images=[*others, replace(record.images[0], view="frontal")])])
    assert page.text("#strip").split("\n")[::4] == ["1 Frontal", "5 Frontal, not used"]
    findings = " ".join(page.text("#findings").split())
    assert "Atelectasis present, left Show 0.260 absent < 0.004, present ≥ 0.210" in findings
    assert "Edema indeterminate Show 0.31 absent < 0.10, present ≥ 0.60" in findings
    assert page.until(f"{DRAWN} && viewer.active.picture.rows") == 512

    def marks():
        page.until(DRAWN)
        return page.read("""[...document.querySelectorAll('.box, .marks line')].map((mark) => {
            const {left, top, width, height} = viewer.active.frame, box = mark.getBoundingClientRect();
            const stage = viewer.active.stage.getBoundingClientRect(), x = stage.x + left, y = stage.y + top;
            return [(box.left - x) / width, (box.top - y) / height, (box.right - x) / width, (box.bottom - y) / height];
        })""")

    assert marks() == []
    page.press("2e+")
    assert np.allclose(marks(), [[0.5, 0.6, 0.9, 0.8], [0.3, 0.6, 0.7, 0.6], [0.1, 0.7, 0.9, 0.7]], atol=0.01)
    page.click("Show Edema on the film")
    assert np.allclose(marks(), [[0, 0, 0.1, 0.1]], atol=0.01)
    page.press("2")
    assert page.read("document.querySelectorAll('.box').length") == 0


def test_a_narrow_or_magnified_window_keeps_the_patient_in_view_and_cuts_nothing_off(page, show, study):
    show([study("4711", "review", {"Enlarged Cardiomediastinum": Finding(0.3, "indeterminate")})])
    cut = """[...document.querySelectorAll('.badge, .state, button, #draft')]
        .filter((e) => e.checkVisibility() && e.getBoundingClientRect().right > innerWidth).length"""
    for size in (360, 640), (640, 360):
        page.resize(*size)
        page.read("byId('about').scrollIntoView()")
        banner = page.read("byId('banner').getBoundingClientRect().toJSON()")
        assert 0 < banner["top"] < banner["bottom"] < size[1] / 4
        assert page.read(cut) == 0
    page.click("List")
    assert page.find("#rows .badge").is_displayed()


def test_text_from_tags_and_file_names_stays_text(page, reporter, tmp_path):
    write_dicom(tmp_path / "in/<" / MARKUP[2:], PatientID=MARKUP, InstitutionName=MARKUP)
    (tmp_path / "in/<img src=y>").touch()
    write_png(tmp_path / "in" / os.fsdecode(b"M\xfcller.png"))
    reporter.report(tmp_path / "in", out=tmp_path / "out")
    page.open((tmp_path / "out/worklist.html").rename(tmp_path / "alone.html").as_uri())
    assert page.search(f"onerror{Keys.ENTER}") == [MARKUP]
    page.says("#patient", MARKUP)
    assert not page.browser.find_elements("css selector", "img:not([src^='data:'])")


def test_a_large_folder_keeps_large_films_for_its_most_urgent_studies(study, tmp_path, monkeypatch):
    monkeypatch.setattr(worklist, "MAX_BYTES", 900_000)
    worklist.write_worklist(tmp_path / "w", [study(f"{n:03}") for n in range(100)], [], lambda record: study.previews)
    lines = [line for line in (tmp_path / "w").read_text().split("\n") if 'id="study-' in line]
    films = [json.loads(line.partition(">")[2].removesuffix("</script>"))["films"][0]["jpeg"] for line in lines]
    sides = [Pillow.open(io.BytesIO(base64.b64decode(jpeg))).height for jpeg in films]
    assert (len(sides), sides[0], min(sides)) == (100, 512, 128)
    assert (tmp_path / "w").stat().st_size < 900_000


def test_a_real_film_is_shown_whole_and_can_be_windowed_inverted_zoomed_and_panned(page, real):
    page.open(real.addresses[0], FULL)
    assert "token" not in page.browser.current_url
    assert "1841 × 1955" in page.text("figcaption")  # noqa: RUF001
    windowed = pydicom.pixels.apply_voi_lut(real.image.pixel_array, real.image) / (2**real.image.BitsStored - 1)
    expected = np.asarray(Pillow.fromarray(np.float32(1 - windowed)).resize((32, 32), Pillow.Resampling.BOX))
    plain = page.shown()
    assert np.abs(plain - expected).mean() < 0.01
    page.press("i")
    assert np.abs(page.shown() - (1 - plain)).max() < 0.01
    page.press("0")
    stage, mouse = page.find(".stage"), ActionChains(page.browser, duration=0)
    mouse.key_down(Keys.SHIFT).drag_and_drop_by_offset(stage, -200, 60).key_up(Keys.SHIFT).perform()
    assert np.abs(page.shown() - np.clip((plain - 0.6) / 0.5 + 0.5, 0, 1)).mean() < 0.02
    page.press("0++++")
    before = page.read("viewer.active.frame")
    mouse.drag_and_drop_by_offset(stage, 50, -30).perform()
    after = page.read("viewer.active.frame")
    assert (after["left"] - before["left"], after["top"] - before["top"]) == pytest.approx((50, -30))
    assert after["width"] > 1841
    assert page.violations() == []


def test_copy_and_print_give_one_study_with_its_patient_and_notice(page, real):
    page.open(real.addresses[0], FULL)
    page.press("j")
    page.until(FULL)
    page.press("c")
    copied = page.clipboard()
    assert copied.startswith(f"{NOTICE}\nPatient: BAKER2\n")
    assert "Accession: ACC2" in copied
    assert real.records[1].draft in copied
    page.press("k")
    page.until(FULL)
    page.find("#draft").send_keys(Keys.CONTROL, "a", "c")
    assert page.clipboard() == copied.replace("BAKER2", "ADAMS1").replace("ACC2", "ACC1")

    page.open(f"{(real.out / 'worklist.html').as_uri()}#study={key(real.records[1].study)}", DRAWN)
    (sheet,) = page.sheets()
    assert " ".join(real.records[1].draft.split()) in sheet
    page.find("#draft").send_keys("\nMore." * 60)
    assert "not saved" in page.text("#saved")
    sheets = page.sheets()
    assert len(sheets) > 1
    assert all(sheet.startswith(f"{NOTICE} Patient: BAKER2") and "Accession: ACC2" in sheet for sheet in sheets)
    assert not any(other in sheet for sheet in [copied, *sheets] for other in ["ADAMS1", "ACC1", "CLARK3", "ACC3"])


def test_a_correction_is_saved_beside_the_draft_and_a_second_window_cannot_overwrite_it_unnoticed(page, real):
    record, corrections = real.records[2], Corrections(real.out)
    journal, first = (real.out / "reports.jsonl").read_bytes(), page.browser.current_window_handle
    page.open(real.addresses[2])
    page.browser.switch_to.new_window()
    page.open(real.addresses[2])
    page.find("#draft").send_keys(Keys.CONTROL, "a", Keys.NULL, "[one] and [two].", Keys.F2, "Left", Keys.F2, "right")
    page.press(Keys.ESCAPE, "fr")
    rejected = page.read("document.activeElement.name")
    page.press("k")  # leaving at once loses nothing
    page.says("#rows", "Corrected")
    page.until("!unsaved.size")
    assert (corrections.read(record.study).text, corrections.read(record.study).findings) == (
        "Left and right.",
        {rejected: "absent"},
    )
    page.browser.close()
    page.browser.switch_to.window(first)

    page.find("#draft").send_keys(" Mine.")
    page.says("#changes", "Left and right.")
    assert "Patient CLARK3: the correction is not saved" in page.text("#alerts")
    assert corrections.read(record.study).text == "Left and right."
    page.click("Keep mine")
    page.says("#saved", "Saved")
    page.click("Agree with the rest")
    page.until("!unsaved.size")
    page.open(real.addresses[2])
    assert page.draft() == f"{record.draft} Mine."
    assert (real.out / "reports.jsonl").read_bytes() == journal
    page.click("Export corrections as labels")
    page.says("#exported", "Studies with labels: 1.")


def test_a_new_draft_a_moved_film_and_a_stopped_server_are_each_said(page, reporter, tmp_path):
    path, port = write_dicom(tmp_path / "in/1"), str(free_port())
    reporter.report(tmp_path / "in", out=tmp_path / "out")
    with reviewing(tmp_path / "out", "--port", port) as address:
        page.open(address.partition("?")[0], "document.querySelector('#entry:not([hidden])')")
        assert "007" not in page.browser.page_source.replace(page.read("document.scripts[0].text"), "")
        page.find("#token").send_keys(address.partition("=")[2], Keys.ENTER)
        page.until(FULL)
    page.find("#draft").send_keys(" Mine.")
    page.says("#alerts", "the correction is not saved. tksg review does not answer.")
    with reviewing(tmp_path / "out", "--port", port) as address:
        page.until("!byId('entry').hidden")
        page.find("#token").send_keys(address, Keys.ENTER)
        page.says("#saved", "Saved")

        write_dicom(path, seed=5)
        page.open(address)
        page.says("figcaption", "The file has changed since the draft was made. This is the preview")
        reporter.report(tmp_path / "in", out=tmp_path / "out")
        path.unlink()
        page.open(address)
        page.says("figcaption", "The file has moved or was deleted.")
        assert "draft has changed since this correction" in page.text("#changes")
        assert "Draft changed" in page.text("#rows")
        assert page.draft().endswith(" Mine.")
        page.click("Keep my correction")
        page.says("#rows", "Corrected")


def test_the_services_page_asks_for_its_token_shows_its_health_and_drafts_a_film(page, tmp_path):
    port, token = free_port(), "a-token-of-sixteen-letters"
    with Service(tmp_path, f'[http]\nport = {port}\ntoken = "{token}"'):
        page.open(f"http://127.0.0.1:{port}/", "document.querySelector('#entry:not([hidden])')")
        page.find("#token").send_keys("wrong", Keys.ENTER)
        page.says("#entry", "That token was refused.")
        page.find("#token").send_keys(token, Keys.ENTER)
        page.says("#health", "Healthy")
        assert page.text("#queues")
        (tmp_path / "notes.txt").write_text("No film.")
        page.find("#upload").send_keys(str(tmp_path / "notes.txt"))
        page.says("#trying", "No image was found.")
        page.find("#upload").send_keys(str(write_dicom(tmp_path / "film.dcm")))
        page.until(DRAWN)
        assert page.text("#patient") == "Patient 007"
        assert "film.dcm" in page.text("figcaption")
        assert "pneumothorax" in page.draft()
        assert page.violations() == []
