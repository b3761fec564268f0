"""The index at the size of MIMIC-CXR: python -m tksg_bench.index DATASET [--size 270000]

The reports are a data set's own, each with some sentences swapped for those of others, so they cluster as real ones
do: a dense mass of normal reports, and a long tail. The queries are the model's own, for the val studies' images.
"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import typer

from tksg.arrays import unit
from tksg.backends.cpu import CpuBackend
from tksg.bundle.manifest import Bundle
from tksg.bundle.retrieval import ReportIndex
from tksg.datasets.loading import Example, read_splits
from tksg.drafting.reindex import text_encoder, with_reports
from tksg.inference.stages import Inference
from tksg.inputs.pictures import read_picture

SWAPPED = 0.4


def main(dataset: Path, model: Path | None = None, size: int = 270_000) -> None:
    bundle, (train, val), random = Bundle.open(model), read_splits(dataset), np.random.default_rng(0)
    reports = [study.report.split(". ") for study in train]
    pool = [sentence for report in reports for sentence in report]
    studies = []
    for number in range(size):
        own = reports[number % len(reports)]
        text = ". ".join(pool[random.integers(len(pool))] if random.random() < SWAPPED else s for s in own)
        studies.append(Example(f"made-{number}", (), text, "train", f"patient-{number // 4}"))
    side = bundle.manifest.preprocessing.picture_side
    encoded = Inference(bundle, CpuBackend(bundle)).encode([read_picture(study.images[0], side) for study in val])
    queries = {"images": unit(np.stack([image.query for image in encoded]))}
    queries["texts"] = text_encoder(bundle)([study.report for study in val])

    with TemporaryDirectory() as scratch:
        start = time.perf_counter()
        large, _ = with_reports(
            bundle, Path(scratch, "large"), studies, text_encoder(bundle), add=False, keep_text=False
        )
        built, index = time.perf_counter() - start, ReportIndex(large)
    vectors = index.index.get_items(index.nodes)
    typer.echo(f"{len(vectors):,} reports, {index.index.element_count:,} of them distinct, indexed in {built:.0f} s.")
    for kind, rows in queries.items():
        found, times = [], []
        for query in rows:
            start = time.perf_counter()
            found.append(index.retrieve(query, "patient--1")[1])
            times.append(1000 * (time.perf_counter() - start))
        lasts = (np.partition(vectors @ query, -index.count)[-index.count] for query in rows)
        recall = np.mean(
            [case.score >= last - 1e-4 for cases, last in zip(found, lasts, strict=True) for case in cases]
        )
        middle, slow = np.percentile(times, (50, 99))
        typer.echo(f"By {kind}: recall@{index.count} {recall:.4f}; a query takes {middle:.2f} ms, p99 {slow:.2f} ms.")


if __name__ == "__main__":
    typer.run(main)
