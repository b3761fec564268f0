"""A manifest from a folder's studies and a RIS export."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from tksg.datasets.joining import Imaged, Joined, join
from tksg.datasets.ris import LeftOut, RisExport, SignedReport
from tksg.inputs.eligibility import Rule, ruled_out
from tksg.inputs.grouping import Study
from tksg.inputs.sources import Source
from tksg.tables import write_table

HEADER = ("study", "image", "report", "patient", "accession", "study_datetime", "indication")
LEFT_OUT_HEADER = ("accession", "left out because")


def left_out_path(manifest: Path) -> Path:
    return manifest.with_name(f"{manifest.stem}.left-out.csv")


def write_manifest(studies: Sequence[Study], export: RisExport, out: Path, ignored: Collection[Rule] = ()) -> Joined:
    """Writes the manifest, if anything joins, and beside it what is left out. The result is keyed by its study ids."""
    films, unusable = dict[str, list[Source]](), []
    for study in studies:
        problems = ruled_out(study.sources, ignored)
        usable = [source for source in study.sources if source not in problems]
        if usable and not study.doubts:
            films[study.id] = usable
        else:
            reason = study.doubts[0] if usable else next(iter(problems.values())).reason
            unusable.append(LeftOut(study.accession or study.sources[0].path, reason))
    joined = join(export, (Imaged(s.id, s.accession or "", s.patient_id or "") for s in studies))
    orders = defaultdict[SignedReport, list[Study]](list)  # one order may have been filmed as several DICOM studies
    for study in studies:
        if study.id in films and study.id in joined.reports:
            orders[joined.reports[study.id]].append(study)

    named = {left.accession for left in unusable} | {study.id for study in studies if study.id not in films}
    first_paths = {study.id: study.sources[0].path for study in studies if not study.accession}
    others = (left for left in joined.left_out if left.accession not in named)
    left_out = [*unusable, *(LeftOut(first_paths.get(left.accession, left.accession), left.reason) for left in others)]
    result, rows, folder = Joined({}, left_out, joined.notes), [], out.parent.resolve()
    for report, own in orders.items():
        first = own[0]
        name = first.accession if first.accession and first.accession not in result.reports else first.id
        result.reports[name] = report
        about = (
            report.text,
            first.patient_id or report.patient,
            first.accession,
            first.study_datetime,
            report.indication,
        )
        sources = sorted((source for study in own for source in films[study.id]), key=_frontal_first)
        rows += [(name, _place(Path(source.path), folder), *about) for source in sources]
    if rows:
        write_table(out, HEADER, rows)
    write_table(left_out_path(out), LEFT_OUT_HEADER, ((left.accession, left.reason) for left in left_out))
    return result


def _frontal_first(source: Source) -> tuple[bool, bool, int, str, str]:
    """Where no tag tells, the frontal film is the one that was taken first."""
    tags = source.tags
    return tags.lateral, not tags.projection, tags.derivation, tags.acquired, source.path


def _place(image: Path, folder: Path) -> str:
    """From the manifest's folder where it can be, so that the two can move together."""
    return image.relative_to(folder).as_posix() if image.is_relative_to(folder) else str(image)
