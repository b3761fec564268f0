"""`tksg report` and `tksg demo`."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

import typer

from tksg.errors import TksgError, listing, needs_extra, printable
from tksg.inputs.conventions import Polarity, remedies
from tksg.outputs.layout import DEFAULT_FORMATS, HISTORY, OUTPUTS, REPORTS, SKIPPED, UNWRITTEN, Format
from tksg_cli.progress import progress_bar

if TYPE_CHECKING:
    from tksg.records import Record
    from tksg.reporter import Progress, Reporter, Reports

REASONS_SHOWN, STUDIES_NAMED = 5, 5
WORTH_A_BAR = {"files": 500, "studies": 2, "documents": 50}

ModelOption = Annotated[
    Path | None, typer.Option(metavar="BUNDLE", help="A bundle's folder.", show_default="the starter bundle")
]
BackendOption = Annotated[
    Literal["auto", "cpu", "cpu-float32", "cuda", "tensorrt", "tensorrt-int8", "torch"],
    typer.Option(help="What runs the model."),
]
GroupOption = Annotated[
    Literal["file", "folder"], typer.Option(help="What forms a study, for images with no DICOM study UID.")
]
ManifestOption = Annotated[
    Path | None, typer.Option(metavar="CSV", help="A table of the images to read: columns study and image.")
]


def report(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The output folder. A run that was stopped resumes.")],
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="PATH...", help="Files or folders: DICOM, PNG, JPEG, TIFF, BMP.")
    ] = None,
    model: ModelOption = None,
    group: GroupOption = "file",
    manifest: ManifestOption = None,
    formats: Annotated[
        list[str] | None,
        typer.Option(
            "--format",
            metavar="FORMAT",
            help=f"{', '.join(get_args(Format))}. Separate several with commas. JSONL is always written.",
            show_default="html",
        ),
    ] = None,
    backend: BackendOption = "auto",
    text: Annotated[
        Literal["checked", "raw"], typer.Option(help="The draft as checked against the findings, or as decoded.")
    ] = "checked",
    ignore_tag: Annotated[
        list[str] | None,
        typer.Option(
            metavar="modality|body-part|age", help="Do not refuse by this tag, where a site's tags are wrong."
        ),
    ] = None,
    polarity: Annotated[
        Polarity, typer.Option(help="Which tag makes a film a negative, where the two disagree.")
    ] = "either",
    charset: Annotated[
        str, typer.Option(metavar="NAME", help="For files that declare none: such as 'ISO_IR 144' or cp1251.")
    ] = "",
    style: Annotated[
        Path | None, typer.Option(metavar="TOML", help="Your own headings and sentences for the drafts.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace earlier drafts even where they rest on more than this run has.")
    ] = False,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Spread the studies over this Ray cluster: HOST:PORT or auto.")
    ] = None,
) -> None:
    """Draft a report for each study. Exit status: 0 all reported, 1 some not, 2 nothing done."""
    with _running(model, backend, ray, style) as (reporter, progress):
        reports = reporter.report(
            paths or [],
            out=out,
            formats=_listed(formats or DEFAULT_FORMATS),
            group=group,
            manifest=manifest,
            text=text,
            ignore_tags=_listed(ignore_tag or []),
            polarity=polarity,
            charset=charset,
            replace=replace,
            progress=progress,
        )
    _conclude(reports, out)


def demo(
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Also write the record and a worklist here.")] = None,
    model: ModelOption = None,
    backend: BackendOption = "auto",
) -> None:
    """Draft a report for a real chest film, RG1 from the pydicom-data package."""
    with needs_extra("demo"):
        import data_store  # pydicom's own look-up would download what it cannot find
    with _running(model, backend) as (reporter, progress):
        reports = reporter.report(
            Path(data_store.__file__).parent / "data" / "RG1_UNCR.dcm", out=out, progress=progress
        )
    from tksg.outputs.text import as_text

    for record in reports:
        typer.echo(as_text(record))
    _conclude(reports, out)


def _listed(values: Iterable[str]) -> list[Any]:
    return [part for value in values for part in value.lower().replace(",", " ").split()]


@contextmanager
def _running(
    model: Path | None, backend: str, ray: str | None = None, style: Path | None = None
) -> Iterator[tuple["Reporter", "Progress"]]:
    """A reporter, and a callback that names the back end and then, in a terminal, shows a progress bar."""
    from tksg.workers import Workers, without_blas_threads

    without_blas_threads()
    workers = Workers()  # they start up while this process imports and loads the model
    from tksg.reporter import Reporter

    with Reporter(model, backend, lazy=True, ray=ray, style=style, workers=workers) as reporter, ExitStack() as shown:
        stage, update = "", None

        def progress(what: str, done: int, total: int) -> None:
            nonlocal stage, update
            if not stage:
                typer.echo(reporter.pipeline.drafter.backend_note, err=True)
            if what != stage:
                shown.close()
                stage, update = what, shown.enter_context(_bar(what, done, total))
            if update:
                update(done)

        try:
            yield reporter, progress
        except KeyboardInterrupt:
            shown.close()
            typer.echo("Stopped. The same command resumes from here.", err=True)
            raise typer.Exit(130) from None


@contextmanager
def _bar(what: str, done: int, total: int) -> Iterator[Callable[[int], None] | None]:
    if total - done < WORTH_A_BAR[what] or not sys.stderr.isatty():
        yield None
        return
    verb = "Writing" if what == "documents" else "Reading"
    with progress_bar() as bar:
        task = bar.add_task(f"{verb} {total - done:,} {what}", total=total, completed=done)
        yield lambda done: bar.update(task, completed=done)


def _conclude(reports: "Reports", out: Path | None) -> None:
    """Account for every file, and exit."""
    from tksg.records import NOTICE

    images = {image.path for record in reports for image in record.images}
    skipped = [entry for entry in reports.skipped if entry.path not in images]
    lines = [f"{_count(len(images) + len(skipped), 'file')}, {_count(len(reports), 'study')}"]
    if reports.resumed:
        lines[0] += f" ({reports.resumed} done in an earlier run)"
    for status in ("reported", "refused", "failed"):
        if records := [record for record in reports if record.status == status]:
            files = sum(len(record.images) for record in records)
            lines.append(f"  {status:8} {_count(len(records), 'study')} ({_count(files, 'file')})")
            lines += _commonest((r.reason, _label(r)) if r.reason else (r.triage or "", "") for r in records)
    if skipped:
        lines.append(f"  skipped  {_count(len(skipped), 'file')}")
        duplicates = {duplicate for record in reports for duplicate in record.duplicates}
        lines += _commonest(("A duplicate." if entry in duplicates else entry.reason, "") for entry in skipped)
    if partly := [record for record in reports if record.status != "failed" and record.damaged]:
        lines.append(f"  with a damaged film: {listing(list(map(_label, partly)), STUDIES_NAMED)}")
    if reports.unwritten:
        lines.append(f"  not written: {_count(len(reports.unwritten), 'document')}, listed in {UNWRITTEN}")
        lines += _commonest((f"{entry.format}: {entry.reason}", "") for entry in reports.unwritten)
    said = (text for r in reports for text in (r.reason, *r.flags, *(image.reason for image in r.images)))
    lines += [f"{remedy.condition}, use {remedy.option}." for remedy in remedies(said)]
    if out:
        lines += _about_the_folder(reports, out)
    typer.echo("\n".join(map(printable, filter(None, [reports.columns, *lines, NOTICE]))))
    if not reports:
        raise TksgError("No image was found. tksg reads DICOM, PNG, JPEG, TIFF and BMP files.")
    missing = any(entry.format != "pdf-dicom" for entry in reports.unwritten)  # a PNG's PDF is whole without it
    raise typer.Exit(int(missing or bool(partly) or any(record.status != "reported" for record in reports)))


def _about_the_folder(reports: "Reports", out: Path) -> Iterator[str]:
    if reports.replaced:
        yield f"Replaced the earlier draft of {_count(len(reports.replaced), 'study')}; see {out / HISTORY}."
        yield from _commonest((f"made by the model {r.model.name} {r.model.hash}", "") for r in reports.replaced)
    if reports.unchanged:
        yield f"Kept the earlier draft of {_count(len(reports.unchanged), 'study')}."
        yield from _commonest((reason, study) for study, reason in reports.unchanged.items())
        if any(record.status != "failed" and record.study in reports.unchanged for record in reports):
            yield "If this run is the right one, repeat it with --replace."
    if reports.kept:
        yield f"The folder also keeps {_count(reports.kept, 'study')} from files that this run did not read."
    yield f"In {out}: {', '.join(name for name in (REPORTS, *OUTPUTS, SKIPPED) if (out / name).exists())}"
    yield f"To read the drafts: tksg review {out}"


def _label(record: "Record") -> str:
    return record.accession or record.study


def _commonest(entries: Iterable[tuple[str, str]]) -> Iterator[str]:
    """Each entry is a reason, and the study to name under it, if any."""
    studies = defaultdict(list)
    for reason, study in entries:
        studies[reason].append(study)
    reasons = sorted(filter(None, studies), key=lambda reason: -len(studies[reason]))
    groups = {reason: studies[reason] for reason in reasons[:REASONS_SHOWN]}
    if others := [study for reason in reasons[REASONS_SHOWN:] for study in studies[reason]]:
        groups["for other reasons"] = others
    for reason, names in groups.items():
        yield f"{len(names):10}  {reason}"
        if any(names):
            yield f"{'':14}{listing(names, STUDIES_NAMED)}"


def _count(number: int, noun: str) -> str:
    plural = "studies" if noun == "study" else f"{noun}s"
    return f"{number} {noun if number == 1 else plural}"
