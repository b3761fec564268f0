"""A stand-in for the drafter, for tests in which the model does not matter. As a script, the command that uses it."""

import os
import signal
import sys
import time
import zlib

import numpy as np

from tksg import reporter
from tksg.bundle.preprocessing import Preprocessing
from tksg.drafting.drafts import Draft, ImageResult
from tksg.findings import FINDINGS, NO_FINDING
from tksg.inputs import files
from tksg.outputs.previews import read_shown
from tksg.pipeline import Pipeline
from tksg.records import Finding, Model, Similar

COMMAND = [sys.executable, __file__]
NOT_ASSESSED = ["Pleural Other", "Fracture"]
ASSESSED = [name for name in FINDINGS if name not in (*NOT_ASSESSED, NO_FINDING)]


class StandInDrafter:
    """Its drafts follow from the pixels alone, and are as large as real ones. The first two pictures are used."""

    backend_name = "stand-in"
    backend_note = "Running on the stand-in drafter."
    batch_size = 4
    writer = None

    def __init__(self):
        self.studies = 0

    def draft(self, studies, text="checked"):
        self.studies += len(studies)
        time.sleep(float(os.environ.get("STAND_IN_SECONDS", "0")))
        return [self._draft(study.pictures) for study in studies]

    def _draft(self, pictures):
        if pictures[0].std() < 1e-3:
            return Draft(
                "refused", [ImageResult(None, False, "The image is blank.")] * len(pictures), "The image is blank."
            )
        random = np.random.default_rng(zlib.crc32(b"".join(picture.tobytes() for picture in pictures)))
        findings = {
            name: Finding(p, "present" if p > 0.6 else "absent") for name in ASSESSED for p in [random.random() ** 12]
        }
        present = [name for name, finding in findings.items() if finding.present]
        findings |= dict.fromkeys(NOT_ASSESSED, Finding(0.5, "not assessed"))
        findings[NO_FINDING] = Finding(0.5, "absent" if present else "indeterminate")
        used = [ImageResult(view, True) for view in ("frontal", "lateral")]
        doubtful = max(findings[name].probability for name in ASSESSED) > 0.3
        return Draft(
            "reported",
            (used + [ImageResult("frontal", False)] * len(pictures))[: len(pictures)],
            report=" ".join(f"{'There is' if name in present else 'No'} {name.lower()}." for name in ASSESSED),
            impression=f"{', '.join(present) or 'No acute abnormality'}.",
            triage="abnormal" if present else "review" if doubtful else "likely normal",
            findings=findings,
            not_assessed=NOT_ASSESSED,
            keywords=["pneumothorax", *(f"keyword{number}" for number in range(19))],
            similar=[Similar(random.bytes(8).hex(), random.random()) for _ in range(30)],
            chain={"modality": "X-ray", "organ": "Chest", "condition": ", ".join(present) or "Normal"},
        )


def load_pipeline(model, backend, workers, style=None):
    model = Model(str(model), "fedcba9876543210") if model else Model("stand-in", "0123456789abcdef")
    return Pipeline(StandInDrafter(), model, Preprocessing(), workers, style)


def make_reporter(workers, model=None):
    made = reporter.Reporter(model, lazy=True, workers=workers)
    made.pipeline = load_pipeline(model, "auto", workers)
    return made


def _misbehave(path):
    if path.endswith("crash.png"):
        os.kill(os.getpid(), signal.SIGKILL)
    if path.endswith("hang.png"):
        time.sleep(600)


def faulty_pixels(source, *options):
    """A decoder that dies on crash.png and never returns from hang.png."""
    _misbehave(source.path)
    return read_shown(source, *options)


def faulty_headers(paths, conventions):
    for path in paths:
        _misbehave(path)
    return files.read_sources(paths, conventions)


if __name__ == "__main__":
    from tksg_cli.main import main

    reporter.load_pipeline = load_pipeline
    main()
