"""The parts of which the audit's and the evaluation's pages, and their summaries in the terminal, are made."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tksg.evaluation.bootstrap import Estimate

OVERLAP = {f"bleu_{n}": f"BLEU-{n}" for n in (1, 2, 3, 4)} | {
    "meteor": "METEOR",
    "rouge_l": "ROUGE-L",
    "rouge_1": "ROUGE-1",
    "rouge_2": "ROUGE-2",
    "bertscore": "BERTScore",
}


@dataclass(frozen=True)
class Cell:
    value: str
    interval: str = ""


@dataclass(frozen=True)
class Row:
    label: str
    cells: list[Cell]
    meaning: str = ""


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: list[Row]
    note: str = ""
    corner: str = ""  # the heading of the rows' labels
    prose: bool = False  # its cells are text, and not numbers


@dataclass(frozen=True)
class Section:
    title: str
    paragraphs: Sequence[str] = ()
    tables: Sequence[Table] = ()


@dataclass(frozen=True)
class Opening:
    """All that a reader who stops here must know."""

    title: str
    basis: str  # what was compared with what
    sentences: list[str]
    warnings: list[str] = field(default_factory=list)


def cell(found: Estimate, score: str = "", sign: str = "") -> Cell:
    if found.value is None:
        return Cell("-")
    digits = 0 if score == "distinct_reports" else 3
    interval = "" if found.low is None else f"{found.low:{sign}.3f} to {found.high:{sign}.3f}"
    return Cell(f"{found.value:{sign}.{digits}f}", interval)


def percent(value: float) -> str:
    """Only all is 100%, and only none is 0%."""
    if 0 < value < 0.005 or 0.995 <= value < 1:
        return f"{min(max(value, 0.001), 0.999):.1%}"
    return f"{value:.0%}"


def percent_cell(found: Estimate) -> Cell:
    if found.value is None or found.low is None or found.high is None:
        return Cell("-")
    return Cell(percent(found.value), f"{percent(found.low).rstrip('%')} to {percent(found.high).rstrip('%')}")


def number(count: int) -> Cell:
    return Cell(f"{count:,}")


def counted(count: int, one: str, several: str = "") -> str:
    return f"{count:,} {one if count == 1 else several or one + 's'}"


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "".join("| " + " | ".join(text.replace("|", r"\|") for text in line) + " |\n" for line in lines)
