"""Open-i's XML files: one report each, with its MeSH codes and the names of its images."""

from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from tksg.errors import TksgError


@dataclass(frozen=True)
class Citation:
    id: str
    findings: str
    impression: str
    codes: list[str]  # the main headings, as in the column Problems of Kaggle's table
    images: list[str]


def read_citations(folder: Path) -> list[Citation]:
    return [_citation(path) for path in sorted(folder.glob("[!.]*.xml"))]


def _citation(path: Path) -> Citation:
    try:
        root = ElementTree.parse(path).getroot()
    except ElementTree.ParseError as error:
        raise TksgError(f"{path} is not well-formed XML: {error}. Unpack it again.") from error
    if (name := root.find("uId")) is None:
        raise TksgError(f"{path} is not one of Open-i's reports: it has no uId. Move it out of the folder.")
    texts = {text.get("Label"): (text.text or "").strip() for text in root.iter("AbstractText")}
    return Citation(
        name.get("id", path.stem),
        texts.get("FINDINGS", ""),
        texts.get("IMPRESSION", ""),
        [(code.text or "").partition("/")[0] for code in root.iterfind("MeSH/major")],
        [image.get("id", "") for image in root.iter("parentImage")],
    )
