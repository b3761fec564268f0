"""Runs a bundle over the studies of a split."""

from collections.abc import Callable, Sequence
from pathlib import Path

from tksg.bundle.manifest import Bundle
from tksg.bundle.preprocessing import Preprocessing
from tksg.bundle.retrieval import ReportIndex
from tksg.datasets.loading import Example
from tksg.datasets.unseen import require_unseen
from tksg.drafting.drafter import Drafter
from tksg.drafting.drafts import Draft, StudyPictures
from tksg.errors import TksgError
from tksg.evaluation.predictions import Prediction, Probability, System
from tksg.inputs.eligibility import coverage, ruled_out
from tksg.inputs.grouping import study_of
from tksg.inputs.manifests import Entry
from tksg.inputs.pictures import read_picture
from tksg.inputs.sources import TOO_SMALL
from tksg.records import Text

BATCH = 16


class RefusedError(TksgError):
    """A study's tags rule it out."""


def study_pictures(example: Example, settings: Preprocessing) -> StudyPictures:
    """The films that `tksg report` would read, and what their tags say of whether the study may be cleared."""
    study = study_of(Entry(example.id, example.images, projection=example.group))
    problems = ruled_out(study.sources, ())
    read = [s for s in study.sources if s not in problems or problems[s].status == "failed"]
    read = read or [s for s in study.sources if problems[s].reason == TOO_SMALL]  # a data set may be of small copies
    if not read:
        raise RefusedError(next(iter(problems.values())).reason)
    pictures = [read_picture(Path(source.path), settings) for source in read]
    covered = coverage(study, read)
    return StudyPictures(pictures, example.patient, covered.projection, covered.routine, study.indication or "")


def draft_batch(
    drafter: Drafter, studies: Sequence[Example], settings: Preprocessing, text: Text, screen: bool
) -> list[Draft]:
    readable, unread = [], {}
    for study in studies:
        try:
            readable.append(study_pictures(study, settings))
        except TksgError as error:
            unread[study.id] = Draft("refused" if isinstance(error, RefusedError) else "failed", [], str(error))
    drafts = iter(drafter.draft(readable, text=text, screen=screen) if readable else ())
    return [unread.get(study.id) or next(drafts) for study in studies]


def draft_all(
    drafter: Drafter,
    studies: Sequence[Example],
    text: Text = "checked",
    screen: bool = True,
    advance: Callable[[int], None] = lambda done: None,
) -> list[Draft]:
    drafts: list[Draft] = []
    for start in range(0, len(studies), BATCH):
        drafts += draft_batch(drafter, studies[start : start + BATCH], drafter.manifest.preprocessing, text, screen)
        advance(len(drafts))
    return drafts


def run_bundle(
    bundle: Bundle,
    studies: Sequence[Example],
    dataset: Sequence[Example],
    *,
    backend: str,
    text: Text,
    screen: bool,
    advance: Callable[[int], None],
) -> System:
    notes = require_unseen(bundle, studies, dataset)
    drafter = Drafter(bundle, backend=backend)
    drafts = draft_all(drafter, studies, text, screen, advance)
    if all(draft.status == "failed" for draft in drafts):
        raise TksgError(f"No study could be drafted, so there is nothing to score. {studies[0].id}: {drafts[0].reason}")

    predictions = [_prediction(study, draft, text) for study, draft in zip(studies, drafts, strict=True)]
    source = {"bundle_hash": bundle.hash, "text": text}
    return System(bundle.name, predictions, source, _neighbours(bundle, studies, drafts, dataset), notes=notes)


def _prediction(study: Example, draft: Draft, text: Text) -> Prediction:
    """A raw text need not say what the detectors decided, so their states do not go with it."""
    checked = text == "checked"
    findings = {
        name: Probability(probability=found.probability, state=found.state if checked else None, side=found.side)
        for name, found in draft.findings.items()
    }
    return Prediction(
        study=study.id,
        status=draft.status,
        reason=draft.reason,
        report=draft.report,
        impression=draft.impression if checked else None,
        findings=findings,
        triage=draft.triage,
    )


def _neighbours(
    bundle: Bundle, studies: Sequence[Example], drafts: Sequence[Draft], dataset: Sequence[Example]
) -> list[Example] | None:
    """None where the index was built from another data set, since a control with holes would be easy to beat."""
    if not bundle.manifest.has_keywords:
        return None
    by_id = {study.id: study for study in dataset}
    indexed = {shown: by_id[name] for shown, name in ReportIndex(bundle).shown_ids(list(by_id)).items()}
    neighbours = []
    for study, draft in zip(studies, drafts, strict=True):
        similar = (indexed[found.id] for found in draft.similar if found.id in indexed)
        nearest = next((other for other in similar if other.patient != study.patient), None)
        if not nearest and draft.status == "reported":
            return None
        neighbours.append(nearest or Example("", (), "", "train", ""))
    return neighbours if any(neighbour.report for neighbour in neighbours) else None
