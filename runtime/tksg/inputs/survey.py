"""Every file below the user's paths ends up in a study, or skipped with a reason."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path

from tksg.errors import TksgError
from tksg.inputs.conventions import DEFAULTS, Conventions
from tksg.inputs.files import read_sources
from tksg.inputs.grouping import Group, Study, group_studies
from tksg.inputs.manifests import read_manifest
from tksg.inputs.sources import MIN_SIDE, TOO_SMALL, Problem, Source
from tksg.records import Skipped
from tksg.workers import WorkerLostError, Workers

CHUNK = 32  # headers for each call of a reader process
PROGRAMS = (".exe", ".dll", ".jar")
DISC_FILES = {"dicomdir", "autorun.inf", "index.htm", "index.html"}  # at the top of a patient's disc


class Survey:
    """Starts reading the headers at once, so that the caller can load the model meanwhile.

    `excluded` answers for each file in a folder: None for an input, a reason to skip it, or "" to leave it unlisted.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        workers: Workers,
        group: Group,
        manifest: Path | None,
        excluded: Callable[[str], str | None] | None = None,
        conventions: Conventions = DEFAULTS,
    ) -> None:
        if not paths and not manifest:
            raise TksgError("Give a file or a folder to report, or a manifest.")
        for path in paths:
            if not path.exists():
                raise TksgError(f"{path} does not exist.")
        self._workers, self._group = workers, group
        self._excluded, self._conventions = excluded, conventions
        self._names: dict[str, str] = {}  # file -> its path below PATH
        self._skipped: dict[str, str] = {}  # file -> reason
        self._closed: list[Source] = []  # folders that may hold studies, but cannot be listed
        self._viewers: set[str] = set()  # files in the folders of a viewer program
        self._discs: dict[str, str] = {}  # file -> the top of the disc that it lies on, or empty
        self._folders: set[str] = set()
        for path in paths:
            if path.is_dir():
                self._walk(str(path.resolve()), "", False, "")
            else:
                self._names.setdefault(str(path.parent.resolve() / path.name), path.name)

        self._entries = read_manifest(manifest, [path for path in paths if path.is_dir()]) if manifest else []
        self.columns = self._entries[0].columns if self._entries else ""
        if manifest:
            listed = {str(image): image.name for entry in self._entries for image in entry.images}
            others = self._names.keys() - listed.keys()
            self._skipped |= dict.fromkeys(others, "The manifest does not list this file.")
            self._names, self._closed = listed, []
        closed = {source.path for source in self._closed}
        files = [path for path in self._names if path not in closed]
        size = min(CHUNK, len(files) // workers.count) or 1
        chunks = [files[start : start + size] for start in range(0, len(files), size)]
        self._pending = [(chunk, workers.submit(read_sources, chunk, conventions)) for chunk in chunks]

    def result(self, progress: Callable[[int, int], None]) -> tuple[list[Study], list[Skipped]]:
        sources = list(self._closed)
        for chunk, future in self._pending:
            progress(len(sources), len(self._names))
            sources += self._sources(chunk, future)
        images, previews = [], set() if self._entries else self._previews(sources)
        for source in sources:
            if source.path in previews:
                self._skipped[source.path] = "This is a preview of a DICOM image. To report it, name the file itself."
            elif not (reason := self._not_an_image(source)):
                images.append(source)
            elif self._entries:  # the manifest promised an image
                images.append(Source(source.path, source.stamp, problem=Problem("failed", reason)))
            else:
                self._skipped[source.path] = reason
        used = {source.path for source in images}
        skipped = [Skipped(path, reason) for path, reason in self._skipped.items() if path not in used]
        return group_studies(images, self._names, self._group, self._entries), skipped

    def cancel(self) -> None:
        for _, future in self._pending:
            future.cancel()

    def _sources(self, chunk: list[str], future: Future[list[Source]]) -> Iterator[Source]:
        try:
            yield from future.result()
        except WorkerLostError as error:
            if len(chunk) == 1:
                yield Source(chunk[0], problem=Problem("failed", f"The reader {error} on this file's header."))
            else:
                for path in chunk:
                    yield from self._sources([path], self._workers.submit(read_sources, [path], self._conventions))

    def _previews(self, sources: Sequence[Source]) -> set[str]:
        """Pictures on a disc that has DICOM images, and those named as the DICOM image beside them."""
        films = [source.path for source in sources if source.dicom and source.size != (0, 0)]
        discs = {self._discs.get(path) for path in films} - {None, ""}
        stems = {*films, *(os.path.splitext(path)[0] for path in films)}  # noqa: PTH122
        return {
            source.path
            for source in sources
            if source.path in self._discs and not source.dicom and source.size != (0, 0)
            if self._discs[source.path] in discs or os.path.splitext(source.path)[0] in stems  # noqa: PTH122
        }

    def _not_an_image(self, source: Source) -> str | None:
        if source.problem:
            return source.problem.reason if source.problem.status == "skipped" else None
        if not source.dicom and min(source.size) < MIN_SIDE:
            return TOO_SMALL
        if not source.dicom and source.path in self._viewers and not self._entries:
            return "The picture belongs to a viewer program. To report it, name its folder or the file itself."
        return None

    def _walk(self, folder: str, below: str, viewer: bool, disc: str) -> None:
        real = os.path.realpath(folder)
        if real in self._folders:
            if os.path.islink(folder):  # noqa: PTH114
                self._skipped[folder] = "This is a link to a folder that is read already."
            return
        self._folders.add(real)
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: (entry.is_symlink(), entry.name))
        except OSError as error:
            self._names[folder] = below.rstrip("/") or folder
            self._closed.append(
                Source(folder, problem=Problem("failed", f"The folder cannot be read: {error.strerror}."))
            )
            return
        names = {entry.name for entry in entries}
        viewer = viewer or bool(below and _is_viewer(below, names))
        disc = disc if DISC_FILES.isdisjoint(map(str.lower, names)) else disc or folder
        for entry in entries:
            if os.path.isdir(entry):  # noqa: PTH112 (the entry's own method raises on a loop of links)
                self._walk(entry.path, f"{below}{entry.name}/", viewer, disc)
            elif reason := self._excluded and self._excluded(entry.path):
                self._skipped[entry.path] = reason
            elif reason is None:
                self._names.setdefault(entry.path, below + entry.name)
                self._discs[entry.path] = disc
                if viewer:
                    self._viewers.add(entry.path)


def _is_viewer(below: str, names: Collection[str]) -> bool:
    """The web pages of a patient's disc (IHE PDI), or a program's folder other than the disc's top."""
    if below.upper().endswith("IHE_PDI/"):
        return True
    return "DICOMDIR" not in names and any(name.lower().endswith(PROGRAMS) for name in names)
