"""The findings in a bundle's drafts, on another hospital's labelled films: python -m tksg_bench.transfer NIH_FOLDER"""

from pathlib import Path

import numpy as np
import typer

from tksg.bundle import Bundle
from tksg.datasets import own_labels, read_dataset
from tksg.findings import FINDINGS
from tksg.language.labeler import Labeler
from tksg.scores.bootstrap import draw_weights, estimate
from tksg.scores.clinical import Marks, clinical_scores
from tksg.scores.drafting import run_bundle
from tksg.scores.layout import cell
from tksg.truth import study_labels


def main(dataset: Path, model: Path | None = None, labels: Path | None = None, studies: int = 1000) -> None:
    """The checked text of a seeded sample of the studies, with that of another study as the control."""
    bundle, every = Bundle.open(model), read_dataset(dataset, need_reports=False)
    chosen = [every[at] for at in np.random.default_rng(0).permutation(len(every))[:studies]]
    truth = study_labels(chosen, labels or own_labels(dataset)).astype(float)
    weights = draw_weights([study.patient for study in chosen], 1000)
    system = run_bundle(bundle, chosen, (), backend="auto", text="checked", screen=True, advance=lambda done: None)
    said = Labeler().label_all([prediction.text for prediction in system.predictions])
    ours, control = (
        clinical_scores(Marks(truth, truth), Marks.of(texts), system.probabilities(), weights, False)[1]
        for texts in (said, said[1:] + said[:1])
    )
    typer.echo(f"{sum(p.status == 'reported' for p in system.predictions)} of {len(chosen)} studies were reported.")
    typer.echo("finding | positives | AUROC | precision | recall | F1 | F1, shuffled | positives denied")
    for at, name in enumerate(FINDINGS):
        if name in bundle.manifest.operating_points and (positive := truth[:, at] == 1).any():
            series = [*(ours[score] for score in ("auroc", "precision", "recall", "f1")), control["f1"]]
            cells = [f"{c.value} ({c.interval})" for c in (cell(estimate(values[:, at])) for values in series)]
            denied = np.array([found.get(name) == "negative" for found in said])[positive].mean()
            typer.echo(" | ".join([name, str(positive.sum()), *cells, f"{denied:.1%}"]))


if __name__ == "__main__":
    typer.run(main)
