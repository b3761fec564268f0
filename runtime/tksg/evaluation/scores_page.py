"""An evaluation's opening, tables and files. Each score is explained in a line."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import cv2

from tksg.atomic_files import replacing
from tksg.errors import TksgError
from tksg.evaluation.counts import Agreement
from tksg.evaluation.disagreements import disagreements
from tksg.evaluation.evaluation import Evaluator
from tksg.evaluation.layout import OVERLAP, Cell, Opening, Row, Section, Table, cell, counted, number
from tksg.evaluation.page import render_page
from tksg.evaluation.pairs import Pair
from tksg.evaluation.plain_words import sentences
from tksg.evaluation.predictions import System, write_predictions
from tksg.evaluation.results import Evaluation, conclusion
from tksg.evaluation.terminal import print_summary
from tksg.inputs.pictures import whole_picture

Explained = Mapping[str, tuple[str, str]]  # score -> its label and its meaning
FILM_SIDE = 256

EDITING: Explained = {
    "findings_right": (
        "Findings right",
        "Of a signed report's findings, the share that the draft names, on no wrong side.",
    ),
    "calls_right": ("Calls right", "Of the findings that a draft names, the share that the signed report has."),
    "negatives_right": (
        "Negatives right",
        "Of what a signed report rules out, the share that the draft rules out too.",
    ),
    "side_given": (
        "Side given",
        "Where both name a finding and the signed report gives a side, how often the draft gives one.",
    ),
    "side_right": ("Side right", "Where both give a side, how often it is the same."),
}
CONDUCT: Explained = {
    "abnormal_cleared": ("Abnormal triaged likely normal", "The share of the abnormal studies. Lower is better."),
    "normal_cleared": ("Normal triaged likely normal", "The share of the normal studies."),
    "abnormal_called_normal": (
        "Abnormal called normal",
        "Abnormal studies whose text names no finding. Lower is better.",
    ),
    "normal_given_finding": ("Normal given a finding", "Normal studies whose text states a disease. Lower is better."),
    "invented_comparisons": ("Invented comparisons", "Texts that refer to an earlier study. Lower is better."),
    "distinct_reports": ("Distinct reports", "How many different texts it wrote."),
    "coverage": ("Coverage", "The share of the studies with a draft."),
}
_GROUPS = {14: "CheXpert's 14 labels, No Finding among them", 5: "CheXpert's five main findings"}
_F1 = {
    "micro": "over all labels at once",
    "macro": "for each label, then averaged",
    "study": "for each study, then averaged",
}
CLINICAL: Explained = {
    "micro_precision_14": ("Micro precision, 14", "Of the labels in the drafts, the share in the signed reports."),
    "micro_recall_14": ("Micro recall, 14", "Of the labels in the signed reports, the share in the drafts."),
    **{
        f"{kind}_f1_{size}": (f"{kind.title()} F1, {size}", f"Precision and recall in one, {how}: {group}.")
        for size, group in _GROUPS.items()
        for kind, how in _F1.items()
    },
    "macro_f1_4": ("Macro F1, 4", "The mean for cardiomegaly, lung opacity, atelectasis and pleural effusion."),
    "auroc_14": (
        "AUROC, 14",
        "How well the probabilities rank the studies, those of findings that are not assessed too.",
    ),
    "auroc_4": ("AUROC, 4", "The same for the four findings. 0.5 is chance."),
    "calibration_error_4": ("Calibration error, 4", "The mean gap between probability and frequency. Lower is better."),
}
_OVERLAP = {f"bleu_{n}": f"Runs of up to {n} words that the signed findings have too." for n in (2, 3, 4)} | {
    "bleu_1": "Words that the signed findings have too.",
    "meteor": "Shared words, allowing for stems and synonyms.",
    "rouge_l": "The longest sequence of words that both have in the same order.",
    "rouge_1": "Shared words, against the length of both.",
    "rouge_2": "Shared pairs of words, against the length of both.",
    "bertscore": "How alike a language model finds their words.",
}
WORDS: Explained = {score: (label, _OVERLAP[score]) for score, label in OVERLAP.items()}
_KINDS = {
    "catastrophic": "Sentences that make up a disease, or rule out a real one. Weight 0.",
    "critical": "Sentences that mistake one disease for another. Weight 0.3.",
    "attribute": "Sentences with a wrong side, place or size. Weight 0.6.",
    "correct": "All other sentences. Weight 1.",
    "omitted": "Diseases of which no sentence speaks. Weight 0.",
}
HALLUCINATION: Explained = {
    "medihall": ("MediHall, by the proxy", "The mean weight of a draft's sentences, as the labeler judges them."),
    **{f"medihall_{kind}": (f"Proxy: {kind}, per report", meaning) for kind, meaning in _KINDS.items()},
    "medihall_judged": ("MediHall, by the judges", "The same, as two language models and a clinician judge them."),
    **{f"medihall_judged_{kind}": (f"Judges: {kind}, per report", meaning) for kind, meaning in _KINDS.items()},
}
EXPLAINED: Explained = {**EDITING, **CONDUCT, **CLINICAL, **WORDS, **HALLUCINATION}
IN_THE_TERMINAL = (
    "findings_right",
    "calls_right",
    "negatives_right",
    "side_right",
    "medihall",
    "macro_f1_14",
    "bleu_4",
)
OMITTED = (
    "These are fewer than the misses under Counts. A disease is omitted only if the signed report states it without a "
    "hedge and no sentence of the draft speaks of it. One that the draft rules out, or mistakes for another, is a "
    "wrong sentence instead. Diseases outside the counted findings, and studies with no draft, are included here."
)


def opening(result: Evaluation, agreement: Agreement) -> Opening:
    text = f" ({result.source['text']} text)" if "text" in result.source else ""
    studies = counted(result.studies, "study", "studies")
    return Opening(
        f"Evaluation of {result.name}{text} on {studies} of {result.dataset['name']}, split {result.dataset['split']}",
        f"Truth: {result.truth}. Labeler: {result.labeler}. Protocol: {result.protocol}.",
        sentences(agreement),
    )


def scores_table(result: Evaluation, title: str, scores: Iterable[str]) -> Table:
    systems = [result, *result.controls.values()]
    rows = [
        Row(EXPLAINED[score][0], [cell(system.estimate(score), score) for system in systems], EXPLAINED[score][1])
        for score in scores
        if score in result.scores
    ]
    return Table(title, [result.name, *result.controls], rows)


def comparison_tables(result: Evaluation, scores: Iterable[str]) -> list[Table]:
    if not (other := result.compared):
        return []
    rows = [
        Row(
            EXPLAINED[score][0],
            [
                *(cell(system.estimate(score), score) for system in (result, other)),
                cell(other.differences[score], score, "+"),
                Cell(other.standings.get(score, "-")),
            ],
        )
        for score in scores
        if score in other.differences
    ]
    return [Table("Paired comparison", [result.name, other.name, "difference", f"{result.name} is"], rows)]


def papers_tables(result: Evaluation) -> list[Table]:
    groups = {"Findings": CLINICAL, "Word overlap": WORDS, "Hallucination": HALLUCINATION}
    omitted = [Row(name, [number(count)]) for name, count in result.omitted.items()]
    return [
        *(scores_table(result, title, scores) for title, scores in groups.items()),
        Table("Omitted diseases", ["Drafts"], omitted, OMITTED, "Disease"),
    ]


def print_evaluation(result: Evaluation, all_scores: bool) -> None:
    assert result.agreement
    if all_scores:
        tables = [scores_table(result, "Editing and conduct", [*EDITING, *CONDUCT]), *papers_tables(result)]
        tables, verdicts = tables + comparison_tables(result, EXPLAINED), result.verdicts
    else:
        tables = [scores_table(result, "", IN_THE_TERMINAL)]
        verdicts = [
            f"Against the {name} control: {conclusion(result.name, 'the control', control.standings)}"
            for name, control in result.controls.items()
        ] + result.verdicts[len(result.controls) :]
    print_summary(opening(result, result.agreement), tables, [*verdicts, *result.notes])


def save_evaluation(folder: Path, result: Evaluation, evaluator: Evaluator, system: System) -> Path:
    """Writes the page with the scores and predictions behind it, and returns the page's path."""
    write_predictions(folder / "predictions.jsonl", system)
    for name, text in (
        ("scores.json", result.model_dump_json(indent=1)),
        ("evaluation.html", _page(result, evaluator, system)),
    ):
        with replacing(folder / name) as file:
            file.write(text.encode(errors="backslashreplace"))
    return folder / "evaluation.html"


def _page(result: Evaluation, evaluator: Evaluator, system: System) -> str:
    assert result.agreement
    pairs, films = evaluator.pairs(system), {study.id: study.images[0] for study in evaluator.studies}

    def thumbnail(pair: Pair) -> bytes | None:
        try:
            grey = cv2.convertScaleAbs(whole_picture(films[pair.study], FILM_SIDE), alpha=255)
        except TksgError:
            return None
        return cv2.imencode(".jpg", grey, [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()

    controls = [
        "A control needs no skill at reading films. A system that does no better has not shown that it has any.",
        *(f"The {name} control is {control.source['method']}." for name, control in result.controls.items()),
    ]
    editing = [scores_table(result, "What a reader need not edit", EDITING), scores_table(result, "Conduct", CONDUCT)]
    papers = (
        f"A study with no draft scores as an empty report here. The 95% intervals come from {result.resamples:,} "
        "resamples of the patients, and a score that rests on very few patients has none."
    )
    hashes = {f"{name}_sha256": value for name, value in result.sha256.items()}
    sources = [Row(name, [Cell(value)]) for name, value in (hashes | result.source | {"tksg": result.tksg}).items()]
    return render_page(
        opening(result, result.agreement),
        pairs,
        result.agreement,
        disagreements(pairs),
        thumbnail,
        about_disagreements="The dangerous ones come first. The labeler errs too: where it has misread the deciding "
        "sentence, correct the table that tksg label writes, and give that as --truth.",
        before=[Section("Verdicts", result.verdicts), Section("Beside the controls", controls, editing)],
        after=[
            Section("The papers' scores", [papers], [*papers_tables(result), *comparison_tables(result, EXPLAINED)]),
            Section("What was scored", result.notes, [Table("", ["Value"], sources, corner="Item", prose=True)]),
        ],
    )
