import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver.support.ui import Select, WebDriverWait

import stand_in
from films import film, write_dicom, write_png
from tksg.drafting.drafts import ImageResult
from tksg.inputs.sources import Source
from tksg.outputs import previews
from tksg.outputs.worklist import write_worklist
from tksg.pipeline import Film
from tksg.records import NOTICE, Finding
from tksg.workers import Workers

FLAGS = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
MARKUP = "</script><img src=x onerror=document.title=1>"


@pytest.fixture(scope="module")
def browser():
    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (binary and driver):
        pytest.skip("chromium and chromedriver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    for flag in [*FLAGS.split(), "--disable-component-update", *["--no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chromium:
        chromium.set_window_size(1280, 1000)
        yield chromium
        assert chromium.get_log("browser") == []  # no script error, and no request that the page's policy stopped


@pytest.fixture(scope="module")
def reporter():
    with stand_in.make_reporter(Workers(1)) as made:
        yield made


@pytest.fixture(scope="module")
def study(reporter, tmp_path_factory):
    """Makes a record whose findings are all unlikely, but for those given."""
    (template,) = reporter.report(write_dicom(tmp_path_factory.mktemp("in") / "f"))

    def make(name, triage="likely normal", likely=(), **fields):
        findings = dict.fromkeys(template.findings, Finding(0.01, "absent"))
        findings |= {finding: Finding(p, "present" if p > 0.6 else "absent") for finding, p in dict(likely).items()}
        report = "No pneumothorax. The aorta is tortuous."
        return replace(template, study=name, triage=triage, findings=findings, report=report, impression="", **fields)

    return make


def visit(browser, page):
    """The driver can return before a long page has run its script, whose last act is to fill in the count."""
    browser.get(page.as_uri())
    ready = "return location.href == arguments[0] && document.querySelector('#count')?.value"
    WebDriverWait(browser, 60, 0.05).until(lambda _: browser.execute_script(ready, page.as_uri()))


def show(browser, folder, records, films=()):
    write_worklist(folder / "w.html", records, [], lambda record: films)
    visit(browser, folder / "w.html")


def find(browser, selector):
    return browser.find_element("css selector", selector)


def listed(browser):
    script = (
        "return [...document.querySelectorAll('.who small')].filter(e => e.checkVisibility()).map(e => e.innerText)"
    )
    return browser.execute_script(script)


def search(browser, words):
    find(browser, "#search").clear()
    find(browser, "#search").send_keys(words)
    return listed(browser)


def unfold(browser):
    find(browser, ".study:not([hidden]) > summary").click()
    return WebDriverWait(browser, 10, 0.05).until(lambda _: find(browser, ".body"))


def test_studies_that_were_not_read_come_first_and_the_rest_by_urgency(browser, study, tmp_path):
    records = [
        study("z", None, status="failed", reason="Cut off."),
        study("y", None, status="refused", reason="A leg."),
        study("x", "abnormal", {"Pneumothorax": 0.61}),
        study("w", "abnormal", {"Pleural Effusion": 0.9}),
        study("v", "abnormal", {"Cardiomegaly": 0.99}),
        study("u", "abnormal", {"Atelectasis": 0.7}),
        study("t", "review", {"Edema": 0.4}),
        study("s", "likely normal", {"Edema": 0.1}),
        study("r", "likely normal", {"Fracture": 0.5, "No Finding": 0.99}),
    ]
    show(browser, tmp_path, records[::-1])
    assert listed(browser) == list("zyxwvutsr")
    assert find(browser, ".tags").text == "Not read: failed Cut off."
    assert NOTICE in find(browser, "header").text
    assert "Pleural Other, Fracture" in find(browser, "#unassessed").text
    Select(find(browser, "#group")).select_by_value("review")
    assert listed(browser) == ["t"]


def test_search_finds_patients_and_findings_but_never_keywords(browser, study, tmp_path):
    records = [study("a", patient_id="P100", accession="ACC7"), study("b", "abnormal", {"Pneumothorax": 0.9})]
    show(browser, tmp_path, records)
    assert search(browser, "pneumothorax") == ["b"]
    assert search(browser, "p100") == search(browser, " acc7  2024-01-31") == ["a"]
    assert search(browser, "tortuous") == []
    find(browser, "#drafts").click()
    assert listed(browser) == ["b", "a"]
    assert search(browser, "keyword3") == []


def test_a_study_unfolds_into_films_probabilities_similar_cases_and_folded_keywords(browser, reporter, tmp_path):
    write_dicom(tmp_path / "in/1", seed=1)
    write_dicom(tmp_path / "in/2", seed=2)
    (record,) = reporter.report(tmp_path / "in", out=tmp_path / "out")
    visit(browser, (tmp_path / "out/worklist.html").rename(tmp_path / "alone.html"))
    assert all(part in find(browser, "summary").text for part in ("007", "Acc. A1", record.report))
    text = unfold(browser).text
    assert f"Cardiomegaly {record.findings['Cardiomegaly'].probability:.2f}" in " ".join(text.split())
    assert record.similar[0].id in text
    assert "organ: Chest" in text
    assert "Keywords" in text
    assert "keyword3" not in text
    sizes = browser.execute_async_script(
        "Promise.all([...document.images].map(i => i.decode().then(() => [i.naturalHeight, i.naturalWidth])))"
        ".then(arguments[0])"
    )
    assert sizes == [[192, 178]] * 3  # the thumbnail and both films, in the proportions of 140 x 130


def test_a_heat_map_lies_where_its_patches_are(browser, study, tmp_path):
    logits = np.full((7, 7), -20, np.float32)
    logits[1, 5] = 20
    seen = Film(
        Source("f", size=(9, 9)), film().astype(np.float32), ImageResult("frontal", True, heat={"Edema": logits})
    )
    show(browser, tmp_path, [study("a")], json.loads(previews.preview([seen])))
    body = unfold(browser)
    read = "const c = document.querySelector('canvas'); return [...c.getContext('2d').getImageData(0, 0, 7, 7).data]"
    body.find_element("xpath", ".//label[.='Edema']").click()
    assert np.argwhere(np.reshape(browser.execute_script(read), (7, 7, 4))[..., 3]).tolist() == [[1, 5]]
    body.find_element("xpath", ".//label[.='No heat map']").click()
    assert not any(browser.execute_script(read))


def test_text_from_tags_and_file_names_stays_text(browser, reporter, tmp_path):
    write_dicom(tmp_path / "in/<" / MARKUP[2:], PatientID=MARKUP, InstitutionName=MARKUP)
    (tmp_path / "in/<img src=y>").touch()
    write_png(tmp_path / "in" / os.fsdecode(b"M\xfcller.png"))
    reporter.report(tmp_path / "in", out=tmp_path / "out")
    visit(browser, tmp_path / "out/worklist.html")
    assert search(browser, "onerror") == ["1.2.3"]
    assert MARKUP in unfold(browser).text
    assert find(browser, ".study:not([hidden]) .who b").text == MARKUP
    assert not browser.find_elements("css selector", "img:not([src^='data:'])")


def test_of_10000_studies_only_a_page_is_laid_out_and_all_are_searched(browser, study, tmp_path):
    template = study("")
    show(browser, tmp_path, [replace(template, study=f"s{number:04}") for number in range(10_000)])
    assert (len(listed(browser)), find(browser, "#count").text) == (100, "First 100 of 10000")
    find(browser, "#more").click()
    assert len(listed(browser)) == 600
    assert search(browser, "s9999") == ["s9999"]
