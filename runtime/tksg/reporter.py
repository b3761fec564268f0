"""The Python interface: paths in, records out."""

import dataclasses
import os
from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, Self, get_args

from tksg.drafting.merging import IN_PARTS, merged
from tksg.drafting.style import Style, read_style
from tksg.errors import TksgError
from tksg.inputs.conventions import Conventions, Polarity
from tksg.inputs.eligibility import Rule
from tksg.inputs.grouping import Group, Study
from tksg.inputs.survey import Survey
from tksg.outputs.folder import OutputFolder, open_folder
from tksg.outputs.late_films import with_earlier_films
from tksg.outputs.layout import DEFAULT_FORMATS, Format, own_files
from tksg.outputs.succession import Run
from tksg.pipeline import Pipeline, Result
from tksg.records import Model, Record, Skipped, Text, Unwritten
from tksg.workers import Workers

PathLike = str | os.PathLike[str]
# What is counted, how many are done, and of how many
Progress = Callable[[Literal["files", "studies", "documents"], int, int], None]


class Reports(list[Record]):
    """One record for each study, in the order of their ids."""

    skipped: list[Skipped]  # the files that belong to no study
    unwritten: list[Unwritten]  # the documents that could not be written
    resumed = 0  # how many of the records the output folder held already
    kept = 0  # how many records of other files it holds besides
    columns = ""  # which of the manifest's columns were used, in a sentence
    replaced: list[Record]  # the earlier drafts that went into the folder's history
    unchanged: dict[str, str]  # study -> why its earlier draft stays, although the files or the options differ

    def __init__(self, records: Iterable[Record], skipped: Iterable[Skipped]) -> None:
        super().__init__(sorted(records, key=lambda record: record.study))
        duplicates = (duplicate for record in self for duplicate in record.duplicates)
        self.skipped = sorted({*skipped, *duplicates}, key=lambda entry: entry.path)
        self.unwritten, self.replaced, self.unchanged = [], [], {}


def load_pipeline(model: Path | None, backend: str, workers: Workers, style: Style | None = None) -> Pipeline:
    from tksg.bundle.manifest import Bundle
    from tksg.drafting.drafter import Drafter

    bundle = Bundle.open(model)
    model_used, settings = Model(bundle.name, bundle.hash), bundle.manifest.preprocessing
    return Pipeline(Drafter(bundle, backend, style), model_used, settings, workers, style)


class Reporter:
    """A loaded model and its reader processes. Keep one for many calls; threads may share it.

    `model` is a bundle's folder, or None for the starter. With `lazy`, it loads while the first call reads headers.
    `ray` is the address of a Ray cluster that is to do the drafting.
    `style` is a site's own file of headings and sentences.
    """

    def __init__(
        self,
        model: PathLike | None = None,
        backend: str = "auto",
        *,
        lazy: bool = False,
        ray: str | None = None,
        style: PathLike | None = None,
        workers: Workers | None = None,
    ) -> None:
        self._model, self._backend = None if model is None else Path(model), backend
        self._workers, self._ray = workers or Workers(), ray
        self._style = None if style is None else Path(style)
        if not lazy:
            self.pipeline  # noqa: B018

    @cached_property
    def pipeline(self) -> Pipeline:
        style = read_style(self._style) if self._style else None
        if self._ray:
            from tksg.cluster import cluster_pipeline

            return cluster_pipeline(self._ray, self._model, self._backend, self._workers, style)
        return load_pipeline(self._model, self._backend, self._workers, style)

    def report(
        self,
        paths: PathLike | Iterable[PathLike] = (),
        *,
        out: PathLike | None = None,
        formats: Collection[Format] = DEFAULT_FORMATS,
        group: Group = "file",
        manifest: PathLike | None = None,
        text: Text = "checked",
        ignore_tags: Collection[Rule] = (),
        polarity: Polarity = "either",
        charset: str = "",
        replace: bool = False,
        only: Callable[[Study], bool] | None = None,
        progress: Progress = lambda what, done, total: None,
    ) -> Reports:
        """Draft every study in these files and folders. Nothing is written unless `out` names an output folder.

        With `replace`, the drafts take the place of the folder's earlier ones even where those are better founded.
        `only` chooses among the studies, and leaves the others for a later call.
        """
        formats, ignore_tags = _chosen("format", formats, Format), _chosen("tag to ignore", ignore_tags, Rule)
        _chosen("group", group, Group)
        _chosen("kind of text", text, Text)
        if manifest and group == "folder":
            raise TksgError("Group by folder or by a manifest, not by both.")
        conventions = Conventions(polarity, charset)
        roots = [Path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
        target = None if out is None else Path(out)
        survey = Survey(
            roots, self._workers, group, Path(manifest) if manifest else None, own_files(target, roots), conventions
        )
        with ExitStack() as stack:
            stack.callback(survey.cancel)
            folder = stack.enter_context(open_folder(target, formats)) if target else None
            pipeline = dataclasses.replace(self.pipeline, text=text, ignored=ignore_tags, previews=bool(folder))
            found, skipped = survey.result(partial(progress, "files"))
            studies = list(filter(only, found))
            if folder:
                files = {source.path for study in found for source in study.sources}
                run = Run(files, (), "manifest" if manifest else group, self._model is not None, replace)
                reports = _report_into(folder, pipeline, studies, skipped, run, progress)
            else:
                batches = stack.enter_context(closing(_drafted(pipeline, studies, 0, progress)))
                reports = Reports((result.record for results in batches for result in results), skipped)
        reports.columns = survey.columns
        return reports

    def close(self) -> None:
        """End the reader processes. They also end with the reporter, or with the program."""
        self._workers.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _drafted(
    pipeline: Pipeline, studies: Sequence[Study], done: int, progress: Progress
) -> Generator[list[Result], None, None]:
    total = done + len(studies)
    progress("studies", done, total)
    with closing(pipeline.run(studies)) as batches:
        for results in batches:
            yield results
            progress("studies", done := done + len(results), total)


def _report_into(
    folder: OutputFolder, pipeline: Pipeline, found: list[Study], skipped: list[Skipped], run: Run, progress: Progress
) -> Reports:
    if run.grouping != "manifest" and not run.forced:  # a manifest alone says which films form a study
        found = [with_earlier_films(study, folder.with_uid, run.paths, pipeline.workers) for study in found]
    studies = {pipeline.fingerprint(study): study for study in found}
    folder.run = dataclasses.replace(run, fingerprints=studies)
    folder.merge = lambda earlier, new: merged(earlier, new, pipeline.drafter.writer)
    done = folder.done()
    todo = {key for key in studies if key not in done or (run.forced and IN_PARTS in done[key].flags)}
    resumed = len(studies) - len(todo)
    try:
        while True:
            chosen = [study for key, study in studies.items() if key in todo]
            with closing(_drafted(pipeline, chosen, len(studies) - len(todo), progress)) as batches:
                for results in batches:
                    folder.add(results)
            if not (todo := folder.unsettled()):
                break
    except KeyboardInterrupt:
        folder.commit()
        raise
    folder.commit()

    records = {record.study: record for record in folder.records.values() if record.fingerprint in studies}
    sources = {name: studies[record.fingerprint].sources for name, record in records.items()}
    unchanged = {record.study: kept.reason for kept in folder.kept.values() for record in kept.earlier}
    failures = []
    for kept in folder.kept.values():
        if kept.record.status == "failed":
            failures.append(kept.record)
        else:
            records |= {record.study: record for record in kept.earlier}
        skipped += kept.skipped
    reports = Reports([*records.values(), *failures], skipped)
    reports.resumed, reports.kept = resumed, len(folder.records.keys() - records.keys() - unchanged.keys())
    reports.replaced, reports.unchanged = folder.replaced, unchanged
    unwritten = folder.write_documents(sources, pipeline.workers, partial(progress, "documents"))
    reports.unwritten = [entry for entry in unwritten if entry.study in records]
    folder.write_summaries(reports.skipped)
    return reports


def _chosen(what: str, given: str | Iterable[str], choices: Any) -> list[Any]:
    values = [given] if isinstance(given, str) else list(given)
    for value in values:
        if value not in get_args(choices):
            raise TksgError(f"{value!r} is not a {what}. Choose from {', '.join(get_args(choices))}.")
    return values
