"""Do a bundle's drafts say what their records say? python -m tksg_bench.plans IU_XRAY NIH_EVAL [--model BUNDLE]"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from sklearn.metrics import roc_auc_score

from tksg.bundle.manifest import Bundle
from tksg.datasets.loading import read_split
from tksg.drafting.drafter import Drafter
from tksg.drafting.drafts import Draft, StudyPictures
from tksg.drafting.style import HEADINGS, PARTS
from tksg.drafting.writer import Facts, Writer, Written
from tksg.findings import Table, children
from tksg.inputs.pictures import read_picture
from tksg.language.comt.clauses import LABELS
from tksg.language.labeler import Labeler
from tksg.tables import read_table

MIXED, BATCH = 360, 16
REQUEST = "Fall. Rib fracture?"


class CountingWriter(Writer):
    sentences = own = 0

    def write(self, facts: Facts, raw: str = "", checked: bool = True) -> Written:
        written = super().write(facts, raw, checked)
        self.sentences, self.own = self.sentences + written.sentences, self.own + written.own
        return written


def checks(draft: Draft, table: Table, labeler: Labeler) -> Iterator[tuple[str, bool]]:
    """By the labeler's reading of the finished text, and with none of the code that wrote it."""
    sentences = labeler.sentences(draft.report or "")
    mentions = [mention for sentence in sentences for mention in sentence.mentions + sentence.others]
    yield "drafts with all five parts", all(re.search(rf"^{HEADINGS[p]}:\s\S", draft.draft or "", re.M) for p in PARTS)
    yield "drafts that compare with nothing", not any(sentence.compares for sentence in sentences)
    consistent = True
    for name, found in draft.findings.items():
        if not table[name].region:
            continue
        said = [mention for mention in mentions if mention.finding == name]
        kinds = [m for m in mentions if m.finding in children(table, name) and m.state != "negative"]
        states = {mention.state for mention in said}
        implied = bool(found.present and kinds and not said)
        yield "findings read as in the record", implied or states == {LABELS.get(found.state)} - {None}
        consistent &= len(states) < 2 and not (kinds and "negative" in states)
        if found.present and found.side and table[name].sided:
            yield "sides of the record that are in the text", any(m.side == found.side for m in said or kinds)
    yield "drafts that do not contradict themselves", consistent


def main(
    iu_xray: Annotated[Path, typer.Argument(help="Its test split is drafted.")],
    nih_eval: Annotated[Path, typer.Argument(help="Holds images/ and radiologists.csv.")],
    model: Path | None = None,
    show: Annotated[int, typer.Option(help="Print this many of IU X-Ray's drafts, each with its reference.")] = 0,
    limit: Annotated[int | None, typer.Option(help="Draft only so many studies of each set.")] = None,
) -> None:
    bundle, labeler, random = Bundle.open(model), Labeler(), np.random.default_rng(0)
    drafter, table, side = Drafter(bundle), bundle.manifest.findings, bundle.manifest.preprocessing.picture_side
    studies = read_split(iu_xray, "test")
    studies = [studies[at] for at in random.permutation(len(studies))[:limit]]
    rows = list(read_table(nih_eval / "radiologists.csv", ["image id", "pneumothorax"]))
    rows = [rows[at] for at in random.permutation(len(rows))[:limit]]

    def drafted(films: Sequence[Sequence[Path]], indication: str = "") -> Iterator[Draft]:
        for start in range(0, len(films), BATCH):
            batch = (StudyPictures([read_picture(path, side) for path in paths]) for paths in films[start:][:BATCH])
            yield from drafter.draft([replace(study, indication=indication) for study in batch])

    sets: dict[str, Sequence[Sequence[Path]]] = {
        "IU X-Ray": [study.images for study in studies],
        "NIH": [(nih_eval / "images" / row["image id"],) for row in rows],
    }
    drafts = {}
    for name, films in sets.items():
        drafter.writer = writer = CountingWriter(table, labeler)
        drafts[name] = list(drafted(films))
        counts = Counter(check for draft in drafts[name] if draft.report for check in checks(draft, table, labeler))
        typer.echo(f"{name}: {sum(draft.status == 'reported' for draft in drafts[name])} of {len(films)} are drafted")
        for check in dict.fromkeys(check for check, _ in counts):
            typer.echo(f"  {check}: {_share(counts[check, True], counts[check, True] + counts[check, False])}")
        typer.echo(f"  sentences that are the decoder's own: {_share(writer.own, writer.sentences)}")

    mixed = [draft.report for found in drafts.values() for draft in found[: MIXED // 2] if draft.report]
    texts = {re.sub(r"\d", "", text) for text in mixed}
    typer.echo(f"Different texts, numbers aside: {len(texts)} of {len(mixed)}")

    read = [(row["pneumothorax"] == "YES", d) for row, d in zip(rows, drafts["NIH"], strict=True) if d.report]
    by_priority = roc_auc_score([truth for truth, _ in read], [draft.priority for _, draft in read])
    alone = roc_auc_score([truth for truth, _ in read], [d.findings["Pneumothorax"].probability for _, d in read])
    typer.echo(f"AUROC for pneumothorax: {by_priority:.3f} by priority, and {alone:.3f} by its own probability")

    normal = [s.images for s, d in zip(studies, drafts["IU X-Ray"], strict=True) if d.triage == "likely normal"][:BATCH]
    kept = [REQUEST in (draft.draft or "") and draft.triage != "likely normal" for draft in drafted(normal, REQUEST)]
    typer.echo(f"Likely normal studies that print '{REQUEST}' and go to review: {_share(sum(kept), len(kept))}")
    for study, draft in zip(studies[:show], drafts["IU X-Ray"], strict=False):
        typer.echo(f"\n{study.id} ({draft.triage})\n{draft.draft or draft.reason}\nREFERENCE: {study.report}")


def _share(part: int, whole: int) -> str:
    return f"{part:,} of {whole:,} ({part / max(whole, 1):.1%})"


if __name__ == "__main__":
    typer.run(main)
