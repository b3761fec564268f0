"""Three systems that a model must beat before its scores show that it reads the image."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tksg.arrays import Doubles
from tksg.bundle.preprocessing import Preprocessing
from tksg.datasets.loading import Example
from tksg.datasets.truth import signed_labels
from tksg.errors import TksgError
from tksg.evaluation.clinical import Marks, f_measure
from tksg.evaluation.predictions import Prediction, System
from tksg.evaluation.protocols import Protocol, tokenize
from tksg.evaluation.text import OneForAll
from tksg.inputs.pictures import read_picture
from tksg.language.labeler import Labeler

POOL = 5000  # the most training studies that a control searches
THUMBNAIL = Preprocessing(picture_side=32, trim=True)


class Unavailable(Exception):
    """Says why the data do not allow a control."""


def of_reports(name: str, studies: Sequence[Example], reports: Sequence[str], method: str) -> System:
    predictions = [Prediction(study=study.id, report=report) for study, report in zip(studies, reports, strict=True)]
    return System(name, predictions, {"method": method})


def of_studies(name: str, studies: Sequence[Example], donors: Sequence[Example], method: str) -> System:
    """As for the references, words are compared with the findings alone, and all else with the whole report."""
    system = of_reports(name, studies, [donor.whole_report for donor in donors], method)
    return replace(system, wording=[donor.report for donor in donors])


def best_wording(candidates: Sequence[str], references: Sequence[str]) -> str:
    """The report with the best corpus BLEU-4 when given for every one of the tokenised references."""
    scorer = OneForAll(references)
    return max(candidates, key=lambda report: scorer.bleu_4(tokenize(report).split()))


def best_findings(candidates: Sequence[str], references: Sequence[str], labeler: Labeler) -> str:
    """The report with the best micro F1 when given for every one of the references."""
    said, truth = (Marks.of(signed_labels(reports, labeler)).named for reports in (candidates, references))
    scores = f_measure(said @ truth.sum(0), said.sum(1) * len(truth), np.full(len(said), truth.sum()))
    return candidates[int(scores.argmax())]


def constant(studies: Sequence[Example], dataset: Sequence[Example], protocol: Protocol, labeler: Labeler) -> System:
    """The best wording may name a finding that few have, so the clinical scores get a report of their own."""
    train, val = ([s.report for s in dataset if s.split == split] for split in ("train", "val"))
    if not val:
        raise Unavailable("the data set has no val split to choose it on")
    candidates = [report for report, _ in Counter(train or val).most_common(POOL)]
    method = "one report for all, chosen on val: by BLEU-4 for word overlap, and by micro F1 for the rest"
    signed = [study.whole_report for study in dataset if study.split == "val"]
    system = of_reports("constant", studies, [best_findings(candidates, signed, labeler)] * len(studies), method)
    return replace(system, wording=[best_wording(candidates, protocol.references(val, train))] * len(studies))


def thumbnails(studies: Sequence[Example]) -> Doubles:
    """Each study's first image with mean 0 and length 1, so that a product is a correlation."""
    pixels = np.array([read_picture(study.images[0], THUMBNAIL).ravel() for study in studies], float)
    pixels -= pixels.mean(1, keepdims=True)
    return np.asarray(pixels / np.maximum(np.linalg.norm(pixels, axis=1, keepdims=True), 1e-9))


def nearest(studies: Sequence[Example], dataset: Sequence[Example], system: System) -> System:
    if system.neighbours:
        return of_studies("nearest", studies, system.neighbours, "the training report that the model retrieves first")
    pool = [study for study in dataset if study.split == "train"]
    pool = [pool[at] for at in np.random.default_rng(0).permutation(len(pool))[:POOL]]
    patients = np.array([study.patient for study in pool], str)
    if any((patients == study.patient).all() for study in studies):
        raise Unavailable("it needs other patients in a train split")
    try:
        pixels = thumbnails(pool)
        best = [np.where(patients == s.patient, -np.inf, pixels @ thumbnails([s])[0]).argmax() for s in studies]
    except TksgError as error:
        raise Unavailable(f"an image cannot be read: {str(error).rstrip('.')}") from error
    donors = [pool[at] for at in best]
    return of_studies("nearest", studies, donors, "the report of the training image with the most similar pixels")


def shuffled(studies: Sequence[Example], system: System) -> System:
    """A draft depends on its images alone, so moving the drafts is the same as moving the images."""
    _, patient, sizes = np.unique([study.patient for study in studies], return_inverse=True, return_counts=True)
    if 2 * sizes.max() > len(studies):
        raise Unavailable("more than half of the studies are of one patient")
    order = np.argsort(np.random.default_rng(0).permutation(len(sizes))[patient], kind="stable")
    donor = np.empty_like(order)
    donor[order] = np.roll(order, sizes.max())  # past any one patient's studies
    moved = [system.predictions[at].model_copy(update={"study": s.id}) for s, at in zip(studies, donor, strict=True)]
    return System("shuffled", moved, {"method": "the same system, given another patient's images"})


def build_controls(
    studies: Sequence[Example], dataset: Sequence[Example], system: System, protocol: Protocol, labeler: Labeler
) -> tuple[list[System], list[str]]:
    """The controls that the data allow, and why each of the others is left out."""
    controls, left_out = [], []
    builders: dict[str, Callable[[], System]] = {
        "constant": lambda: constant(studies, dataset, protocol, labeler),
        "nearest": lambda: nearest(studies, dataset, system),
        "shuffled": lambda: shuffled(studies, system),
    }
    for name, build in builders.items():
        try:
            controls.append(build())
        except Unavailable as reason:
            left_out.append(f"The {name} control is left out: {reason}.")
    return controls, left_out
