"""Where a data set says that its findings lie: drawn boxes, and the sides and zones that reports and codes name."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tksg.datasets.examples import Example
from tksg.errors import TksgError
from tksg.findings import TABLE
from tksg.language.labeler import Labeler
from tksg.records import Box
from tksg.tables import columns, read_table

BOXES, NIH_BOXES, NIH_SIDE = "boxes.csv", "BBox_List_2017.csv", 1024
EDGES = ("left", "top", "right", "bottom")
SIDES = ("left", "right", "bilateral")
MESH_ZONES = {"lower": {"base", "lower lobe", "costophrenic angle"}, "upper": {"apex", "upper lobe"}}


@dataclass(frozen=True)
class Place:
    """Of one finding, in the study's first image."""

    finding: str
    side: str | None = None  # the patient's
    zone: str | None = None
    box: Box | None = None


def read_places(dataset: Path, examples: Sequence[Example], table: Path | None = None) -> list[list[Place]]:
    """For each study. A table of MeSH codes is preferred to the report, for the studies that it has."""
    boxes, labeler = read_boxes(dataset if dataset.is_dir() else dataset.parent), Labeler()
    coded = table and table.is_file() and {"id", "mesh"} <= columns(table)
    codes = {row["id"]: row["mesh"] for row in read_table(table, ["id"])} if table and coded else {}
    return [
        [*boxes.get(study.id, ()), *(_coded(codes[study.id]) if study.id in codes else _worded(study, labeler))]
        for study in examples
    ]


def read_boxes(folder: Path) -> dict[str, list[Place]]:
    """By study, from the folder's boxes.csv or from ChestX-ray14's own list."""
    found = defaultdict(list)
    if (path := folder / BOXES).is_file():
        names = {name.lower(): name for name in TABLE}
        for row in read_table(path, ["study", "finding", *EDGES]):
            if row["finding"].lower() not in names:
                raise TksgError(f"{path}: {row['finding']!r} is not a finding. Choose among: {', '.join(TABLE)}.")
            box = _box(path, row["study"], [row[edge] for edge in EDGES])
            found[row["study"]].append(Place(names[row["finding"].lower()], box=box))
    elif (path := folder / NIH_BOXES).is_file():
        for row in read_table(path, ["image index", "finding label"]):
            x, y, width, height = (float(row[name]) / NIH_SIDE for name in ("bbox [x", "y", "w", "h]"))
            label = row["finding label"].lower().replace("infiltrate", "infiltration")
            places = (Place(name, box=[x, y, x + width, y + height]) for name in TABLE if label in TABLE[name].nih)
            found[Path(row["image index"]).stem] += places
    return found


def _box(path: Path, study: str, cells: Sequence[str]) -> Box:
    problem = TksgError(f"{path}: the box of study {study} must be four fractions of the image: {', '.join(EDGES)}.")
    try:
        left, top, right, bottom = (float(cell.replace(",", ".")) for cell in cells)
    except ValueError:
        raise problem from None
    if not (0 <= left < right <= 1 and 0 <= top < bottom <= 1):
        raise problem
    return [left, top, right, bottom]


def _coded(cell: str) -> Iterator[Place]:
    for code in cell.lower().split(";"):
        heading, *qualifiers = map(str.strip, code.split("/"))
        side = next((side for side in SIDES if side in qualifiers), None)
        zone = next((zone for zone, words in MESH_ZONES.items() if words.intersection(qualifiers)), None)
        yield from (Place(name, side, zone) for name, row in TABLE.items() if side and heading in row.mesh)


def _worded(study: Example, labeler: Labeler) -> list[Place]:
    mentions = (mention for sentence in labeler.sentences(study.whole_report) for mention in sentence.mentions)
    return [Place(m.finding, m.side, m.zone) for m in mentions if m.state == "positive" and m.side]
