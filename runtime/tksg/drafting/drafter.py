"""From a study's pictures to its draft. Reports, calibration, the accuracy gate and scores all come through here."""

import math
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import islice, starmap, zip_longest

import numpy as np

from tksg.backends import Backend
from tksg.bundle.manifest import Bundle
from tksg.drafting.chest_check.check import ChestCheck
from tksg.drafting.chest_check.verdicts import Verdict, choose, refusal
from tksg.drafting.drafts import Draft, ImageResult, StudyPictures
from tksg.drafting.examination import Examination
from tksg.drafting.priority import priority
from tksg.drafting.style import Style
from tksg.drafting.writer import Facts, Writer
from tksg.findings import NO_FINDING
from tksg.inference.choice import Choice, choose_backend
from tksg.inference.plan import study_plan
from tksg.inference.stages import Answer, Detection, Inference, Request, Timer
from tksg.language.labeler import Labeler
from tksg.records import Finding, Text

NOT_FINITE = "The model's outputs for this study were not finite numbers. Try another back end."
MIRRORED = "The frontal film may be mirrored, or show dextrocardia. It was not flipped, and the draft names no side."
CUT_OFF = "The decoder reached its length limit, and its unfinished sentence was dropped."
UNCHECKED = "This is the decoder's raw text. It was not checked against the findings, and may contradict them."
NOT_VALIDATED = "Triage is not validated at this site: too few of its studies have been checked against their reports."
OUTSIDE = "Anything outside the 14 CheXpert findings"
_SIDE = re.compile(r"\b(left|right|dextro|levo|laevo|lingul|rul\b|rml\b|rll\b|lul\b|lll\b)", re.IGNORECASE)


class Drafter:
    """Threads may share it. `backend` is a name, or a back end that is loaded already."""

    def __init__(
        self, bundle: Bundle, backend: str | Backend = "auto", style: Style | None = None, timer: Timer = nullcontext
    ) -> None:
        with ThreadPoolExecutor(1) as beside:  # the self-test leaves Python idle
            labeler, check = beside.submit(Labeler), beside.submit(ChestCheck.of, bundle)
            choice = (
                choose_backend(bundle, backend) if isinstance(backend, str) else Choice(backend.device, backend, "")
            )
        self.bundle, self.manifest, self.timer = bundle, bundle.manifest, timer
        self.backend_name, self.backend_note = choice.name, choice.note
        self.inference = Inference(bundle, choice.backend, timer)
        self.check = check.result()
        self.writer = Writer(self.manifest.findings, labeler.result(), style)
        self._sides = [token for token, word in enumerate(self.manifest.vocabulary) if _SIDE.search(word)]

    @property
    def batch_size(self) -> int:
        return self.inference.batch_size

    def draft(self, studies: Sequence[StudyPictures], text: Text = "checked", screen: bool = True) -> list[Draft]:
        """Without `screen`, nothing is refused and each study's first pictures are read, as the papers do."""
        examined = self.examine(studies, screen)
        decided: dict[int, dict[str, Finding]] = {}

        def plan(number: int, detection: Detection) -> list[int]:
            if not np.isfinite(detection.maps).all():
                return []
            findings = decided[number] = examined[number].findings(detection)
            ratio = examined[number].measurements.cardiothoracic_ratio
            return study_plan(findings, ratio, self.manifest, self.inference.vocabulary)

        requests = {
            number: Request(
                exam.encoded, exam.study.patient, partial(plan, number), self._sides if exam.mirrored else ()
            )
            for number, exam in enumerate(examined)
            if exam.used and all(image.finite for image in exam.encoded)
        }
        answers = dict(zip(requests, self.inference.answer(list(requests.values())), strict=True))
        with self.timer("text"):
            return [self._write(exam, answers.get(at), decided.get(at), text) for at, exam in enumerate(examined)]

    def examine(self, studies: Sequence[StudyPictures], screen: bool = True) -> list[Examination]:
        """Checks every picture, chooses those to read, and runs the trunk on them."""
        examined = [self._choose(study, screen) for study in studies]
        encoded = iter(self.inference.encode([exam.study.pictures[at] for exam in examined for at in exam.read]))
        return [replace(exam, encoded=list(islice(encoded, len(exam.read)))) for exam in examined]

    def _choose(self, study: StudyPictures, screen: bool) -> Examination:
        pictures, most, laterals = study.pictures, self.manifest.calibration.most_views, self.manifest.reads_laterals
        if not screen:
            first = list(range(len(pictures)))[: most if laterals else 1]
            return Examination(self.manifest, study, [Verdict(None)] * len(pictures), first, first)
        features = [image.features for image in self.inference.encode(pictures)] if self.check.needs_features else []
        with self.timer("check"):
            verdicts = list(starmap(self.check.judge, zip_longest(pictures, features)))
        chosen = choose(verdicts)
        aside = [] if laterals else [at for at in chosen if verdicts[at].view == "lateral"]
        read = [at for at in chosen if at not in aside][:most]
        return Examination(self.manifest, study, verdicts, read + aside, read)

    def _write(
        self, exam: Examination, answer: Answer | None, findings: dict[str, Finding] | None, text: Text
    ) -> Draft:
        images = [ImageResult(v.view, False, v.problem, exam.projection(at)) for at, v in enumerate(exam.verdicts)]
        if not exam.used:
            return Draft("refused", images, refusal(exam.verdicts))
        if answer is None or findings is None or not math.isfinite(answer.hypothesis.score):
            return Draft("failed", images, NOT_FINITE)

        tokens, vocabulary, table = list(answer.hypothesis.tokens), self.inference.vocabulary, self.manifest.findings
        while tokens and tokens[-1] != vocabulary.stop:  # half a sentence can say the opposite of the whole
            tokens.pop()
        facts = Facts(
            findings,
            exam.triage(findings),
            [verdict.view for verdict in exam.verdicts if not verdict.problem],
            exam.projection(exam.used[0]),
            exam.measurements.cardiothoracic_ratio,
            exam.not_shown,
            exam.study.indication,
            lateral_read=any(exam.verdicts[at].view == "lateral" for at in exam.read),
        )
        written, raw = self.writer.write(facts, vocabulary.decode(tokens), text != "raw"), text == "raw"
        flags = {MIRRORED: exam.mirrored, CUT_OFF: raw and answer.hypothesis.cut_off, UNCHECKED: raw}
        flags[NOT_VALIDATED] = not self.manifest.calibration.local
        assessed = self.manifest.calibration.thresholds(len(exam.read)).points
        return Draft(
            "reported",
            [replace(image, used=at in exam.used) for at, image in enumerate(images)],
            draft=written.draft,
            report=written.report,
            impression=written.impression,
            triage=facts.triage,
            priority=priority(findings, table),
            findings=findings,
            measurements=exam.measurements,
            not_shown=exam.not_shown,
            not_assessed=[*(name for name in table if name not in (*assessed, NO_FINDING)), OUTSIDE],
            keywords=answer.keywords,
            similar=answer.similar,
            chain=written.chain,
            flags=[flag for flag, raised in flags.items() if raised],
        )
