"""Scores a system, its controls and a second system on the same resamples of one split."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tksg.arrays import Doubles
from tksg.bundle.manifest import file_hash
from tksg.datasets.labels import read_labels
from tksg.datasets.loading import read_dataset, select_split
from tksg.datasets.public import recognise
from tksg.datasets.truth import signed_labels
from tksg.errors import TksgError, listing
from tksg.evaluation import editing
from tksg.evaluation.bootstrap import Estimate, Series, draw_weights, estimate, mean, ratio
from tksg.evaluation.clinical import NORMAL, Marks, clinical_scores, normal_errors, tally
from tksg.evaluation.controls import build_controls
from tksg.evaluation.counts import agreement
from tksg.evaluation.intervals import area, f1, numbered, share
from tksg.evaluation.medihall import Judgement, judge, medihall_scores
from tksg.evaluation.meteor import Meteor
from tksg.evaluation.pairs import COUNTED, STATES, Pair, Pairs, Signed, outcome_of, side_of, text_of
from tksg.evaluation.predictions import Prediction, System, check_same_studies, claims
from tksg.evaluation.protocols import Protocol, tokenize
from tksg.evaluation.results import PAPERS_HEADLINES, Evaluation, Rival, Scored, standings, verdict
from tksg.evaluation.text import overlap_scores
from tksg.findings import CHEXPERT
from tksg.language.labeler import Labeler, Labels, ReportLabeler, summarise
from tksg.records import Finding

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


class Tally(NamedTuple):
    """A share, as its two counts for each study."""

    hits: Doubles
    totals: Doubles

    @classmethod
    def of(cls, values: Doubles) -> "Tally":
        """From 1, 0 and NaN, which is left out."""
        return cls(np.nan_to_num(values), np.isfinite(values).astype(float))


@dataclass(frozen=True)
class Measured:
    """A system's scores, as series for paired comparisons, and as they are stored."""

    series: Series
    scored: Scored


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
        self.reports = [study.report for study in self.studies]  # the findings alone, for word overlap
        self.whole_reports = [study.whole_report for study in self.studies]
        training = [study.report for study in self.dataset if study.split == "train"]
        if settings.protocol.follows_papers and not training:
            raise TksgError(f"{path} has no train split to take the vocabulary from. Leave out --protocol.")
        self.references = settings.protocol.references(self.reports, training)
        self.weights = draw_weights([study.patient for study in self.studies], settings.resamples)
        self.patients = numbered([study.patient for study in self.studies])
        self._sentences = cache(settings.built_in.sentences)
        self._judge = cache(lambda reference, draft: judge(self._sentences(reference), self._sentences(draft)))
        self._labels: dict[str, Labels] = {"": {}}  # an empty report says nothing, whatever a model makes of it
        texts = [(text, self._sentences(text)) for text in self.whole_reports]
        self.readable = np.array([bool(summarise(sentences)) for _, sentences in texts])
        if settings.truth:
            table = read_labels(settings.truth)
            check_same_studies(settings.truth, table, self.ids, extra_allowed=True)
            known = np.array([table[study][: len(CHEXPERT)] for study in self.ids], float)
            self.truth = Marks(known, known)
            self.signed = [Signed.tabled(*text, table[study]) for text, study in zip(texts, self.ids, strict=True)]
        else:
            labels = signed_labels(self.whole_reports, settings.labeler or settings.built_in)
            self.truth = Marks.of_signed(labels)
            self.signed = [Signed.labelled(*text, found) for text, found in zip(texts, labels, strict=True)]
        self.positives = {
            name: None if np.isnan(column).all() else int(np.nansum(column))
            for name, column in zip(CHEXPERT, self.truth.named.T, strict=True)
        }

    def labels(self, drafts: Sequence[str]) -> list[Labels]:
        new = [draft for draft in dict.fromkeys(drafts) if draft not in self._labels]
        other = self.settings.labeler
        labels = other.label_all(new) if other else [summarise(self._sentences(draft)) for draft in new]
        self._labels.update(zip(new, labels, strict=True))
        return [self._labels[draft] for draft in drafts]

    def pairs(self, system: System) -> Pairs:
        labels = self.labels([claims(prediction.text) for prediction in system.predictions])
        pairs = Pairs()
        for study, signed, draft, found in zip(self.studies, self.signed, system.predictions, labels, strict=True):
            names = study.id, study.patient, study.accession
            findings, groups = self._findings(draft, found), {"projection": study.group}
            pairs.append(Pair(*names, outcome_of(draft), text_of(draft), findings, signed, groups))
        return pairs

    def _findings(self, draft: Prediction, labels: Labels) -> dict[str, Finding]:
        """As a record of tksg has them, so that the counts are an audit's. Failing that, as the text does."""
        findings = {}
        for name in COUNTED:
            given = (draft.findings or {}).get(name)
            probability = given.probability if given else np.nan
            if given and given.state:
                findings[name] = Finding(probability, given.state, given.side)
            elif name in labels:
                side = side_of(self._sentences(claims(draft.text)), name)
                findings[name] = Finding(probability, STATES[labels[name]], side)
            elif name not in draft.not_assessed and not any(found.state for found in (draft.findings or {}).values()):
                findings[name] = Finding(probability, "present" if given and given.present else "indeterminate")
        return findings

    def measure(self, system: System, optional: OptionalScores) -> Measured:
        drafts, weights = [claims(prediction.text) for prediction in system.predictions], self.weights
        wording = system.wording or drafts
        candidates = [tokenize(report) for report in wording]
        with ThreadPoolExecutor(1) as java:  # it has a core of its own
            meteor = optional.meteor and java.submit(optional.meteor, self.references, candidates, weights)
            series, medihall = overlap_scores(self.references, candidates, weights), self.judgements(system)
        if meteor:
            series["meteor"] = meteor.result()
        if optional.bertscore:
            series["bertscore"] = mean(weights, optional.bertscore(self.reports, wording))
        said, probabilities = Marks.of(self.labels(drafts)), system.probabilities()
        clinical, each = clinical_scores(
            self.truth, said, probabilities, weights, self.settings.protocol.follows_papers
        )
        shares = self._shares(system, drafts, said)
        series |= clinical | {name: ratio(weights @ hits, weights @ totals) for name, (hits, totals) in shares.items()}
        series["distinct_reports"] = np.array([len(set(candidates) - {""})], float)  # a resample would only lose some
        series |= medihall_scores(medihall, weights * self.readable)
        estimates = {name: estimate(values) for name, values in series.items()}
        estimates |= {name: share(*counts, self.patients) for name, counts in shares.items()}
        findings = self._each_finding(said, probabilities, each.get("calibration_error"))
        return Measured(series, Scored(name=system.name, source=system.source, findings=findings, **stored(estimates)))

    def _shares(self, system: System, drafts: Sequence[str], said: Marks) -> dict[str, Tally]:
        values = normal_errors(self.truth, said)
        values["invented_comparisons"] = np.array([any(s.compares for s in self._sentences(d)) for d in drafts], float)
        values["coverage"] = np.array([bool(prediction.text) for prediction in system.predictions], float)
        if any(prediction.triage for prediction in system.predictions):
            cleared = np.array([prediction.triage == "likely normal" for prediction in system.predictions], float)
            for name, normal in ("abnormal_cleared", 0), ("normal_cleared", 1):
                values[name] = np.where(self.truth.named[:, NORMAL] == normal, cleared, np.nan)
        shares = {name: Tally.of(each) for name, each in values.items()}
        pairs = zip(self.signed, drafts, strict=True)
        checks = [editing.editing_checks(signed.sentences, self._sentences(draft)) for signed, draft in pairs]
        for name in editing.SCORES:
            shares[name] = Tally(*np.array([(sum(study[name]), len(study[name])) for study in checks], float).T)
        return shares

    def _each_finding(
        self, said: Marks, probabilities: Doubles, calibration: Doubles | None
    ) -> dict[str, dict[str, Estimate]]:
        findings = {}
        for at, name in enumerate(CHEXPERT):
            truth = self.truth.named[:, at]
            hits, called, actual = tally(truth, said.named[:, at])
            findings[name] = {
                "precision": share(hits, called, self.patients),
                "recall": share(hits, actual, self.patients),
                "f1": f1(hits, called + actual - 2 * hits, self.patients) if actual.any() else Estimate(None),
            }
            if calibration is not None:
                findings[name]["auroc"] = area(truth, probabilities[:, at], self.patients)
                findings[name]["calibration_error"] = estimate(calibration[:, at])
        return findings

    def judgements(self, system: System) -> list[Judgement]:
        pairs = zip(self.whole_reports, system.predictions, strict=True)
        return [self._judge(reference, claims(draft.text)) for reference, draft in pairs]

    def judged(self, system: System, optional: OptionalScores) -> tuple[Series, list[str]]:
        """MediHall by the paper's protocol, or a note on what it waits for. The controls cost no model's time."""
        if not optional.judges:
            return {}, []
        drafts = ([sentence.text for sentence in self._sentences(claims(draft.text))] for draft in system.predictions)
        judgements, waiting = optional.judges(list(zip(self.ids, self.whole_reports, drafts, strict=True)))
        if waiting:
            return {}, [
                f"MediHall by the judges waits for {waiting} verdicts in disagreements.csv. Then run this again."
            ]
        return medihall_scores(judgements, self.weights, "medihall_judged"), []

    def evaluate(self, system: System, optional: OptionalScores, other: System | None = None) -> Evaluation:
        ours = self.measure(system, optional)
        judged, waiting = self.judged(system, optional)
        omitted = Counter(name for found in self.judgements(system) for name in found.omitted)

        def rival(against: System) -> Rival:
            theirs = self.measure(against, optional)
            shared = (name for name in ours.series if name in theirs.series)
            differences = {name: estimate(ours.series[name] - theirs.series[name]) for name in shared}
            found = standings(differences)
            beaten = {score: found[score] == "better" for score in PAPERS_HEADLINES if score in found}
            return Rival(**dict(theirs.scored), differences=differences, beaten=beaten, standings=found)

        systems, left_out = build_controls(
            self.studies, self.dataset, system, self.settings.protocol, self.settings.built_in
        )
        controls = {control.name: rival(control) for control in systems}
        verdicts = [verdict(system.name, f"the {name} control", c.standings) for name, c in controls.items()]
        if "shuffled" in controls and not any(beats for s, beats in controls["shuffled"].beaten.items() if "f1" in s):
            verdicts.append(
                "These scores do not show that it reads the image: it names findings no better than it "
                "does from another patient's films."
            )
        if other and other.name == system.name:
            other = replace(other, name=f"the other {other.name}")
        compared = rival(other) if other else None
        if compared:
            verdicts.append(verdict(system.name, compared.name, compared.standings))
        truth, labeler = self.settings.truth, (self.settings.labeler or self.settings.built_in).name
        files = {"dataset": self.path, "truth": truth, **self.settings.labeler_files}
        by_judges = stored({name: estimate(series) for name, series in judged.items()})
        return Evaluation(
            **dict(ours.scored) | {key: getattr(ours.scored, key) | more for key, more in by_judges.items()},
            tksg=version("tksg"),
            dataset={"name": self.path.name, "split": self.split},
            sha256={name: file_hash(path) for name, path in files.items() if path and path.is_file()},
            studies=len(self.studies),
            protocol=self.settings.protocol.name,
            labeler=labeler,
            truth=truth.name if truth else "the whole signed reports, as the labeler reads them",
            resamples=self.settings.resamples,
            positives=self.positives,
            omitted=dict(omitted.most_common()),
            controls=controls,
            compared=compared,
            verdicts=verdicts,
            notes=[*self.cautions(system), *optional.notes, *waiting, *left_out],
            agreement=agreement(self.pairs(system)),
        )

    def cautions(self, system: System) -> list[str]:
        notes = []
        if unread := [study for study, readable in zip(self.ids, self.readable, strict=True) if not readable]:
            notes.append(
                f"The labeler cannot read these signed reports, so it takes nothing from them: {listing(unread)}."
            )
        if empty := [prediction for prediction in system.predictions if not prediction.text]:
            why = f" ({empty[0].study}: {empty[0].reason.rstrip('.')})" if empty[0].reason else ""
            notes.append(f"Scored as empty reports: {listing([prediction.study for prediction in empty])}{why}.")
        if 0 < (rated := int(np.isfinite(system.probabilities()).any(1).sum())) < len(self.studies):
            notes.append(f"AUROC and calibration cover only the {rated} studies that have probabilities.")
        if unknown := [name for name, count in self.positives.items() if count is None]:
            notes.append(f"The truth does not cover: {', '.join(unknown)}.")
        return [*notes, *system.notes]


def stored(estimates: Mapping[str, Estimate]) -> dict[str, Any]:
    """The `scores` and `intervals` of a system. Resamples that all agree show too few studies, and not certainty."""
    return {
        "scores": {name: found.value for name, found in estimates.items()},
        "intervals": {name: (e.low, e.high) for name, e in estimates.items() if e.low != e.high},
    }
