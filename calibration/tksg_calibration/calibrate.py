"""Fits all that a bundle holds on top of its weights: probabilities, thresholds, triage and the rules for places."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from tksg.arrays import Floats
from tksg.bundle.manifest import SCREEN, TEXTS, Bundle
from tksg.bundle.thresholds import Calibration
from tksg.datasets.examples import Example
from tksg.datasets.loading import read_dataset, select_split
from tksg.datasets.places import Place, read_places
from tksg.datasets.truth import covered, dataset_labels
from tksg.datasets.unseen import calibration_record, require_unseen, seen_studies
from tksg.drafting.chest_check.check import CHEST_CHECK, ChestCheck
from tksg.drafting.drafter import Drafter
from tksg.drafting.examination import Examination
from tksg.errors import TksgError
from tksg.evaluation.drafting import BATCH, RefusedError, study_pictures
from tksg.findings import FINDINGS
from tksg.inference.stages import Detection, Request
from tksg.workers import Advance
from tksg_calibration.chest_check.fit import fit_check
from tksg_calibration.operating_points import (
    MISSED,
    HeldOutTriage,
    Sample,
    cross_fitted,
    fit_thresholds,
    held_out_triage,
)
from tksg_calibration.place_rules import Guess, fit_places, guesses


@dataclass(frozen=True)
class HeldOut:
    studies: Sequence[Example]
    truth: Floats  # (studies, findings), in the order of findings.toml
    places: Sequence[Sequence[Place]] = ()


@dataclass(frozen=True)
class Observed:
    """A data set as the detector sees it."""

    samples: dict[int, Sample]  # by the number of views
    guesses: list[tuple[int, Guess]]  # each with its row among the single views


@dataclass(frozen=True)
class Calibrated:
    bundle: Bundle
    samples: dict[int, Sample] = field(default_factory=dict)
    triage: HeldOutTriage | None = None  # at the bundle's own site


def held_out(bundle: Bundle, path: Path, table: Path | None, split: str | None, tell: Callable[[str], None]) -> HeldOut:
    """By default the val split, with the train split too where the data set is new to the bundle and names no splits.
    The test split is left for `tksg evaluate`."""
    everyone = read_dataset(path, need_reports=False)
    studies = covered(everyone, table) if table else everyone
    if not split and all(study.dealt for study in studies) and not seen_studies(bundle, studies, uses=["trained"]):
        chosen = [study for study in studies if study.split != "test"]
    else:
        chosen = select_split(path, studies, split or "val")
    for note in require_unseen(bundle, chosen, everyone, uses=["trained"]):
        tell(note)
    return HeldOut(chosen, dataset_labels(path, chosen, table), read_places(path, chosen, table))


def detections(
    drafter: Drafter, studies: Sequence[Example], advance: Advance
) -> Iterator[tuple[int, Examination, Detection]]:
    """Of each study that the chest check accepts, with its row. One of two views also counts with its frontal alone."""
    for start in range(0, len(studies), BATCH):
        batch = {}
        for row, study in enumerate(studies[start : start + BATCH], start):
            with suppress(RefusedError):
                batch[row] = study_pictures(study, drafter.manifest.preprocessing)
        forms = [
            (row, replace(exam, read=exam.read[:count], encoded=exam.encoded[:count]))
            for row, exam in zip(batch, drafter.examine(list(batch.values())), strict=True)
            for count in range(1, len(exam.read) + 1)
        ]
        found = drafter.inference.detect([Request(exam.encoded, exam.study.patient) for _, exam in forms])
        yield from ((row, exam, detection) for (row, exam), detection in zip(forms, found, strict=True))
        advance(min(start + BATCH, len(studies)), len(studies))


def observe(drafter: Drafter, held: HeldOut, advance: Advance) -> Observed:
    labels = dict(zip(FINDINGS, held.truth.T, strict=True))
    truth = np.column_stack([labels.get(name, np.full(len(held.truth), np.nan)) for name in drafter.manifest.findings])
    rows: dict[int, list[tuple[Floats, Floats, str, str]]] = {}
    guessed: list[tuple[int, Guess]] = []
    for row, exam, detection in detections(drafter, held.studies, advance):
        own = rows.setdefault(len(exam.read), [])
        if held.places and len(exam.read) == 1:
            guessed += ((len(own), guess) for guess in guesses(exam, detection, held.places[row]))
        own.append((exam.predictors(detection), truth[row], exam.group, held.studies[row].patient))
    return Observed({count: Sample(*map(np.array, zip(*own, strict=True))) for count, own in rows.items()}, guessed)


def calibrated(
    bundle: Bundle,
    folder: Path,
    held: HeldOut,
    advance: Advance,
    others: Sequence[HeldOut] = (),
    missed: float = MISSED,
    own_site: bool = False,
) -> Calibrated:
    """Pairs of views are calibrated if at least half of the studies have two. Otherwise the bundle reads one."""
    if not bundle.manifest.has_topics:
        raise TksgError(f"The bundle {bundle.name} has no topic detector. Only tsg and tksg can be calibrated.")
    drafter, table, old = Drafter(bundle, "cpu"), bundle.manifest.findings, bundle.manifest.calibration
    own, *elsewhere = seen = [observe(drafter, part, advance) for part in (held, *others)]
    if not own.samples:
        return Calibrated(bundle)
    samples = {count: s for count, s in own.samples.items() if 2 * len(s.inputs) >= len(own.samples[1].inputs)}
    more = {count: [found.samples[count] for found in elsewhere if count in found.samples] for count in samples}
    by_views = {n: fit_thresholds(table, samples[n], more[n], missed, old.by_views.get(n)) for n in sorted(samples)}

    triage, most = None, max(samples)
    if own_site and by_views[most].clearance:
        each = cross_fitted(table, samples[most], more[most], missed, old.by_views.get(most))
        triage = held_out_triage(table, samples[most], each)
    tried = [
        guess
        for found in seen
        for row, guess in found.guesses
        if by_views[1].decide(table, found.samples[1].inputs[row])[guess.finding].present is not False
    ]
    calibration = Calibration(by_views, fit_places(tried, old.places), bool(triage and triage.at_most <= missed))
    files = calibration_record(bundle, [study for part in (held, *others) for study in part.studies]) | {TEXTS: None}
    return Calibrated(bundle.amend(folder, files, name=folder.name, calibration=calibration), samples, triage)


def with_chest_check(
    bundle: Bundle,
    folder: Path,
    studies: Sequence[Example],
    advance: Advance,
    chests: Sequence[Path] = (),
    others: Sequence[Path] = (),
) -> Bundle:
    arrays = fit_check(ChestCheck.of(bundle), studies, chests, others, advance)
    return bundle.amend(folder, {CHEST_CHECK: save(arrays), SCREEN: None})
