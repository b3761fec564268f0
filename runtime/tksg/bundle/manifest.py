"""A bundle: a folder with a trained model and all that was fitted on top of it. docs/bundle.md has the format."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, Self

from pydantic import BaseModel, ValidationError
from safetensors.numpy import load_file

from tksg.arrays import Arrays
from tksg.atomic_files import PRIVATE_FOLDER, replacing
from tksg.bundle.migration import from_format_1
from tksg.bundle.preprocessing import Preprocessing
from tksg.bundle.thresholds import Calibration
from tksg.errors import TksgError
from tksg.findings import CHEXPERT, TABLE, Definition

FORMAT = 2
STARTER = Path(__file__).parents[1] / "starter"
MANIFEST, WEIGHTS, INDEX = "manifest.json", "weights.safetensors", "index.hnsw"
STUDIES, SCREEN, SELF_TEST = "studies.safetensors", "screen.safetensors", "self-test.safetensors"
TRAINED, TEXTS = "trained.safetensors", "reports.json"
WITH_TOPICS, WITH_KEYWORDS = ("tsg", "tksg"), ("ksg", "tksg")  # the paper's variants, beside "base"


@dataclass(frozen=True)
class SearchConfig:
    """Travels in the bundle, and is built into its step graphs."""

    beams: int = 3
    max_tokens: int = 100
    plan_length: int = 48
    length_penalty: float = 1.0  # a finished text scores its log-probability / length ** length_penalty
    comparisons: bool = False  # whether the raw text may use words of comparison, as in the papers
    full_stop: int = 23  # its id, which training takes from the vocabulary

    def __post_init__(self) -> None:
        if self.length_penalty < 0:
            raise ValueError("length_penalty must be 0 or more")

    @property
    def largest_divisor(self) -> float:
        """No text that begins with a beam can score more than the beam's log-probability over this."""
        return float(self.max_tokens**self.length_penalty)


class Manifest(BaseModel):
    name: str
    precision: Literal["float16", "int8"]
    model: dict[str, Any]  # the sizes from which PyTorch rebuilds the model
    preprocessing: Preprocessing
    search: SearchConfig
    chain: bool  # whether the decoder was trained to follow a plan
    findings: dict[str, Definition] = {name: TABLE[name] for name in CHEXPERT}  # in the order of the outputs
    vocabulary: list[str]
    concepts: list[int]
    salt: str  # of the hashed ids
    data: str  # what it was trained on
    licence: str
    calibration: Calibration = Calibration()
    scores: dict[str, float] = {}  # measured while the bundle was made, on the val split
    files: dict[str, str] = {}  # name -> SHA-256

    @property
    def has_topics(self) -> bool:
        return self.model["variant"] in WITH_TOPICS

    @property
    def has_places(self) -> bool:
        """The maps of a detector that pools by the mean tell the side no better than chance."""
        return bool(self.model.get("pooling") == "log-sum-exp")

    @property
    def reads_laterals(self) -> bool:
        return bool(self.model.get("laterals", True))

    @property
    def has_keywords(self) -> bool:
        return self.model["variant"] in WITH_KEYWORDS


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hashed_id(salt: str, name: str) -> int:
    return int.from_bytes(hashlib.sha256(ascii((salt, name)).encode()).digest()[:8])


def _checksum(fields: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


class Bundle:
    def __init__(self, folder: Path, manifest: Manifest, checksum: str) -> None:
        self.folder, self.manifest = folder, manifest
        self.name, self.hash = manifest.name, checksum[:16]

    @classmethod
    def open(cls, folder: Path | None = None) -> Self:
        """The starter by default. Every file is checked first, since a damaged index can crash its library."""
        folder = folder or STARTER
        if not (folder / MANIFEST).is_file():
            raise TksgError(f"{folder} is not a bundle: it has no {MANIFEST}. `tksg export` makes one from a run.")
        damaged = f"The bundle {folder} is damaged: %s. Copy it again from its source."
        try:
            fields = json.loads((folder / MANIFEST).read_bytes())
            if fields["format"] > FORMAT:
                raise TksgError(
                    f"The bundle {folder} has format {fields['format']}, and this tksg reads up to {FORMAT}. "
                    "Upgrade tksg."
                )
            if (checksum := fields.pop("checksum")) != _checksum(fields):
                raise TksgError(damaged % f"{MANIFEST} does not match its checksum")
            manifest = Manifest.model_validate(from_format_1(fields) if fields["format"] == 1 else fields)
        except (ValueError, KeyError, TypeError, ValidationError) as error:
            raise TksgError(damaged % f"{MANIFEST} cannot be read") from error
        for name, expected in manifest.files.items():
            if Path(name).name != name or not (folder / name).is_file():
                raise TksgError(damaged % f"{name} is missing")
            if file_hash(folder / name) != expected:
                raise TksgError(damaged % f"{name} does not match its checksum")
        return cls(folder, manifest, checksum)

    @classmethod
    def write(cls, folder: Path, manifest: Manifest, files: Mapping[str, bytes]) -> Self:
        folder.mkdir(mode=PRIVATE_FOLDER, exist_ok=True)
        for name, content in files.items():
            with replacing(folder / name) as file:
                file.write(content)
        checksums = {name: file_hash(folder / name) for name in sorted(manifest.files.keys() | files.keys())}
        fields = {"format": FORMAT} | manifest.model_dump(mode="json") | {"files": checksums}
        with replacing(folder / MANIFEST) as file:
            file.write(json.dumps(fields | {"checksum": _checksum(fields)}, indent=1).encode() + b"\n")
        return cls.open(folder)

    def amend(self, folder: Path, files: Mapping[str, bytes | None] | None = None, **changes: object) -> Self:
        """This bundle with other files or manifest fields, in `folder`: its own only while it is being made.
        A file that is None is left out."""
        files = files or {}
        names = {name: checksum for name, checksum in self.manifest.files.items() if name not in files}
        kept = {} if folder == self.folder else {name: self.path(name).read_bytes() for name in names}
        new = {name: content for name, content in files.items() if content is not None}
        for name in files.keys() - new.keys():
            (folder / name).unlink(missing_ok=True)
        return self.write(folder, self.manifest.model_copy(update={"files": names, **changes}), kept | new)

    def path(self, name: str) -> Path:
        if name not in self.manifest.files:
            raise TksgError(f"The bundle {self.folder} has no {name}. Export it again.")
        return self.folder / name

    def arrays(self, name: str) -> Arrays:
        return load_file(self.path(name))

    @cached_property
    def studies(self) -> Arrays:
        """`ids` and `patients` of the indexed studies, hashed, and their `nodes` in the index, in that order."""
        return self.arrays(STUDIES)


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """A folder to make a bundle in. It becomes `out` only if the block ends well, and never replaces anything."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise TksgError(f"{out} exists already. Choose another --out, or remove it.")
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=out.parent, prefix=f".{out.name}.") as scratch:
        yield Path(scratch) / out.name
        if out.exists():
            out.rmdir()
        (Path(scratch) / out.name).rename(out)
