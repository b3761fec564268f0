"""Joins studies to their signed reports by accession number, and never across two patients."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tksg.datasets.examples import plain_id
from tksg.datasets.ris import LeftOut, RisExport, SignedReport

NO_ACCESSION = "The images have no accession number."
NO_REPORT = "The study has no report in the table."
NO_STUDY = "The report has no study."
OTHER_PATIENT = "The report has another patient id than the images."
UNCLEAR = "Several patients or reports share the accession number, and no patient id tells them apart."


@dataclass(frozen=True, slots=True)
class Imaged:
    key: str
    accession: str
    patient: str


@dataclass(frozen=True)
class Joined:
    reports: dict[str, SignedReport] = field(default_factory=dict)  # by the study's key
    left_out: list[LeftOut] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def join(export: RisExport, studies: Iterable[Imaged]) -> Joined:
    joined = Joined(left_out=list(export.left_out))
    reports, imaged = defaultdict[str, list[SignedReport]](list), defaultdict[str, list[Imaged]](list)
    for report in export.reports:
        reports[plain_id(report.accession)].append(report)
    for study in studies:
        imaged[plain_id(study.accession)].append(study)
    joined.left_out.extend(LeftOut(study.key, NO_ACCESSION) for study in imaged.pop("", ()))
    explained, pairs = {plain_id(left.accession) for left in export.left_out}, []
    for accession in {**imaged, **reports}:
        own, written = imaged.get(accession, []), reports.get(accession, [])
        found = {study: _match(study, own, written) for study in own}
        pairs += [(study, report) for study, report in found.items() if isinstance(report, SignedReport)]
        failed = [LeftOut(study.accession, why) for study, why in found.items() if isinstance(why, str)]
        if not failed:
            unused = (report for report in written if report not in found.values())
            failed = [LeftOut(report.accession, _why_unused(report, own)) for report in unused]
        if written or accession not in explained:
            joined.left_out.extend(failed)
    joined.reports.update((study.key, report) for study, report in pairs)
    for what, ids in (
        ("accession numbers", [(study.accession, report.accession) for study, report in pairs]),
        (
            "patient ids",
            [(study.patient, report.patient) for study, report in pairs if study.patient and report.patient],
        ),
    ):
        if lost := [(ours, theirs) for ours, theirs in ids if _zeros(ours) != _zeros(theirs)]:
            joined.notes.append(
                f"Leading zeros were lost from {len(lost)} {what}: the images have {lost[0][0]} where the table has "
                f"{lost[0][1]}. They were matched without them."
            )
    if unchecked := sum(not (study.patient and report.patient) for study, report in pairs):
        joined.notes.append(f"The patient could not be checked for {unchecked} studies: one side has no patient id.")
    return joined


def _zeros(name: str) -> int:
    return len(name) - len(name.lstrip("0"))


def _differ(one: str, other: str) -> bool:
    return bool(one and other) and plain_id(one) != plain_id(other)


def _match(study: Imaged, rivals: Sequence[Imaged], reports: Sequence[SignedReport]) -> SignedReport | str:
    """The study's report, or why it has none. All of these have one accession number, but for leading zeros."""
    own = [report for report in reports if not _differ(report.patient, study.patient)]
    if not own:
        return OTHER_PATIENT if reports else NO_REPORT
    own = [report for report in own if report.accession == study.accession] or own
    report, *others = [report for report in own if report.patient and study.patient] or own
    claimants = [rival for rival in rivals if not _differ(rival.patient, report.patient)]
    claimants = [rival for rival in claimants if rival.accession == report.accession] or claimants
    claimants = [rival for rival in claimants if rival.patient == report.patient] or claimants
    if study not in claimants:
        return NO_REPORT
    return UNCLEAR if others or len({(rival.accession, rival.patient) for rival in claimants}) > 1 else report


def _why_unused(report: SignedReport, studies: Sequence[Imaged]) -> str:
    return OTHER_PATIENT if any(_differ(report.patient, study.patient) for study in studies) else NO_STUDY
