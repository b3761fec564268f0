"""Runs a bundle over the studies of a split."""

from collections.abc import Callable, Sequence

from tksg.bundle.manifest import Bundle
from tksg.datasets.loading import Example
from tksg.drafting.drafter import Drafter
from tksg.drafting.drafts import Draft, StudyPictures
from tksg.errors import TksgError
from tksg.evaluation.predictions import Prediction, Probability, System
from tksg.inputs.pictures import read_picture
from tksg.records import Text

BATCH = 16


def draft_batch(engine: Drafter, studies: Sequence[Example], side: int, text: Text, screen: bool) -> list[Draft]:
    cases, unread = [], {}
    for study in studies:
        try:
            cases.append(StudyPictures([read_picture(path, side) for path in study.images], study.patient, study.group))
        except TksgError as error:
            unread[study.id] = Draft("failed", [], str(error))
    drafts = iter(engine.draft(cases, text=text, screen=screen) if cases else ())
    return [unread.get(study.id) or next(drafts) for study in studies]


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
    bundle.require_unseen(study.id for study in studies)
    engine, side = Drafter(bundle, backend=backend), bundle.manifest.preprocessing.picture_side
    drafts: list[Draft] = []
    for start in range(0, len(studies), BATCH):
        drafts += draft_batch(engine, studies[start : start + BATCH], side, text, screen)
        advance(len(drafts))
    if all(draft.status == "failed" for draft in drafts):
        raise TksgError(f"No study could be drafted, so there is nothing to score. {studies[0].id}: {drafts[0].reason}")

    predictions, neighbours = [], []
    indexed = {bundle.opaque_id(study.id): study for study in dataset}
    for study, draft in zip(studies, drafts, strict=True):
        findings = {name: Probability(probability=found.probability) for name, found in draft.findings.items()}
        said = {"status": draft.status, "reason": draft.reason, "report": draft.report, "triage": draft.triage}
        predictions.append(Prediction.model_validate({"study": study.id, "findings": findings, **said}))
        similar = (indexed[case.id] for case in draft.similar if case.id in indexed)
        neighbours.append(next((other.report for other in similar if other.patient != study.patient), ""))
    # A control with holes would be easy to beat. They come where the index was built from another data set.
    whole = all(found for found, draft in zip(neighbours, drafts, strict=True) if draft.status == "reported")
    source = {"bundle_hash": bundle.hash, "text": text}
    return System(bundle.name, predictions, source, neighbours if whole and any(neighbours) else None)
