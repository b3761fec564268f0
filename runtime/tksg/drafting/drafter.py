"""From a study's pictures to its draft."""

import math
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from tksg.arrays import Floats
from tksg.bundle.manifest import SCREEN, Bundle
from tksg.bundle.thresholds import group
from tksg.drafting.chest_check.verdicts import Screen, Verdict, choose, refusal
from tksg.drafting.drafts import Draft, ImageResult, StudyPictures
from tksg.drafting.priority import priority
from tksg.drafting.style import Style
from tksg.drafting.writer import Facts, Writer
from tksg.findings import FINDINGS, NO_FINDING
from tksg.inference.choice import choose_backend
from tksg.inference.stages import Answer, Encoded, Inference, Request
from tksg.language.labeler import Labeler
from tksg.records import Finding, Text, Triage

NOT_FINITE = "The model's outputs for this study were not finite numbers. Try --backend cpu."
MIRRORED = "The frontal film may be mirrored, or show dextrocardia. It was not flipped, and the draft names no side."
CUT_OFF = "The decoder reached its length limit, and its unfinished sentence was dropped."
UNCHECKED = "This is the decoder's raw text. It was not checked against the findings, and may contradict them."
NOT_VALIDATED = "Triage is not validated at this site, as the model has not been calibrated on its studies."
OUTSIDE = "Anything outside the 14 CheXpert findings"
_SIDE = re.compile(r"\b(left|right|dextro|levo|laevo|lingul|rul\b|rml\b|rll\b|lul\b|lll\b)", re.IGNORECASE)


@dataclass
class _Seen:
    """A case between the trunk and the decoder."""

    case: StudyPictures
    encoded: list[Encoded]
    verdicts: list[Verdict] = field(default_factory=list)
    used: list[int] = field(default_factory=list)

    @property
    def mirrored(self) -> bool:
        return any(verdict.mirrored for verdict in self.verdicts)


class Drafter:
    """Threads may share it."""

    def __init__(self, bundle: Bundle, backend: str = "auto", style: Style | None = None) -> None:
        with ThreadPoolExecutor(1) as beside:  # the self-test leaves Python idle
            labeler, choice = beside.submit(Labeler), choose_backend(bundle, backend)
        self.bundle, self.backend_name, self.backend_note = bundle, choice.name, choice.note
        self.inference = Inference(bundle, choice.backend)
        self.screen = Screen(bundle.arrays(SCREEN))
        self.labeler = labeler.result()
        self.writer = Writer(bundle.manifest.findings, self.labeler, style)
        self.calibration = bundle.manifest.calibration
        self._sides = [token for token, word in enumerate(bundle.manifest.vocabulary) if _SIDE.search(word)]

    @property
    def batch_size(self) -> int:
        return self.inference.batch_size

    def encode(self, pictures: Sequence[Floats]) -> Floats:
        """The trunk's features, (pictures, patches, features)."""
        return self.inference.features(pictures)

    def draft(self, cases: Sequence[StudyPictures], text: Text = "checked", screen: bool = True) -> list[Draft]:
        """Without `screen`, nothing is refused and each study's first two pictures are read, as the papers do."""
        encoded = iter(self.inference.encode([picture for case in cases for picture in case.pictures]))
        seen = [self._see(case, list(islice(encoded, len(case.pictures))), screen) for case in cases]
        requests = [
            Request([study.encoded[i] for i in study.used], case.patient, banned=self._sides * study.mirrored)
            for case, study in zip(cases, seen, strict=True)
            if study.used
        ]
        answers = iter(self.inference.answer(requests))
        return [self._write(study, next(answers) if study.used else None, text) for study in seen]

    def _see(self, case: StudyPictures, encoded: list[Encoded], screen: bool) -> _Seen:
        if not all(image.finite for image in encoded):
            return _Seen(case, encoded)
        most = self.calibration.most_views
        if not screen:
            return _Seen(case, encoded, [Verdict(None)] * len(encoded), list(range(len(encoded)))[:most])
        verdicts = [self.screen.judge(p, image.features) for p, image in zip(case.pictures, encoded, strict=True)]
        return _Seen(case, encoded, verdicts, choose(verdicts)[:most])

    def _write(self, study: _Seen, answer: Answer | None, text: Text) -> Draft:
        finite = answer is None or (np.isfinite(answer.evidence).all() and math.isfinite(answer.hypothesis.score))
        if not (finite and study.verdicts):
            return Draft("failed", [ImageResult(None, False)] * len(study.encoded), NOT_FINITE)
        looks = [ImageResult(verdict.view, False, verdict.problem) for verdict in study.verdicts]
        if answer is None:
            return Draft("refused", looks, refusal(study.verdicts))

        side, points = math.isqrt(len(answer.evidence) // 2), self.calibration.reading(len(study.used)).points
        for index, maps in zip(study.used, answer.evidence.reshape(2, side, side, len(answer.findings)), strict=False):
            heat = {name: maps[..., FINDINGS.index(name)] for name in points}
            looks[index] = replace(looks[index], used=True, heat=heat)
        tokens = list(answer.hypothesis.tokens)
        while (
            tokens and tokens[-1] != self.inference.vocabulary.stop
        ):  # half a sentence can say the opposite of the whole
            tokens.pop()
        raw = self.inference.vocabulary.decode(tokens)
        findings, triage = answer.findings, self._triage(study, answer.findings)
        views, projection = (
            [verdict.view for verdict in study.verdicts],
            "AP" if study.case.projection == "AP" else None,
        )
        facts = Facts(findings, triage, views, projection, indication=study.case.indication, lateral_read=True)
        written = self.writer.write(facts, raw, text != "raw")
        flags = {MIRRORED: study.mirrored, CUT_OFF: answer.hypothesis.cut_off, UNCHECKED: text == "raw"}
        flags[NOT_VALIDATED] = not self.calibration.local
        return Draft(
            "reported",
            looks,
            draft=written.draft,
            report=written.report,
            impression=written.impression,
            priority=priority(findings, self.writer.table),
            triage=triage,
            findings=findings,
            not_assessed=[*(name for name in FINDINGS if name not in (*points, NO_FINDING)), OUTSIDE],
            keywords=answer.keywords,
            similar=answer.similar,
            chain=written.chain,
            flags=[flag for flag, raised in flags.items() if raised],
        )

    def _triage(self, study: _Seen, findings: Mapping[str, Finding]) -> Triage:
        if findings and findings[NO_FINDING].present is False:
            return "abnormal"
        views = [study.verdicts[index].view for index in study.used]
        unread = [verdict for index, verdict in enumerate(study.verdicts) if index not in study.used]
        covered = study.case.routine and not study.mirrored and all(verdict.view == "lateral" for verdict in unread)
        reading = self.calibration.reading(len(views))
        return (
            "likely normal" if covered and reading.clears(findings, group(study.case.projection, views)) else "review"
        )
