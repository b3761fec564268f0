"""The folders of documents. A file's name ends in its draft's revision, and each is written once."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from tksg.atomic_files import PRIVATE_FOLDER, append_lines, replacing, whole_lines
from tksg.inputs.sources import Source
from tksg.outputs.layout import DOCUMENTS, HISTORY, STATE, STUDY_FILE, DocumentKind, file_stem, study_digest
from tksg.outputs.rendering import start_rendering
from tksg.records import Record, Unwritten
from tksg.workers import Workers

NOT_READ = "This run did not read the study's files, which give the patient's identity."
AHEAD = 32  # studies that are handed to the reader processes at once


class Written:
    """Which documents have been written. Their folders cannot tell, since an interface engine takes files away."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / STATE / "documents.jsonl"
        self._revisions: dict[tuple[str | None, ...], list[str]] = defaultdict(list)
        for *key, revision in map(json.loads, whole_lines(self._path)):
            self._revisions[tuple(key)].append(revision)

    def revisions(self, record: Record, kind: DocumentKind) -> list[str]:
        """Of this study and this patient, the latest last."""
        return self._revisions.get(_key(record, kind), [])

    def add(self, documents: Sequence[tuple[Record, DocumentKind]]) -> None:
        lines = []
        for record, kind in documents:
            self._revisions[_key(record, kind)].append(revision := record.revision)
            lines.append(json.dumps([*_key(record, kind), revision]))
        append_lines(self._path, lines)


def _key(record: Record, kind: DocumentKind) -> tuple[str | None, ...]:
    return kind, record.study, record.study_uid, record.patient_id


def note_existing(folder: Path, records: Collection[Record]) -> None:
    """For a folder of version 1, which kept no list of its documents."""
    held = {kind: _files(folder / kind) for kind in DOCUMENTS}
    Written(folder).add([(record, kind) for record in records for kind in held if _name(record) in held[kind]])


def write_documents(
    folder: Path,
    kinds: Sequence[DocumentKind],
    records: Collection[Record],
    sources: Mapping[str, Sequence[Source]],
    workers: Workers,
    progress: Callable[[int, int], None],
) -> list[Unwritten]:
    """Give each record its documents, and move all others into the history. Returns those that cannot be written."""
    written, held = Written(folder), {kind: _files(folder / kind) for kind in kinds}
    collected = [kind for kind in kinds if DOCUMENTS[kind].collected and (folder / kind).is_dir()]
    for kind in kinds:
        (folder / kind).mkdir(PRIVATE_FOLDER, exist_ok=True)

    todo, unwritten = [], []
    for record in records:
        name = _name(record)
        present = [kind for kind in kinds if held[kind].pop(name, None)]
        taken = [kind for kind in collected if name[1] in written.revisions(record, kind)[-1:]]
        if not (missing := [kind for kind in kinds if kind not in (*present, *taken)]):
            continue
        if record.study in sources:
            earlier = (revision for kind in missing for revision in written.revisions(record, kind)[-1:])
            todo.append((record, missing, sorted(set(earlier) - {name[1]})))
        else:
            unwritten += [Unwritten(record.study, kind, NOT_READ) for kind in missing]

    for start in range(0, len(todo), AHEAD):
        progress(start * len(kinds), len(todo) * len(kinds))
        pending = [
            (record, start_rendering(workers, record, sources[record.study], missing, replaces))
            for record, missing, replaces in todo[start : start + AHEAD]
        ]
        for record, wait in pending:
            stem, rendered = f"{file_stem(record.study, record.accession)}-{record.revision}", wait()
            for kind, content in rendered.items():
                if isinstance(content, Unwritten):
                    unwritten.append(content)
                else:
                    with replacing(folder / kind / f"{stem}{DOCUMENTS[kind].suffix}") as file:
                        file.write(content)
            written.add([(record, kind) for kind, content in rendered.items() if isinstance(content, bytes)])

    for kind, replaced in held.items():
        for path in replaced.values():
            for parent in folder / HISTORY, folder / HISTORY / kind:
                parent.mkdir(PRIVATE_FOLDER, exist_ok=True)
            path.replace(folder / HISTORY / kind / path.name)
    return sorted(unwritten, key=lambda entry: (entry.study, entry.format))


def _name(record: Record) -> tuple[str, str]:
    """What the names of a record's documents end in."""
    return study_digest(record.study), record.revision


def _files(folder: Path) -> dict[tuple[str, str], Path]:
    names = {path: STUDY_FILE.fullmatch(path.name) for path in folder.glob("*")}
    return {(name["study"], name["revision"]): path for path, name in names.items() if name and name["revision"]}
