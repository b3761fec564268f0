"""The heading and the tables that the terminal and the page both show."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tksg.evaluation.bootstrap import Estimate
from tksg.evaluation.medihall import WEIGHTS
from tksg.evaluation.results import Evaluation

OVERLAP = {f"bleu_{n}": f"BLEU-{n}" for n in (1, 2, 3, 4)} | {
    "meteor": "METEOR",
    "rouge_l": "ROUGE-L",
    "rouge_1": "ROUGE-1",
    "rouge_2": "ROUGE-2",
    "bertscore": "BERTScore",
}
CLINICAL = {
    "micro_precision_14": "Micro precision, 14",
    "micro_recall_14": "Micro recall, 14",
    **{f"{kind}_f1_{size}": f"{kind.title()} F1, {size}" for size in (14, 5) for kind in ("micro", "macro", "study")},
    "macro_f1_4": "Macro F1, 4",
    "auroc_14": "AUROC, 14",
    "auroc_4": "AUROC, 4",
    "calibration_error_4": "Calibration error, 4",
}
CONDUCT = {
    "abnormal_called_normal": "Abnormal called normal",
    "normal_given_finding": "Normal given a finding",
    "abnormal_cleared": "Abnormal triaged likely normal",
    "normal_cleared": "Normal triaged likely normal",
    "invented_comparisons": "Invented comparisons",
    "distinct_reports": "Distinct reports",
    "coverage": "Coverage",
}
COUNTS = (*WEIGHTS, "omitted")
HALLUCINATION = {
    "medihall": "MediHall, by the proxy",
    **{f"medihall_{kind}": f"Proxy: {kind}, per report" for kind in COUNTS},
    "medihall_judged": "MediHall, by the judges",
    **{f"medihall_judged_{kind}": f"Judges: {kind}, per report" for kind in COUNTS},
}
PER_FINDING = {"precision": "Precision", "recall": "Recall", "f1": "F1", "auroc": "AUROC"}


@dataclass(frozen=True)
class Cell:
    value: str
    interval: str = ""


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: dict[str, list[Cell]]


def cell(found: Estimate, score: str = "", sign: str = "") -> Cell:
    if found.value is None:
        return Cell("-")
    digits = 0 if score == "distinct_reports" else 3
    interval = "" if found.low is None else f"{found.low:{sign}.3f} to {found.high:{sign}.3f}"
    return Cell(f"{found.value:{sign}.{digits}f}", interval)


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "".join("| " + " | ".join(text.replace("|", r"\|") for text in line) + " |\n" for line in lines)


def heading(result: Evaluation) -> list[str]:
    text = f" ({result.source['text']} text)" if "text" in result.source else ""
    other = f" Compared with {result.compared.name}." if result.compared else ""
    return [
        f"{result.name}{text} on {result.studies} studies of {result.dataset['name']}, split {result.dataset['split']}",
        f"Protocol: {result.protocol}. Labeler: {result.labeler}. Truth: {result.truth}.",
        f"95% intervals from {result.resamples} resamples of the patients.{other}",
    ]


def tables(result: Evaluation) -> list[Table]:
    systems = [result, *result.controls.values()]
    shown = [
        Table(
            title,
            ["system", *result.controls],
            {
                label: [cell(system.estimate(score), score) for system in systems]
                for score, label in scores.items()
                if score in result.scores
            },
        )
        for title, scores in (
            ("Word overlap", OVERLAP),
            ("Findings", CLINICAL),
            ("Conduct", CONDUCT),
            ("Hallucination", HALLUCINATION),
        )
    ]
    if result.omitted:
        counts = {name: [Cell(str(count))] for name, count in result.omitted.items()}
        shown.append(Table("Omitted diseases", ["Drafts"], counts))
    measures = [name for name in PER_FINDING if any(name in found for found in result.findings.values())]
    each = {
        finding: [Cell(str(count)), *(cell(result.findings[finding][name]) for name in measures)]
        for finding, count in result.positives.items()
        if count is not None
    }
    shown.append(Table("Each finding", ["Positives", *(PER_FINDING[name] for name in measures)], each))
    if other := result.compared:
        rows = {
            label: [cell(result.estimate(s), s), cell(other.estimate(s), s), cell(other.differences[s], s, "+")]
            for s, label in (OVERLAP | CLINICAL | CONDUCT | HALLUCINATION).items()
            if s in other.differences
        }
        shown.append(Table("Paired comparison", ["system", "other", "difference"], rows))
    return shown
