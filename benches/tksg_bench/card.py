"""The tables of a model card, from test splits: python -m tksg_bench.card DATASET [OTHER...] [--labels CSV]"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from tksg.arrays import Floats
from tksg.bundle.manifest import Bundle
from tksg.datasets.loading import read_dataset, select_split
from tksg.datasets.places import Place, read_places
from tksg.datasets.truth import dataset_labels
from tksg.datasets.unseen import require_unseen
from tksg.drafting.drafter import Drafter
from tksg.drafting.drafts import Draft
from tksg.evaluation.clinical import auroc
from tksg.evaluation.drafting import draft_all
from tksg.evaluation.layout import markdown
from tksg.findings import FINDINGS, FOUR_FINDINGS, NO_FINDING, TABLE
from tksg.records import Finding

LEAST_POSITIVES = 5
COLUMNS = "Positives", "AUROC", "F1", "Sensitivity", "Precision", "Positives ruled out", "Negatives ruled out"


def f1(named: Floats, truth: Floats) -> float:
    return float(2 * (named * truth).sum() / max(named.sum() + truth.sum(), 1))


def share(part: Sequence[bool] | Floats) -> str:
    return f"{int(np.sum(part))} of {len(part)} ({np.mean(part):.1%})" if len(part) else "none"


def describe(
    found: Sequence[Mapping[str, Finding]], cleared: Sequence[bool], truth: Floats, main: Sequence[str]
) -> tuple[list[list[str]], dict[str, str]]:
    """A row for each assessed finding, and the figures of the whole. The means are over the `main` findings."""
    rows, means, clear = [], [], np.array(cleared)
    for name, labels in zip(FINDINGS, truth.T, strict=True):
        known = np.isfinite(labels)
        own, positive = [found[row][name] for row in np.flatnonzero(known).tolist()], labels[known] == 1
        if name == NO_FINDING or positive.sum() < LEAST_POSITIVES or own[0].state == "not assessed":
            continue
        named, absent = (np.array([f.present is state for f in own]) for state in (True, False))
        scores = [auroc(positive, [f.probability for f in own]), f1(named, positive), named[positive].mean()]
        means += [scores[:2]] if name in main else []
        shown = [*(f"{score:.2f}" for score in scores), f"{positive[named].mean():.2f}" if named.any() else "-"]
        ruled_out = (f"{absent[kind].mean():.0%}" for kind in (positive, ~positive))
        rows.append([name, str(positive.sum()), *shown, *ruled_out, str(clear[known][positive].sum())])
    normal, alarm = truth[:, FINDINGS.index(NO_FINDING)], np.array([f[NO_FINDING].present is False for f in found])
    area, mean_f1 = np.mean(means, 0) if means else (np.nan, np.nan)
    return rows, {
        "Mean AUROC": f"{area:.3f}",
        "Mean F1": f"{mean_f1:.3f}",
        "Normal, with a disease named": share(alarm[normal == 1]),
        "Normal, and `likely normal`": share(clear[normal == 1]),
        "Abnormal, and `likely normal`": share(clear[normal == 0]),
    }


def tables(title: str, rows: Sequence[Sequence[str]], whole: Mapping[str, str]) -> str:
    return f"{markdown([title, *COLUMNS, 'Positives `likely normal`'], rows)}\n{markdown([title, ''], whole.items())}"


def sides(drafts: Sequence[Draft], places: Sequence[Sequence[Place]]) -> dict[str, str]:
    """Of the named findings that the reference puts on one side."""
    pairs = [
        (found.side, stated.pop())
        for draft, own in zip(drafts, places, strict=True)
        for name, found in draft.findings.items()
        if found.present and TABLE[name].sided
        if (stated := {place.side for place in own if place.finding == name and place.side}) in ({"left"}, {"right"})
    ]
    return {
        "One-sided findings that are named, and given a side": share([ours is not None for ours, _ in pairs]),
        "Those sides that are right": share([ours == theirs for ours, theirs in pairs if ours]),
    }


def measure(drafter: Drafter, dataset: Path, labels: Path | None, split: str) -> tuple[list[list[str]], dict[str, str]]:
    studies = select_split(dataset, read_dataset(dataset, need_reports=False), split)
    require_unseen(drafter.bundle, studies)
    drafts = draft_all(drafter, studies)
    read = [row for row, draft in enumerate(drafts) if draft.status == "reported"]
    cleared, truth = [drafts[row].triage == "likely normal" for row in read], dataset_labels(dataset, studies, labels)
    rows, whole = describe([drafts[row].findings for row in read], cleared, truth[read], FOUR_FINDINGS)
    reported = {"Reported": share([draft.status == "reported" for draft in drafts])}
    return rows, reported | whole | sides(drafts, read_places(dataset, studies, labels))


def main(
    datasets: list[Path],
    labels: Annotated[Path | None, typer.Option(help="For the first data set.")] = None,
    model: Path | None = None,
    split: str = "test",
) -> None:
    drafter = Drafter(Bundle.open(model))
    typer.echo(f"The means are over {', '.join(FOUR_FINDINGS)}.")
    for number, dataset in enumerate(datasets):
        typer.echo(tables(dataset.name, *measure(drafter, dataset, None if number else labels, split)))


if __name__ == "__main__":
    typer.run(main)
