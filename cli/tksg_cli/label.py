"""`tksg label`, and the choice of labeler that `tksg evaluate` shares."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tksg.errors import TksgError, needs_extra
from tksg_cli.overwriting import require_distinct, require_replaceable

if TYPE_CHECKING:
    from tksg.language.labeler import ReportLabeler

VocabularyOption = Annotated[
    Path | None, typer.Option(exists=True, dir_okay=False, help="A site's TOML file of words for the built-in labeler.")
]
ChexbertOption = Annotated[
    Path | None, typer.Option(exists=True, dir_okay=False, help="Label with this CheXbert checkpoint instead.")
]


def load_chexbert(checkpoint: Path) -> "ReportLabeler":
    with needs_extra("bert"):
        from tksg_train.pretrained.chexbert import CheXbert
    return CheXbert(checkpoint)


def label(
    reports: Annotated[Path, typer.Argument(help="A table with the columns id and report, a manifest or a data set.")],
    out: Annotated[Path, typer.Option(dir_okay=False, help="The table to write: 1, 0, -1 (uncertain) or empty.")],
    sentences: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Also write each sentence's mentions to this JSONL file.")
    ] = None,
    vocabulary: VocabularyOption = None,
    chexbert: ChexbertOption = None,
) -> None:
    """Label reports with the 14 CheXpert findings."""
    from tksg.datasets.labels import write_labels, write_sentences
    from tksg.datasets.reports import signed_texts
    from tksg.datasets.truth import signed_labels
    from tksg.findings import CHEXPERT
    from tksg.language.labeler import Labeler

    if chexbert and (sentences or vocabulary):
        raise TksgError("--sentences and --vocabulary belong to the built-in labeler. Leave them or --chexbert out.")
    require_distinct(reports, out, sentences, vocabulary, chexbert)
    require_replaceable(out, f"id,{','.join(CHEXPERT)}\n")
    require_replaceable(sentences, r'\{"version": \d+, "id": ".*?", "sentences": ')
    texts = signed_texts(reports)
    built_in = Labeler(vocabulary)
    labeler = load_chexbert(chexbert) if chexbert else built_in
    labels = dict(zip(texts, signed_labels(list(texts.values()), labeler), strict=True))
    write_labels(out, labels)
    if sentences:
        write_sentences(sentences, {study: built_in.sentences(text) for study, text in texts.items()})
    silent = sum(not found for found in labels.values())
    typer.echo(f"Wrote the labels of {len(labels)} reports to {out}; {silent} have none. Labeler: {labeler.name}.")
