"""An evaluation as one HTML page that needs no script and no network, with its plots and worst cases."""

from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import numpy as np
from jinja2 import Environment, StrictUndefined

from tksg.arrays import Doubles
from tksg.atomic_files import replacing
from tksg.evaluation.clinical import DISEASES, NORMAL, bins
from tksg.evaluation.evaluation import Evaluator
from tksg.evaluation.layout import cell, heading, tables
from tksg.evaluation.predictions import System, write_predictions
from tksg.evaluation.protocols import tokenize
from tksg.evaluation.results import Evaluation
from tksg.evaluation.text import rouge_l
from tksg.findings import FINDINGS
from tksg.records import NOTICE

WORST = 20


@dataclass(frozen=True)
class Plot:
    finding: str
    roc: list[tuple[float, float]]  # (false positive rate, sensitivity)
    reliability: list[tuple[float, float, int]]  # each bin's (mean probability, share of positives, studies)


@dataclass(frozen=True)
class Mistake:
    study: str
    missed: list[str]
    invented: list[str]
    reference: str
    report: str


def plot(finding: str, truth: Doubles, probability: Doubles) -> Plot | None:
    known = ~np.isnan(truth + probability)
    truth, probability = truth[known], probability[known]
    if len(set(truth)) < 2:
        return None
    step = np.unique(-probability, return_inverse=True)[1]
    x, y = (np.bincount(step, side).cumsum() / side.sum() for side in (1 - truth, truth))
    members = [member for member in bins(truth, probability).T > 0 if member.any()]
    reliability = [(probability[member].mean(), truth[member].mean(), member.sum()) for member in members]
    return Plot(finding, [(0, 0), *zip(x.tolist(), y.tolist(), strict=True)], reliability)


def worst_cases(evaluator: Evaluator, system: System) -> list[Mistake]:
    """Most wrong findings first, a false all-clear counting as one, then least overlap."""
    reports = [prediction.text for prediction in system.predictions]
    truth, said = evaluator.truth.named, evaluator.marks(reports).named
    missed, invented = (truth == 1) & (said == 0), (truth == 0) & (said == 1)
    wrong = (missed | invented)[:, DISEASES].sum(1) + invented[:, NORMAL]
    overlap = rouge_l(evaluator.references, [tokenize(report) for report in reports])
    return [
        Mistake(
            evaluator.ids[at],
            [FINDINGS[finding] for finding in DISEASES if missed[at, finding]],
            [FINDINGS[finding] for finding in (*DISEASES, NORMAL) if invented[at, finding]],
            evaluator.reports[at],
            reports[at],
        )
        for at in np.lexsort((overlap, -wrong))[:WORST]
        if wrong[at]
    ]


def render_page(result: Evaluation, evaluator: Evaluator, system: System) -> str:
    plots = map(plot, FINDINGS, evaluator.truth.named.T, system.probabilities().T)
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    return environment.from_string((files("tksg.evaluation") / "page.html").read_text(encoding="utf-8")).render(
        result=result,
        notice=NOTICE,
        heading=heading(result),
        tables=tables(result),
        plots=[found for found in plots if found],
        mistakes=worst_cases(evaluator, system),
        cell=cell,
    )


def save_evaluation(folder: Path, result: Evaluation, evaluator: Evaluator, system: System) -> Path:
    """Writes the page with the scores and predictions behind it, and returns the page's path."""
    write_predictions(folder / "predictions.jsonl", system)
    for name, text in (
        ("scores.json", result.model_dump_json(indent=1)),
        ("evaluation.html", render_page(result, evaluator, system)),
    ):
        with replacing(folder / name) as file:
            file.write(text.encode())
    return folder / "evaluation.html"
