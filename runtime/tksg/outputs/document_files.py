"""The folders of documents. A file's name ends in its draft's revision, so each is written once."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from tksg.atomic_files import replacing
from tksg.inputs.grouping import Study
from tksg.outputs.layout import SUFFIXES, Kind, file_stem
from tksg.outputs.rendering import start_rendering
from tksg.records import Record, Unwritten
from tksg.workers import Workers

OURS = re.compile(r"(?P<stem>[\w.-]*-[0-9a-f]{12})-(?P<revision>[0-9a-f]{16})\.(dcm|pdf|hl7|json)")
NOT_READ = "This run did not read the study's files, which give the patient's identity."
AHEAD = 32  # studies that are handed to the reader processes at once


def write_documents(
    folder: Path,
    kinds: Sequence[Kind],
    records: Iterable[Record],
    studies: Sequence[Study],
    workers: Workers,
    progress: Callable[[int, int], None],
) -> list[Unwritten]:
    """Leave each record with its current documents and no others. Returns those that cannot be written."""
    held: dict[str, dict[Path, str]] = defaultdict(dict)  # stem -> file -> revision
    for kind in kinds:
        (folder / kind).mkdir(0o700, exist_ok=True)
        for path in (folder / kind).iterdir():
            if name := OURS.fullmatch(path.name):
                held[name["stem"]][path] = name["revision"]

    sources = {study.id: study.sources for study in studies}
    todo, stale, unwritten = [], [], []
    for record in records:
        stem, revision = file_stem(record.study), record.revision
        paths = {kind: folder / kind / f"{stem}-{revision}{SUFFIXES[kind]}" for kind in kinds}
        files = held.pop(stem, {})
        earlier = {path: other for path, other in files.items() if other != revision}
        stale += list(earlier)
        missing = {kind: path for kind, path in paths.items() if path not in files}
        if record.study not in sources:
            unwritten += [Unwritten(record.study, kind, NOT_READ) for kind in missing]
        elif missing:
            todo.append((record, missing, [other for path, other in earlier.items() if path.parent.name == "sr"]))

    for start in range(0, len(todo), AHEAD):
        progress(start * len(kinds), len(todo) * len(kinds))
        pending = [
            (missing, start_rendering(workers, record, sources[record.study], list(missing), replaces))
            for record, missing, replaces in todo[start : start + AHEAD]
        ]
        for missing, wait in pending:
            for kind, content in wait().items():
                if isinstance(content, Unwritten):
                    unwritten.append(content)
                else:
                    with replacing(missing[kind]) as file:
                        file.write(content)
    for path in (*stale, *(path for files in held.values() for path in files)):
        path.unlink(missing_ok=True)
    return sorted(unwritten, key=lambda entry: (entry.study, entry.format))
