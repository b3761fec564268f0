"""The built-in labeler's accuracy and speed: python -m tksg_bench.labeler IU_XRAY_FOLDER"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from tksg.arrays import Doubles
from tksg.datasets.labels import read_labels
from tksg.datasets.loading import read_dataset
from tksg.evaluation.bootstrap import draw_weights, estimate
from tksg.evaluation.clinical import Marks, macro, measures, tally
from tksg.findings import CHEXPERT, FINDINGS, NO_FINDING
from tksg.language.labeler import Labeler, Labels
from tksg.tables import read_table

TARGETS = [FINDINGS.index(name) for name in ("Cardiomegaly", "Pleural Effusion", "Atelectasis", "Edema", "Fracture")]
LENGTHS = (10_000, 100_000, 1_000_000)  # characters in one report
# Each is repeated with no full stop, so that one pass of the labeler meets all of it at once.
STRAINS = {
    "one denied list": "no effusion, edema or ",
    "parts with no quality": "heart and lungs and ",
    "modifiers with no finding": "left upper small ",
    "headings": "History: cough\nFindings: edema\n",
    "digits": "1 x 2",
    "blank lines": " \n",
    "wrapped lines": "no displaced rib\n",
    "a form": "[x] edema [ ] mass ",
}
SHORT = ("ecm", "card", "opa", "les", "edema", "cons", "pna", "atel", "ptx", "eff", "pl", "fx", "dev")
NAMES = dict(zip(CHEXPERT, SHORT, strict=False))
SIGNS = {"positive": "+", "negative": "-", "uncertain": "?"}


@dataclass(frozen=True)
class Wording:
    """A line of a case file: a report, "=>" and its labels. "normal" is No Finding."""

    text: str
    labels: frozenset[str]

    def met_by(self, labels: Labels) -> bool:
        """All that the line lists is found, and nothing else is asserted or doubted."""
        found = {SIGNS[state] + NAMES[name] for name, state in labels.items() if name in NAMES}
        normal = {"normal"} if labels.get(NO_FINDING) == "positive" else set()
        return self.labels <= found | normal and {label for label in found if label[0] != "-"} <= self.labels


def read_cases(path: Path) -> list[Wording]:
    lines = (line.split(" =>") for line in path.read_text("utf-8").splitlines())
    return [
        Wording(text.replace("\\n", "\n").replace("\\r", "\r").replace("\\t", "\t"), frozenset(labels.split()))
        for text, labels in lines
    ]


def f1(truth: Doubles, said: Doubles, weights: Doubles) -> Doubles:
    """(series, 14)"""
    return measures(weights @ tally(truth, said), keep_empty=False)["f1"]


def against_mesh(said: Marks, truth: Doubles) -> None:
    weights = draw_weights([str(at) for at in range(len(truth))], 1000)
    readings = [f1(truth, marks, weights) for marks in (said.named, said.asserted)]
    print(f"\nF1 against the MeSH codes of {np.isfinite(truth[:, 0]).sum()} studies, on findings plus impression")
    print(f"{'':28}{'positives':>10}{'uncertain = positive':>24}{'uncertain = negative':>24}")
    for at, name in enumerate(FINDINGS):
        print(f"{name:28}{np.nansum(truth[:, at]):10.0f}", *(f"{scores[0, at]:23.3f}" for scores in readings))
    means = [estimate(macro(scores[:, TARGETS])) for scores in readings]
    print(f"{'Mean of the five (95%)':38}", *(f"{m.value:.3f} ({m.low:.3f} to {m.high:.3f})".rjust(23) for m in means))


def against_chexbert(said: Marks, chexbert: Doubles, mesh: Doubles) -> None:
    theirs, once = np.nan_to_num(chexbert, nan=1), np.ones((1, len(mesh)))
    agreement = f1(theirs, said.named, once)[0]
    differ = (said.named != theirs) & np.isfinite(mesh)
    ours_right = (differ & (said.named == mesh)).sum(0)
    print(f"\nAgreement with chexbert_labels.csv on the findings of {len(mesh)} studies, uncertain = positive")
    print(f"{'':28}{'same':>8}{'F1':>8}{'differ':>8}{'MeSH sides with ours':>22}")
    for at, name in enumerate(FINDINGS):
        same = (said.named == theirs)[:, at].mean()
        print(f"{name:28}{same:8.3f}{agreement[at]:8.3f}{differ[:, at].sum():8}{ours_right[at]:22}")
    print(f"{'All':28}{(said.named == theirs).mean():8.3f}{np.nanmean(agreement):8.3f}", end="")
    print(f"{differ.sum():8}{ours_right.sum():22}")


def seconds(reports: Sequence[str]) -> float:
    """Processor time on one core, the best of three, each by a labeler that has seen no report."""
    times = []
    for _ in range(3):
        labeler = Labeler()
        start = time.process_time()
        labeler.label_all(reports)
        times.append(time.process_time() - start)
    return min(times)


def speed(reports: Sequence[str]) -> None:
    characters = sum(map(len, reports)) / len(reports)
    print(f"\n{len(reports) / seconds(reports):,.0f} reports a second, of {characters:.0f} characters each")
    print(f"\n{'Microseconds a character':28}", *(f"{length:10,}" for length in LENGTHS))
    for name, unit in ({"real reports, joined": " ".join(reports)} | STRAINS).items():
        texts = [(unit * (length // len(unit) + 1))[:length] for length in LENGTHS]
        print(f"{name:28}", *(f"{1e6 * seconds([text]) / len(text):10.2f}" for text in texts))


def rows_of(path: Path, ids: Sequence[str]) -> Doubles:
    labels = read_labels(path)
    return np.array([labels[study] for study in ids], float)


def main(
    folder: Annotated[Path, typer.Argument(help="Holds annotation.json, sections.csv and chexbert_labels.csv.")],
    train: Annotated[bool, typer.Option(help="Score the train split, as when changing the labeler.")] = False,
    cases: Annotated[Path | None, typer.Option(help="Score this file of labelled wordings too.")] = None,
) -> None:
    labeler, dataset = Labeler(), read_dataset(folder)
    studies = [study for study in dataset if (study.split == "train") == train]
    ids = [study.id for study in studies]
    sections = read_table(folder / "sections.csv", ["id", "findings", "impression"])
    whole = {row["id"]: f"{row['findings']}\n\n{row['impression']}" for row in sections}
    mesh, chexbert = (rows_of(folder / name, ids) for name in ("sections.csv", "chexbert_labels.csv"))
    against_mesh(Marks.of(labeler.label_all([whole[study] for study in ids])), mesh)
    against_chexbert(Marks.of(labeler.label_all([study.report for study in studies])), chexbert, mesh)
    if cases:
        right = [case.met_by(labeler.label(case.text)) for case in read_cases(cases)]
        print(f"\nWholly right on {sum(right)} of the {len(right)} reports in {cases.name}")
    speed([whole[study.id] for study in dataset])


if __name__ == "__main__":
    typer.run(main)
