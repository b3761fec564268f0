"""A system's reports for the studies of a split: from a file, or drafted by a bundle."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import AliasChoices, BaseModel, Field, ValidationError

from tksg.arrays import Doubles
from tksg.atomic_files import replacing
from tksg.bundle.manifest import file_hash
from tksg.datasets.labels import check_ids
from tksg.errors import TksgError, listing
from tksg.findings import FINDINGS
from tksg.records import VERSION, Triage
from tksg.tables import read_table


class Probability(BaseModel):
    probability: Annotated[float, Field(ge=0, le=1)]


class Prediction(BaseModel, coerce_numbers_to_str=True):
    """The part of a line of reports.jsonl that is scored."""

    study: Annotated[str, Field(validation_alias=AliasChoices("study", "id"))]
    status: Literal["reported", "refused", "failed"] = "reported"
    reason: str | None = None
    report: str | None
    findings: dict[str, Probability] | None = None
    triage: Triage | None = None
    version: Annotated[int, Field(le=VERSION)] = VERSION

    @property
    def text(self) -> str:
        return (self.report or "").strip() if self.status == "reported" else ""


@dataclass(frozen=True)
class System:
    name: str
    predictions: Sequence[Prediction]  # in the order of the studies
    source: dict[str, str] = field(default_factory=dict)  # hashes and settings that say what was scored
    neighbours: Sequence[str] | None = None  # for each study, the report that the system's own retriever put first
    wording: Sequence[str] | None = None  # other reports, for the scores of word overlap alone

    def probabilities(self) -> Doubles:
        """(studies, 14), NaN where the system gives none."""
        given = [(prediction.status == "reported" and prediction.findings) or {} for prediction in self.predictions]
        return np.array([[row[name].probability if name in row else np.nan for name in FINDINGS] for row in given])


def check_same_studies(path: Path, ids: Iterable[str], wanted: Sequence[str], extra_allowed: bool = False) -> None:
    have, want = dict.fromkeys(ids), dict.fromkeys(wanted)
    faults = {"missing": [study for study in want if study not in have]}
    if not extra_allowed:
        faults["extra"] = [study for study in have if study not in want]
    if found := [f"{len(ids)} {fault} ({listing(ids)})" for fault, ids in faults.items() if ids]:
        raise TksgError(
            f"The ids in {path} are not those of the split: {'; '.join(found)}. "
            "Give one row for each of its studies, or choose another --split."
        )


def read_lines(path: Path) -> list[Prediction]:
    predictions = []
    for number, line in enumerate(path.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines(), 1):
        if not line.strip():
            continue
        try:
            predictions.append(Prediction.model_validate_json(line))
        except ValidationError as error:
            problem = error.errors()[0]
            raise TksgError(
                f"{path}, line {number}: {': '.join([*map(str, problem['loc']), problem['msg']])}. "
                "Each line must be a JSON object in UTF-8 with 'study' and 'report', as `tksg report` writes them."
            ) from error
        if unknown := sorted(set(predictions[-1].findings or ()) - set(FINDINGS)):
            raise TksgError(f"{path}, line {number}: '{unknown[0]}' is not one of: {', '.join(FINDINGS)}.")
    return predictions


def read_predictions(path: Path, studies: Sequence[str]) -> System:
    """A table with the columns id and report, or JSON lines. It must hold exactly the given studies."""
    if path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
        predictions = read_lines(path)
    else:
        predictions = [Prediction(study=row["id"], report=row["report"]) for row in read_table(path, ["id", "report"])]
    check_ids(path, [prediction.study for prediction in predictions])
    by_study = {prediction.study: prediction for prediction in predictions}
    check_same_studies(path, by_study, studies)
    return System(path.name, [by_study[study] for study in studies], {"predictions_sha256": file_hash(path)})


def write_predictions(path: Path, system: System) -> None:
    with replacing(path) as file:
        file.writelines(prediction.model_dump_json().encode() + b"\n" for prediction in system.predictions)
