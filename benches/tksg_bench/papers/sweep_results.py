"""A sweep's results as the paper's tables II and III and its figure 3."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from matplotlib.figure import Figure

from tksg.bundle.manifest import WITH_KEYWORDS, WITH_TOPICS
from tksg.evaluation.layout import OVERLAP, markdown
from tksg.evaluation.layout import cell as shown
from tksg.evaluation.results import Evaluation, Scored

WORDS = ("bleu_1", "bleu_2", "bleu_3", "bleu_4", "meteor", "rouge_l")
CLINICAL = {"study_precision_14": "P", "study_recall_14": "R", "study_f1_14": "F1"}
MORE = {"macro_f1_4": "Macro F1, four findings", "auroc_4": "AUROC, four findings", "distinct_reports": "Distinct"}


@dataclass(frozen=True)
class Cell:
    variant: str
    retriever: str  # empty for a variant with no keywords
    retrieved: int
    keywords: int
    seed: int
    tabled: bool

    @property
    def source(self) -> str:
        return Path(self.retriever).name


@dataclass(frozen=True)
class Outcome:
    cell: Cell
    val_bleu: float
    test: Evaluation | None


def with_interval(scored: Scored, score: str) -> str:
    found = shown(scored.estimate(score), score)
    return f"{found.value} ({found.interval})" if found.interval else found.value


def _mean(runs: Sequence[Scored], score: str) -> float:
    return float(np.mean([np.nan if (value := run.scores.get(score)) is None else value for run in runs]))


def _means(runs: Sequence[Scored], scores: Iterable[str]) -> list[str]:
    return [f"{_mean(runs, score):.3f}".replace("nan", "-") for score in scores]


def tables(outcomes: Sequence[Outcome]) -> str:
    """The first two hold means over the seeds, and the third has each run with its intervals."""
    models: dict[tuple[str, str], list[Evaluation]] = defaultdict(list)
    each = []
    for outcome in outcomes:
        if test := outcome.test:
            cell, gain = outcome.cell, test.compared and shown(test.compared.differences["bleu_4"], sign="+")
            models[cell.variant, cell.source].append(test)
            scores = [with_interval(test, score) for score in ("bleu_4", "rouge_l", *MORE)]
            name = f"{cell.variant.upper()} {cell.source}".strip()
            each.append([name, str(cell.seed), *scores, f"{gain.value} ({gain.interval})" if gain else ""])
    first, base = next(iter(models.values()))[0], models.get(("base", ""))
    for name, control in first.controls.items():
        if name != "shuffled":  # that one differs from run to run, and stands in each scores.json
            each.append([f"{name} control", "", *(with_interval(control, s) for s in ("bleu_4", "rouge_l", *MORE)), ""])

    def average_gain(runs: Sequence[Evaluation]) -> str:
        gains = [_mean(runs, s) / _mean(base, s) - 1 for s in WORDS if base and runs is not base and _mean(base, s) > 0]
        return f"{np.mean(gains):+.1%}" if gains else ""

    words = [OVERLAP[score] for score in WORDS]
    second = (
        [f"{variant.upper()} {source}".strip(), *_means(runs, WORDS), average_gain(runs), *_means(runs, CLINICAL)]
        for (variant, source), runs in models.items()
    )
    third = (
        [
            source or "-",
            *("yes" if variant in kind else "no" for kind in (WITH_KEYWORDS, WITH_TOPICS)),
            *_means(runs, WORDS),
        ]
        for (variant, source), runs in sorted(models.items(), key=lambda model: model[0][1])
    )
    return (
        f"{first.studies} test studies. Protocol: {first.protocol}. Truth: {first.truth}.\n\n## Table II\n\n"
        + markdown(["Model", *words, "Average gain", *CLINICAL.values()], second)
        + "\n## Table III\n\n"
        + markdown(["Retriever", "K", "T", *words], third)
        + "\n## Each run, with 95% intervals\n\n"
        + markdown(["Model", "Seed", "BLEU-4", "ROUGE-L", *MORE.values(), "BLEU-4 less BASE's"], each)
    )


def draw_figure(outcomes: Sequence[Outcome], file: BinaryIO) -> None:
    """For each retriever, the val BLEU-4 over N_R and N_K, as a mean over the seeds. A star marks the best."""
    sources = list(dict.fromkeys(outcome.cell.source for outcome in outcomes))
    across, down = (sorted({getattr(o.cell, name) for o in outcomes}) for name in ("retrieved", "keywords"))
    scores = defaultdict(list)
    for outcome in outcomes:
        scores[outcome.cell.source, outcome.cell.keywords, outcome.cell.retrieved].append(outcome.val_bleu)
    grids = np.array([[[np.mean(scores[source, k, r]) for r in across] for k in down] for source in sources])
    figure = Figure((4.6 * len(sources) + 1, 4.2), layout="constrained")
    panels = figure.subplots(1, len(sources), squeeze=False)[0]
    for axes, source, grid in zip(panels, sources, grids, strict=True):
        axes.imshow(grid, "Blues", vmin=grids.min(), vmax=2 * grids.max() - grids.min() + 1e-6, origin="lower")
        axes.set_aspect("auto")
        for (row, column), value in np.ndenumerate(grid):
            axes.text(column, row, f"{value:.3f}" + "\n★" * bool(value == grid.max()), ha="center", va="center")
        axes.set_xticks(range(len(across)), map(str, across))
        axes.set_yticks(range(len(down)), map(str, down))
        axes.set(xlabel="retrieved reports, $N_R$", ylabel="keywords, $N_K$")
        axes.set_title(source, parse_math=False)
    figure.suptitle("BLEU-4 on the val split")
    figure.savefig(file, format="png", dpi=130)
