"""A site's stored drafts against its signed reports. It runs no model and reads no film."""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Literal

from pydantic import BaseModel

from tksg.datasets.examples import plain_id
from tksg.datasets.joining import OTHER_PATIENT, Imaged, join
from tksg.datasets.ris import LeftOut, RisExport, SignedReport
from tksg.errors import TksgError, listing
from tksg.evaluation.counts import Agreement, agreement
from tksg.evaluation.disagreements import Disagreement, disagreements
from tksg.evaluation.drift import LEAST_STUDIES, drift_warnings, week_of, weekly_outcomes
from tksg.evaluation.layout import counted
from tksg.evaluation.pairs import OUTCOMES, WEEK, Pair, Pairs, Signed, outcome_of, text_of
from tksg.evaluation.reader_verdicts import Rows, with_verdicts
from tksg.findings import FINDINGS
from tksg.language.labeler import Labeler, summarise
from tksg.records import Record

AGE_LIMITS = (18, 40, 60, 80)
AGE_BANDS = ("0 to 17", "18 to 39", "40 to 59", "60 to 79", "80 or more")
SECOND_DRAFT = "Another draft has the same accession number and patient. The more worrying one is counted."


class AuditResult(BaseModel):
    """What `--json` prints and audit.json stores."""

    version: Literal[1] = 1
    tksg: str
    drafts: str  # the names of the folder and the table
    reports: str
    columns: dict[str, str]  # role -> the table's column that was taken for it
    labeler: str
    models: dict[str, int]  # name and hash -> its records
    studies: int  # that have a record and a signed report
    agreement: Agreement
    disagreements: dict[str, int]  # by kind
    verdicts: int  # a reader's, that were applied
    weeks: dict[str, dict[str, int]]  # Monday -> outcome -> records, whether they have a signed report or not
    drift: list[str] | None  # None where there are too few dated studies to tell
    left_out: list[LeftOut]
    warnings: list[str]


@dataclass(frozen=True)
class Audit:
    result: AuditResult
    records: Mapping[str, Record]  # by a pair's `study`
    pairs: Pairs
    disagreements: list[Disagreement]
    written: Rows


def audit(
    drafts: Sequence[Record],
    export: RisExport,
    written: Rows,
    labeler: Labeler,
    *,
    names: tuple[str, str],
    progress: Callable[[int, int], None],
) -> Audit:
    """`written` holds the readers' verdicts, and `names` those of the folder and the table."""
    records: dict[str, Record] = {}
    for record in drafts:  # a service may hold two patients' films under one study
        records[f"{record.study} ({len(records)})" if record.study in records else record.study] = record
    joined = join(export, (Imaged(key, r.accession or "", r.patient_id or "") for key, r in records.items()))
    matched, seconds = _one_for_each_accession(records, joined.reports)
    left_out = [*joined.left_out, *seconds]
    if not matched:
        example = f" The first, {left_out[0].accession}: {left_out[0].reason}" if left_out else ""
        raise TksgError(
            " ".join([f"No draft in {names[0]} has a signed report in {names[1]}.{example}", *joined.notes])
        )
    read = []
    for done, (key, report) in enumerate(matched.items(), 1):
        read.append(_pair(key, records[key], report, labeler))
        progress(done, len(matched))
    corrected, applied = with_verdicts(read, written)
    pairs = Pairs(corrected)
    found = disagreements(pairs)
    models = Counter(f"{record.model.name} {record.model.hash}" for record in drafts)
    lapsed = sum(bool(row["verdict"]) for row in written.values()) - len(applied)
    result = AuditResult(
        tksg=version("tksg"),
        drafts=names[0],
        reports=names[1],
        columns=export.columns,
        labeler=labeler.name,
        models=models,
        studies=len(pairs),
        agreement=agreement(pairs),
        disagreements=Counter(one.kind for one in found),
        verdicts=len(applied),
        weeks=weekly_outcomes(drafts),
        drift=drift_warnings(drafts),
        left_out=left_out,
        warnings=[*joined.notes, *_warnings(pairs, left_out, len(models), lapsed)],
    )
    return Audit(result, records, pairs, found, written)


def _one_for_each_accession(
    records: Mapping[str, Record], reports: dict[str, SignedReport]
) -> tuple[dict[str, SignedReport], list[LeftOut]]:
    """One order may have been filmed as two DICOM studies, and its report must not count twice."""
    keys = defaultdict(list)
    for key, report in reports.items():
        keys[report.accession, report.patient].append(key)
    chosen, seconds = {}, []
    for own in keys.values():
        first, *others = sorted(own, key=lambda key: OUTCOMES.index(outcome_of(records[key])))
        chosen[first] = reports[first]
        seconds += [LeftOut(reports[first].accession, SECOND_DRAFT)] * len(others)
    return chosen, seconds


def _pair(key: str, record: Record, report: SignedReport, labeler: Labeler) -> Pair:
    sentences = labeler.sentences(report.text)
    frontal = next((image for image in record.images if image.used and image.view != "lateral"), None)
    groups = {
        "projection": (frontal and frontal.projection) or "",
        "sex": record.sex or "",
        "age": "" if record.age is None else AGE_BANDS[bisect(AGE_LIMITS, record.age)],
        WEEK: week_of(record),
    }
    return Pair(
        key,
        plain_id(record.patient_id or report.patient) or f"the patient of {report.accession}",
        record.accession or report.accession,
        outcome_of(record),
        text_of(record),
        record.findings,
        Signed.labelled(report.text, sentences, summarise(sentences)),
        groups,
    )


def _warnings(pairs: Pairs, left_out: Sequence[LeftOut], models: int, lapsed: int) -> list[str]:
    warnings = []
    if others := [entry.accession for entry in left_out if entry.reason == OTHER_PATIENT]:
        warnings.append(f"Left out, since the report has another patient id than the images: {listing(others)}.")
    if len(pairs) < LEAST_STUDIES:
        warnings.append(f"With {counted(len(pairs), 'study', 'studies')}, these counts tell very little.")
    if unread := [pair.accession for pair in pairs if pair.signed.normal is None]:
        warnings.append(
            f"It is unknown what {counted(len(unread), 'signed report')} found, and none of them counts as normal: "
            f"{listing(unread)}. The labeler reads English, and --vocabulary adds your terms."
        )
    assessed = {name for pair in pairs for name, found in pair.findings.items() if found.state != "not assessed"}
    if foreign := sorted(assessed - set(FINDINGS)):
        warnings.append(f"The model assesses findings that this tksg does not count: {', '.join(foreign)}.")
    if models > 1:
        warnings.append(f"The drafts are by {models} different models, and are counted together.")
    if lapsed:
        warnings.append(f"Verdicts that are kept but not used, as their report has changed or is not here: {lapsed}.")
    return warnings
