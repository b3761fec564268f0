"""Times a silent trial's import and audit on a large archive: python -m tksg_bench.trial DATASET [--studies 50000]

The model drafts a few of the data set's studies. Their headers and records are then copied under new ids, and each copy
gets a report of its own in an untidy RIS export.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import date, timedelta
from functools import partial
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import typer

from tksg import Reporter
from tksg.datasets.importing import write_manifest
from tksg.datasets.loading import read_split
from tksg.datasets.ris import read_ris
from tksg.inputs.files import read_source
from tksg.inputs.grouping import Study
from tksg.outputs.layout import REPORTS
from tksg.records import Record
from tksg.tables import write_table
from tksg_bench.commands import command, remixed

DRAFTED = 32


def copies(records: Sequence[Record], count: int) -> Iterator[Record]:
    """Over one year, with two studies for each patient."""
    for n, record in zip(range(count), cycle(records)):
        yield replace(
            record,
            study=f"1.2.{n}",
            accession=f"{n:08}",
            patient_id=f"P{n // 2}",
            study_datetime=f"{date(2025, 1, 1) + timedelta(365 * n // count)}T08:00:00",
            sex="FM"[n // 2 % 2],
            age=20 + n // 2 % 70,
            images=[replace(image, projection="PA" if n % 3 else "AP") for image in record.images],
        )


def ris_rows(records: Sequence[Record], texts: Sequence[str]) -> Iterator[list[str | None]]:
    yield ["Accession #", "MRN", "Status", "Report Text"]
    for n, (record, text) in enumerate(zip(records, texts, strict=True)):
        findings, _, impression = text.rpartition(". ")
        signed = (
            f"HISTORY: Cough.\nFINDINGS: {findings}.\nIMPRESSION: {impression}\nElectronically signed by: A. Example"
        )
        if n % 10 == 0:
            yield [record.accession, record.patient_id, "Preliminary", impression]
        yield [record.accession, record.patient_id, "Final", signed]


def timed(name: str, job: Callable[[], object]) -> None:
    def processor() -> float:
        return float(sum(psutil.Process().cpu_times()[:4]))  # with that of the children

    start, used = time.perf_counter(), processor()
    job()
    typer.echo(f"{name}: {time.perf_counter() - start:.1f} s, and {processor() - used:.1f} s of processor time")


def main(dataset: Path, studies: int = 50_000, suffix: str = ".csv") -> None:
    """`suffix` is that of the RIS export: .csv or .xlsx."""
    examples = read_split(dataset, "test")
    with TemporaryDirectory() as scratch:
        drafts, table = Path(scratch, "drafts"), Path(scratch, f"ris{suffix}")
        with Reporter() as reporter:
            drafted = reporter.report([example.images[0] for example in examples[:DRAFTED]], out=drafts, formats=())
        records, source = list(copies(drafted, studies)), read_source(str(examples[0].images[0]))
        with (drafts / REPORTS).open("w", encoding="utf-8") as file:
            file.writelines(f"{record.to_json()}\n" for record in records)
        write_table(table, ["Radiology reports"], ris_rows(records, remixed(examples, studies)))
        headers = [
            Study(
                r.study, (replace(source, path=f"{scratch}/{r.study}"),), r.study, r.patient_id, accession=r.accession
            )
            for r in records
        ]
        typer.echo(f"{studies:,} studies")
        timed("import, once headers are read", lambda: write_manifest(headers, read_ris(table), Path(scratch, "a.csv")))
        timed("audit", partial(command, "audit", drafts, "--reports", table, "--out", Path(scratch, "audit")))


if __name__ == "__main__":
    typer.run(main)
