"""The Python interface: paths in, records out."""

import os
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, Self, get_args

from tksg.errors import TksgError
from tksg.inputs.eligibility import Rule
from tksg.inputs.grouping import Group, Study
from tksg.inputs.survey import Survey
from tksg.outputs.layout import DEFAULT_FORMATS, Format, check_installed
from tksg.pipeline import Pipeline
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


def load_pipeline(model: Path | None, backend: str, workers: Workers) -> Pipeline:
    from tksg.bundle.manifest import Bundle
    from tksg.drafting.drafter import Drafter

    bundle = Bundle.open(model)
    side = bundle.manifest.preprocessing.picture_side
    return Pipeline(Drafter(bundle, backend), Model(bundle.name, bundle.hash), side, workers)


class Reporter:
    """A loaded model and its reader processes. Keep one for many calls; threads may share it.

    `model` is a bundle's folder, or None for the starter. With `lazy`, it loads while the first call reads headers.
    `ray` is the address of a Ray cluster that is to do the drafting.
    """

    def __init__(
        self,
        model: PathLike | None = None,
        backend: str = "auto",
        *,
        lazy: bool = False,
        ray: str | None = None,
        workers: Workers | None = None,
    ) -> None:
        self._model, self._backend = None if model is None else Path(model), backend
        self._workers, self._ray = workers or Workers(), ray
        if not lazy:
            self.pipeline  # noqa: B018

    @cached_property
    def pipeline(self) -> Pipeline:
        if self._ray:
            from tksg.cluster import cluster_pipeline

            return cluster_pipeline(self._ray, self._model, self._backend, self._workers)
        return load_pipeline(self._model, self._backend, self._workers)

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
        only: Callable[[Study], bool] | None = None,
        progress: Progress = lambda what, done, total: None,
    ) -> Reports:
        """Draft every study in these files and folders. Nothing is written unless `out` names an output folder.

        `only` chooses among the studies, and leaves the others for a later call.
        """
        formats, ignore_tags = _chosen("format", formats, Format), _chosen("tag to ignore", ignore_tags, Rule)
        _chosen("group", group, Group)
        _chosen("kind of text", text, Text)
        if manifest and group == "folder":
            raise TksgError("Group by folder or by a manifest, not by both.")
        roots = [Path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
        target = None if out is None else Path(out)
        survey = Survey(roots, self._workers, group, Path(manifest) if manifest else None, target)
        with ExitStack() as stack:
            stack.callback(survey.cancel)
            folder = None
            if target:
                from tksg.outputs.folder import open_folder

                folder = stack.enter_context(open_folder(target))
                check_installed(folder.formats(formats))
            pipeline = replace(self.pipeline, text=text, ignored=ignore_tags)
            studies, skipped = survey.result(partial(progress, "files"))
            studies = list(filter(only, studies))
            todo = folder.resume(studies, pipeline.fingerprint) if folder else studies
            records = folder.records if folder else {}

            done = len(studies) - len(todo)
            progress("studies", done, len(studies))
            for results in stack.enter_context(closing(pipeline.run(todo))):
                if folder:
                    folder.add(results)
                else:
                    records.update((result.record.study, result.record) for result in results)
                progress("studies", done := done + len(results), len(studies))

            reports = Reports(records[study.id] for study in studies)
            reports.resumed, reports.kept = len(studies) - len(todo), len(records) - len(studies)
            skipped += [duplicate for record in reports for duplicate in record.duplicates]
            reports.skipped = sorted(skipped, key=lambda entry: entry.path)
            reports.unwritten = []
            if folder:
                folder.finish(reports.skipped, formats)
                unwritten = folder.write_documents(studies, formats, self._workers, partial(progress, "documents"))
                read = {study.id for study in studies}
                reports.unwritten = [entry for entry in unwritten if entry.study in read]
        return reports

    def close(self) -> None:
        """End the reader processes. They also end with the reporter, or with the program."""
        self._workers.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _chosen(what: str, given: str | Iterable[str], choices: Any) -> list[Any]:
    values = [given] if isinstance(given, str) else list(given)
    for value in values:
        if value not in get_args(choices):
            raise TksgError(f"{value!r} is not a {what}. Choose from {', '.join(get_args(choices))}.")
    return values
