"""What is known of a study once its films have been checked, and what may be claimed from the detector's answer."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tksg.arrays import Floats
from tksg.bundle.manifest import Manifest
from tksg.bundle.thresholds import PlaceRules, group, predictors
from tksg.drafting.anatomy import Anatomy
from tksg.drafting.chest_check.verdicts import Verdict
from tksg.drafting.drafts import StudyPictures
from tksg.drafting.places import Map
from tksg.drafting.question import unanswered
from tksg.findings import NO_FINDING
from tksg.inference.stages import Detection, Encoded
from tksg.records import Finding, Measurements, Projection, Triage


@dataclass(frozen=True)
class Examination:
    manifest: Manifest
    study: StudyPictures
    verdicts: list[Verdict]  # one for each picture
    used: list[int]  # the frontal film first; none where the study is refused
    read: list[int]  # those of them that go through the trunk
    encoded: list[Encoded] = field(default_factory=list)  # of those

    @property
    def mirrored(self) -> bool:
        return any(verdict.mirrored for verdict in self.verdicts)

    @property
    def anatomy(self) -> Anatomy | None:
        return self.verdicts[self.used[0]].anatomy

    @property
    def measurements(self) -> Measurements:
        return self.anatomy.measurements if self.anatomy else Measurements()

    @property
    def not_shown(self) -> list[str]:
        return list(self.anatomy.not_shown) if self.anatomy else []

    def projection(self, picture: int) -> Projection | None:
        """By the pixels. The tags can only make it AP."""
        verdict = self.verdicts[picture]
        return "AP" if verdict.view == "frontal" and self.study.projection == "AP" else verdict.projection

    @property
    def group(self) -> str:
        bedside = self.study.projection == "AP" or any(self.projection(at) == "AP" for at in self.used)
        return group("AP" if bedside else "PA", [self.verdicts[at].view for at in self.read])

    def predictors(self, detection: Detection) -> Floats:
        """An AP film magnifies the heart, so its ratio counts for nothing."""
        ratio = self.measurements.cardiothoracic_ratio if self.projection(self.used[0]) == "PA" else None
        return predictors(detection.logits, ratio)

    def map(self, detection: Detection, finding: str) -> Map:
        """On the frontal film."""
        return Map.of(detection.maps[: len(detection.maps) // 2, list(self.manifest.findings).index(finding)])

    def findings(self, detection: Detection) -> dict[str, Finding]:
        manifest = self.manifest
        if not manifest.has_topics:
            return {}
        thresholds = manifest.calibration.thresholds(len(self.read))
        found = thresholds.decide(manifest.findings, self.predictors(detection), not self.not_shown, self.group)
        named = [name for name, finding in found.items() if finding.present and manifest.has_places]
        return found | {name: self._placed(name, found[name], self.map(detection, name)) for name in named}

    def _placed(self, name: str, finding: Finding, heat: Map) -> Finding:
        rules: PlaceRules = self.manifest.calibration.places
        finding = replace(finding, boxes=heat.boxes())
        if not (self.anatomy and self.manifest.findings[name].sided):
            return finding
        (side, across), (zone, down) = heat.side(self.anatomy), heat.zone(self.anatomy)
        if rules.side_from and across >= rules.side_from and not self.mirrored:
            finding = replace(finding, side=side)
        if rules.zone_from and down >= rules.zone_from and self.manifest.findings[name].region == "lungs":
            finding = replace(finding, zone=zone)
        return finding

    @property
    def may_be_cleared(self) -> bool:
        """Every film was used, and shows the lungs whole and the right way round."""
        return self.study.routine and len(self.used) == len(self.verdicts) and not (self.mirrored or self.not_shown)

    def triage(self, findings: Mapping[str, Finding]) -> Triage:
        if findings and findings[NO_FINDING].present is False:
            return "abnormal"
        answered = not unanswered(self.study.indication, findings, self.manifest.findings)
        clears = self.manifest.calibration.thresholds(len(self.read)).clears(findings, self.group)
        return "likely normal" if self.may_be_cleared and answered and clears else "review"
