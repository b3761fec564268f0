"""worklist.html: one offline page, with the studies in order of urgency."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import jinja2

from tksg.atomic_files import replacing
from tksg.findings import NO_FINDING
from tksg.records import NOTICE, Record, Skipped

GROUPS = ("failed", "refused", "abnormal", "review", "likely normal")
# What cannot wait comes first. The findings that are not named here follow.
URGENT = ("Pneumothorax", "Edema", "Consolidation", "Pneumonia", "Pleural Effusion", "Lung Lesion", "Lung Opacity")
MAX_SKIPPED = 500  # listed on the page


def write_worklist(
    path: Path, records: Sequence[Record], skipped: Sequence[Skipped], films: Callable[[Record], object]
) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tksg.outputs"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    counts = Counter(map(_group, records))
    reported = [record for record in records if record.status == "reported"]
    page = environment.get_template("worklist.html").generate(
        notice=NOTICE,
        counts={group: counts[group] for group in GROUPS if counts[group]},
        not_assessed=_in_all([record.not_assessed for record in reported]),
        shared_flags=_in_all([record.flags for record in reported]) if len(reported) > 1 else [],
        rows=((r, _group(r), _present(r), _details(r, films(r))) for r in sorted(records, key=urgency)),
        skipped=skipped[:MAX_SKIPPED],
        skipped_count=len(skipped),
    )
    with replacing(path) as file:
        file.writelines(part.encode(errors="backslashreplace") for part in page)


def urgency(record: Record) -> tuple[int, int, float, str]:
    """Sorts by group, then by the most urgent finding that is present, then by the likeliest finding."""
    rank = min((URGENT.index(name) for name in record.present if name in URGENT), default=len(URGENT))
    likeliest = max(
        (f.probability for name, f in record.findings.items() if name not in (NO_FINDING, *record.not_assessed)),
        default=0,
    )
    return GROUPS.index(_group(record)), rank, -likeliest, record.study


def _in_all(lists: Sequence[Sequence[str]]) -> list[str]:
    return [item for item, count in Counter(item for items in lists for item in items).items() if count == len(lists)]


def _group(record: Record) -> str:
    return record.triage or "review" if record.status == "reported" else record.status


def _present(record: Record) -> list[str]:
    return [name for name in record.present if name != NO_FINDING]


def _details(record: Record, films: object) -> dict[str, object]:
    """What the page builds only when a study is shown."""
    return {
        "films": [],
        "findings": [
            (name, round(finding.probability, 2), finding.present)
            for name, finding in record.findings.items()
            if name not in record.not_assessed
        ],
        "notAssessed": record.not_assessed,
        "similar": [(similar.id, round(similar.score, 2)) for similar in record.similar[:5]],
        "chain": list((record.chain or {}).items()),
        "keywords": record.keywords,
        "images": [(i.path, i.view, i.used, i.reason) for i in record.images],
        "model": f"{record.model.name} {record.model.hash[:12]} on {record.backend}",
    }
