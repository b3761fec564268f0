"""How fast the reading page opens, filters and shows the next film: python -m tksg_bench.review FILM"""

import shutil
import statistics
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import typer
from selenium.webdriver import Chrome

from tksg.drafting.chest_check.network import resized
from tksg.inputs.pictures import whole_picture
from tksg.outputs.layout import REPORTS
from tksg.outputs.previews import read_previews
from tksg.outputs.worklist import write_worklist
from tksg.reporter import Reporter
from tksg_bench.speed.browser import chromium, reviewing, until, visit
from tksg_bench.speed.films import film_dataset

SIDE, LARGE_FILMS, READING_SECONDS = 3000, 8, 2
QUERIES = ("P004711", "47", "effusion", "jan", "nothing", "")
FULL = "document.querySelector('#study[aria-busy=false] [data-stage=full]')"
# From an action until a condition holds and the frame after that is drawn, by the page's own clock.
TIMED = """const start = %s, done = arguments[arguments.length - 1]; %s;
const check = () => %s ? requestAnimationFrame(() => setTimeout(() => done(performance.now() - start)))
  : setTimeout(check, 2);
check();"""


def main(film: Path, studies: int = 10_000) -> None:
    """The first few studies have a 3,000-pixel DICOM file made from FILM. The others are copies of their records."""
    with TemporaryDirectory() as scratch, chromium(1920, 1080) as browser:
        out = _folder(Path(scratch), film, studies)
        typer.echo(f"{studies:,} studies. worklist.html has {(out / 'worklist.html').stat().st_size / 2**20:.0f} MiB.")
        _list(browser, "worklist.html", (out / "worklist.html").as_uri())
        start = time.perf_counter()
        with reviewing(out) as address:
            typer.echo(f"tksg review prints its address after {time.perf_counter() - start:.1f} s.")
            _list(browser, "tksg review", address)
            for pause, name in (READING_SECONDS, f"after {READING_SECONDS} s on a study"), (0, "at once"):
                visit(browser, address)
                until(browser, FULL)
                times = []
                for _ in range(LARGE_FILMS - 1):
                    time.sleep(pause)
                    times.append(_timed(browser, "step(1)", FULL))
                typer.echo(f"The next {SIDE}-pixel film, {name}: {_summary(times)}.")


def _folder(scratch: Path, film: Path, count: int) -> Path:
    dataset = film_dataset(resized(whole_picture(film), SIDE), jpeg2000=False)
    (scratch / "in").mkdir()
    for number in range(LARGE_FILMS):
        dataset.StudyInstanceUID, dataset.SOPInstanceUID = f"2.25.{number + 1}", f"2.25.{number + 1}.1"
        dataset.save_as(scratch / "in" / f"{number}.dcm", enforce_file_format=True)
    with Reporter() as reporter:
        records = list(reporter.report(scratch / "in", out=(out := scratch / "out")))
    shutil.copy(records[0].images[0].path, lateral := scratch / "lateral.dcm")
    frontal, (preview,) = records[0], read_previews(out, records[0])
    pair = replace(frontal, images=[*frontal.images, replace(frontal.images[0], path=str(lateral), view="lateral")])
    records += [
        replace(pair, study=f"copy{n:06}", patient_id=f"P{n:06}", accession=f"A{n:07}", study_datetime="2024-01-31")
        for n in range(count - len(records))
    ]
    (out / REPORTS).write_text("".join(f"{record.to_json()}\n" for record in records))
    previews = [preview, replace(preview, path=str(lateral))]
    write_worklist(out / "worklist.html", records, [], lambda record: previews)
    return out


def _list(browser: Chrome, name: str, address: str) -> None:
    visit(browser, address)
    opened = _timed(browser, "", "document.querySelector('#rows a')", start="0")
    until(browser, "document.readyState == 'complete'")
    time.sleep(1)
    typed = "const q = byId('filters').q; q.value = %r; q.dispatchEvent(new Event('input', {bubbles: true}))"
    times = [_timed(browser, typed % query, "true") for query in QUERIES]
    typer.echo(f"{name}: the list opens in {opened:.0f} ms. A search answers in {_summary(times)}.")


def _timed(browser: Chrome, action: str, condition: str, start: str = "performance.now()") -> float:
    return float(browser.execute_async_script(TIMED % (start, action, condition)))


def _summary(times: list[float]) -> str:
    return f"{statistics.median(times):.0f} ms (median), {max(times):.0f} ms at most"


if __name__ == "__main__":
    typer.run(main)
