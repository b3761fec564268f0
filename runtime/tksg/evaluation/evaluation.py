"""Scores a system, its controls and a second system on the same resamples of one split."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np

from tksg.arrays import Doubles
from tksg.bundle.manifest import file_hash
from tksg.datasets.labels import read_labels
from tksg.datasets.loading import read_dataset, select_split
from tksg.datasets.public import recognise
from tksg.errors import TksgError, listing
from tksg.evaluation.bootstrap import Series, draw_weights, estimate, mean
from tksg.evaluation.clinical import NORMAL, Marks, clinical_scores
from tksg.evaluation.controls import build_controls
from tksg.evaluation.medihall import Judgement, judge, medihall_scores
from tksg.evaluation.meteor import Meteor
from tksg.evaluation.predictions import System, check_same_studies
from tksg.evaluation.protocols import Protocol, tokenize
from tksg.evaluation.results import HEADLINES, Evaluation, Rival, Scored, verdict
from tksg.evaluation.text import overlap_scores
from tksg.findings import FINDINGS
from tksg.language.labeler import Labeler, Labels, ReportLabeler, summarise

MOST_DRAWS = 100_000_000  # studies times resamples, at 8 bytes each
Judges = Callable[[Sequence[tuple[str, str, Sequence[str]]]], tuple[list[Judgement], int]]  # see `judge_all`
PairScorer = Callable[[Sequence[str], Sequence[str]], Doubles]  # references, candidates -> one score for each study


@dataclass(frozen=True)
class Settings:
    protocol: Protocol = field(default_factory=Protocol)
    truth: Path | None = None  # a table of labels; else the labeler reads the references
    built_in: Labeler = field(default_factory=Labeler)  # finds the comparisons, whichever labeler is chosen
    labeler: ReportLabeler | None = None  # in place of the built-in one
    resamples: int = 1000
    labeler_files: Mapping[str, Path | None] = field(default_factory=dict)  # whose hashes go with the scores


@dataclass
class OptionalScores:
    """Those that need Java or a model, and a sentence on how each was set up or why it is left out."""

    meteor: Meteor | None = None
    bertscore: PairScorer | None = None
    judges: Judges | None = None
    notes: list[str] = field(default_factory=list)


class Evaluator:
    """Reads and checks the data at once, so that a mistake shows before a model has run."""

    def __init__(self, path: Path, split: str, settings: Settings) -> None:
        path = public.path if (public := recognise(path)) else path
        self.path, self.split, self.settings = path, split, settings
        self.dataset = read_dataset(path)
        self.studies = select_split(path, self.dataset, split)
        if len(self.studies) * settings.resamples > MOST_DRAWS:
            raise TksgError(
                f"{len(self.studies):,} studies with {settings.resamples:,} resamples are more than {MOST_DRAWS:,} "
                "draws. Choose fewer --resamples, or a smaller --split."
            )
        self.ids = [study.id for study in self.studies]
        self.reports = [study.report for study in self.studies]
        training = [study.report for study in self.dataset if study.split == "train"]
        if settings.protocol.follows_papers and not training:
            raise TksgError(f"{path} has no train split to take the vocabulary from. Leave out --protocol.")
        self.references = settings.protocol.references(self.reports, training)
        self.weights = draw_weights([study.patient for study in self.studies], settings.resamples)
        self._sentences = cache(settings.built_in.sentences)
        self._judge = cache(lambda reference, draft: judge(self._sentences(reference), self._sentences(draft)))
        self._labels: dict[str, Labels] = {"": {}}  # an empty report says nothing, whatever a model makes of it
        if settings.truth:
            table = read_labels(settings.truth)
            check_same_studies(settings.truth, table, self.ids, extra_allowed=True)
            known = np.array([table[study] for study in self.ids], float)
            self.truth = Marks(known, known)
        else:
            self.truth = self.marks(self.reports)
        self.positives = {
            name: None if np.isnan(column).all() else int(np.nansum(column))
            for name, column in zip(FINDINGS, self.truth.named.T, strict=True)
        }

    def marks(self, reports: Sequence[str]) -> Marks:
        new = [report for report in dict.fromkeys(reports) if report not in self._labels]
        other = self.settings.labeler
        labels = other.label_all(new) if other else [summarise(self._sentences(report)) for report in new]
        self._labels.update(zip(new, labels, strict=True))
        return Marks.of([self._labels[report] for report in reports])

    def series(self, system: System, optional: OptionalScores) -> tuple[Series, Series]:
        """The overall scores, and those of each finding."""
        reports, weights = [prediction.text for prediction in system.predictions], self.weights
        wording = system.wording or reports
        candidates = [tokenize(report) for report in wording]
        with ThreadPoolExecutor(1) as java:  # it has a core of its own
            meteor = optional.meteor and java.submit(optional.meteor, self.references, candidates, weights)
            scores, medihall = overlap_scores(self.references, candidates, weights), self.judgements(system)
        if meteor:
            scores["meteor"] = meteor.result()
        if optional.bertscore:
            scores["bertscore"] = mean(weights, optional.bertscore(self.reports, wording))
        clinical, each = clinical_scores(
            self.truth, self.marks(reports), system.probabilities(), weights, self.settings.protocol.follows_papers
        )
        comparing = [any(sentence.compares for sentence in self._sentences(report)) for report in reports]
        conduct = {
            "invented_comparisons": mean(weights, np.array(comparing, float)),
            "coverage": mean(weights, np.array([bool(report) for report in reports], float)),
            "distinct_reports": np.array([len(set(candidates) - {""})], float),  # a resample would only lose some
        }
        if any(prediction.triage for prediction in system.predictions):
            cleared = np.array([prediction.triage == "likely normal" for prediction in system.predictions], float)
            for name, normal in ("abnormal_cleared", 0), ("normal_cleared", 1):
                conduct[name] = mean(weights, np.where(self.truth.named[:, NORMAL] == normal, cleared, np.nan))
        return scores | clinical | conduct | medihall_scores(medihall, weights), each

    def judgements(self, system: System) -> list[Judgement]:
        pairs = zip(self.reports, system.predictions, strict=True)
        return [self._judge(reference, draft.text) for reference, draft in pairs]

    def judged(self, system: System, optional: OptionalScores) -> tuple[Series, list[str]]:
        """MediHall by the paper's protocol, or a note on what it waits for. The controls cost no model's time."""
        if not optional.judges:
            return {}, []
        drafts = ([sentence.text for sentence in self._sentences(draft.text)] for draft in system.predictions)
        judgements, waiting = optional.judges(list(zip(self.ids, self.reports, drafts, strict=True)))
        if waiting:
            return {}, [
                f"MediHall by the judges waits for {waiting} verdicts in disagreements.csv. Then run this again."
            ]
        return medihall_scores(judgements, self.weights, "medihall_judged"), []

    def evaluate(self, system: System, optional: OptionalScores, other: System | None = None) -> Evaluation:
        ours, each = self.series(system, optional)
        judged, waiting = self.judged(system, optional)
        omitted = Counter(name for found in self.judgements(system) for name in found.omitted)

        def rival(against: System) -> Rival:
            theirs, their_each = self.series(against, optional)
            differences = {name: estimate(ours[name] - theirs[name]) for name in ours if name in theirs}
            beaten = {s: (differences[s].low or 0) > 1e-9 for s in HEADLINES if differences[s].value is not None}
            return Rival(**dict(summary(against, theirs, their_each)), differences=differences, beaten=beaten)

        systems, left_out = build_controls(
            self.studies, self.dataset, system, self.settings.protocol, self.settings.built_in
        )
        controls = {control.name: rival(control) for control in systems}
        verdicts = [verdict(system.name, f"the {name} control", control.beaten) for name, control in controls.items()]
        if "shuffled" in controls and not any(beats for s, beats in controls["shuffled"].beaten.items() if "f1" in s):
            verdicts.append(
                "These scores do not show that it reads the image: it names findings no better than it "
                "does from another patient's films."
            )
        if other and other.name == system.name:
            other = replace(other, name=f"the other {other.name}")
        compared = rival(other) if other else None
        if compared:
            verdicts.append(verdict(system.name, compared.name, compared.beaten))
        truth, labeler = self.settings.truth, (self.settings.labeler or self.settings.built_in).name
        files = {"dataset": self.path, "truth": truth, **self.settings.labeler_files}
        return Evaluation(
            **dict(summary(system, ours | judged, each)),
            tksg=version("tksg"),
            dataset={"name": self.path.name, "split": self.split},
            sha256={name: file_hash(path) for name, path in files.items() if path and path.is_file()},
            studies=len(self.studies),
            protocol=self.settings.protocol.name,
            labeler=labeler,
            truth=truth.name if truth else "the references, as the labeler reads them",
            resamples=self.settings.resamples,
            positives=self.positives,
            omitted=dict(omitted.most_common()),
            controls=controls,
            compared=compared,
            verdicts=verdicts,
            notes=[*self.cautions(system), *optional.notes, *waiting, *left_out],
        )

    def cautions(self, system: System) -> list[str]:
        notes = []
        if empty := [prediction for prediction in system.predictions if not prediction.text]:
            why = f" ({empty[0].study}: {empty[0].reason.rstrip('.')})" if empty[0].reason else ""
            notes.append(f"Scored as empty reports: {listing([prediction.study for prediction in empty])}{why}.")
        if 0 < (rated := int(np.isfinite(system.probabilities()).any(1).sum())) < len(self.studies):
            notes.append(f"AUROC and calibration cover only the {rated} studies that have probabilities.")
        if unknown := [name for name, count in self.positives.items() if count is None]:
            notes.append(f"The truth does not cover: {', '.join(unknown)}.")
        return notes


def summary(system: System, overall: Series, each: Series) -> Scored:
    estimates = {name: estimate(series) for name, series in overall.items()}
    return Scored(
        name=system.name,
        source=system.source,
        scores={name: found.value for name, found in estimates.items()},
        intervals={name: (e.low, e.high) for name, e in estimates.items() if e.low is not None and e.high is not None},
        findings={
            finding: {name: estimate(series[:, at]) for name, series in each.items()}
            for at, finding in enumerate(FINDINGS)
        },
    )
