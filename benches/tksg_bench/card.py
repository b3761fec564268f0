"""The tables of a model card, from test splits: python -m tksg_bench.card DATASET [OTHER...] [--labels CSV]"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from tksg.arrays import Doubles
from tksg.bundle.manifest import Bundle
from tksg.datasets.loading import Example, read_dataset, select_split
from tksg.datasets.truth import dataset_labels
from tksg.drafting.drafter import Drafter
from tksg.drafting.drafts import Draft
from tksg.evaluation.bootstrap import draw_weights, estimate, mean
from tksg.evaluation.clinical import NORMAL, Marks, clinical_scores, macro
from tksg.evaluation.drafting import BATCH, draft_batch
from tksg.evaluation.layout import markdown
from tksg.findings import FINDINGS, FOUR_FINDINGS
from tksg.language.labeler import Labeler

NIH_FOUR = [FINDINGS.index(name) for name in ("Cardiomegaly", "Pleural Effusion", "Atelectasis", "Pneumothorax")]
LEAST_POSITIVES = 5


def shown(series: Doubles, digits: int = 2) -> str:
    found = estimate(series)
    if found.value is None or found.low is None:
        return "-"
    return f"{found.value:.{digits}f} ({found.low:.{digits}f} to {found.high:.{digits}f})"


def describe(studies: Sequence[Example], drafts: Sequence[Draft], truth: Doubles) -> tuple[list[list[str]], list[str]]:
    """A row for each finding, and one for the whole. Sensitivity and precision are of what the text asserts."""
    said = Labeler().label_all([draft.report or "" for draft in drafts])
    found = np.array([[d.findings[name].probability if d.findings else np.nan for name in FINDINGS] for d in drafts])
    weights = draw_weights([study.patient for study in studies], 1000)
    scores, each = clinical_scores(Marks(truth, truth), Marks.of(said), found, weights, False)
    rows = []
    for at, name in enumerate(FINDINGS[:NORMAL]):
        if (positives := int((truth[:, at] == 1).sum())) >= LEAST_POSITIVES:
            states = np.array([labels.get(name, "") for labels in said])
            denied = mean(weights, np.where(truth[:, at] == 1, states == "negative", np.nan))
            asserted = [shown(each[score][:, at]) if "positive" in states else "-" for score in ("recall", "precision")]
            assessed = any(draft.findings and name not in draft.not_assessed for draft in drafts)
            rest = [*asserted, shown(denied)] if assessed else ["not assessed", "", ""]
            rows.append([name, str(positives), shown(each["auroc"][:, at]), *rest])
    cleared = np.array([draft.triage == "likely normal" for draft in drafts], float)
    whole = [scores[name] for name in ("auroc_4", "macro_f1_4", "calibration_error_4", "normal_given_finding")]
    whole += [mean(weights, np.where(truth[:, NORMAL] == normal, cleared, np.nan)) for normal in (0, 1)]
    reported = f"{sum(draft.status == 'reported' for draft in drafts)} of {len(drafts)}"
    return rows, [reported, *(shown(series, 3) for series in (*whole, macro(each["auroc"][:, NIH_FOUR])))]


def main(
    datasets: list[Path],
    labels: Annotated[Path | None, typer.Option(help="For the first data set.")] = None,
    model: Path | None = None,
    split: str = "test",
) -> None:
    bundle, summary = Bundle.open(model), {}
    engine, side = Drafter(bundle), bundle.manifest.preprocessing.picture_side
    for number, dataset in enumerate(datasets):
        studies = select_split(dataset, read_dataset(dataset, need_reports=False), split)
        bundle.require_unseen(study.id for study in studies)
        truth = dataset_labels(dataset, studies, None if number else labels).astype(float)
        forms = {dataset.name: studies}
        if any(len(study.images) > 1 for study in studies):
            forms[f"{dataset.name}, first view alone"] = [replace(s, images=s.images[:1]) for s in studies]
        for title, form in forms.items():
            batches = (form[start : start + BATCH] for start in range(0, len(form), BATCH))
            drafts = [draft for batch in batches for draft in draft_batch(engine, batch, side, "checked", True)]
            for group in ("", *sorted({study.group for study in form} - {""})):
                rows = [row for row, study in enumerate(form) if group in ("", study.group)]
                name = ", ".join(filter(None, (title, group)))
                table, summary[name] = describe([form[r] for r in rows], [drafts[r] for r in rows], truth[rows])
                header = [name, "Positives", "AUROC", "Sensitivity", "Precision", "Positives denied"]
                typer.echo(markdown(header, table))
    names = (
        *("Reported", f"Mean AUROC: {', '.join(FOUR_FINDINGS)}", "Their mean F1", "Their calibration error"),
        *("Normal, with an asserted disease", "Abnormal, called likely normal", "Normal, called likely normal"),
        "Mean AUROC, with pneumothorax in place of opacity",
    )
    typer.echo(markdown(["", *summary], zip(names, *summary.values(), strict=True)))


if __name__ == "__main__":
    typer.run(main)
