"""Chains as questions and answers, in the layout of the CoMT authors' release."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from tksg.atomic_files import replacing
from tksg.datasets.loading import Example
from tksg.errors import TksgError
from tksg.language.comt.chain import Chain

QUESTIONS = {
    "modality": "What kind of image is this?",
    "organ": "Which organs does it show?",
    "size": "What size are they?",
    "location": "Where are the abnormalities, if there are any?",
    "symptoms": "Which findings does it show?",
    "condition": "What is the patient's overall condition?",
}
REPORT = "Write the report of this chest X-ray."
Pair = tuple[str, str]  # a prompt and its answer


def prompt(earlier: Sequence[str], question: str) -> str:
    """Figure 1(d) of the paper: every earlier answer comes before the question."""
    known = " ".join(filter(None, earlier))
    return f"{known}\nAnswer from the image and the lines above.\nQuestion: {question}" if known else question


def pairs(chain: Chain, report: str) -> list[Pair]:
    """Six questions and then the report, less those with no answer."""
    answers = [*asdict(chain).values(), report]
    questions = enumerate([*QUESTIONS.values(), REPORT])
    return [(prompt(answers[:at], question), answers[at]) for at, question in questions if answers[at]]


class Turn(BaseModel, validate_by_name=True, serialize_by_alias=True):
    speaker: Literal["human", "gpt"] = Field(alias="from")
    value: str


class Conversation(BaseModel):
    conversations: tuple[Turn, Turn]
    image: str
    index: int  # of the image


_FILE = TypeAdapter(list[Conversation])


def write_conversations(path: Path, images: Sequence[tuple[str, Sequence[Pair]]]) -> None:
    def records() -> Iterator[object]:
        for index, (image, asked) in enumerate(images):
            for question, answer in asked:
                turns = [{"from": "human", "value": question}, {"from": "gpt", "value": answer}]
                yield {"conversations": turns, "image": image, "index": index}

    with replacing(path) as file:
        file.write(_FILE.dump_json(_FILE.validate_python(list(records())), indent=1))


def read_release(path: Path, dataset: Sequence[Example]) -> dict[str, list[Pair]]:
    """Study id -> the authors' pairs, for the train split alone: their file holds nearly every test study too.

    Their image openi/3587_2.png belongs to the study CXR3587_*. Each image of a study has the same answers.
    """
    try:
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as archive:
                records = _FILE.validate_json(archive.read("train_data_CoMT.json"))
        else:
            records = _FILE.validate_json(path.read_bytes())
    except (zipfile.BadZipFile, KeyError, ValidationError) as error:
        raise TksgError(f"{path} is not the CoMT release. Name train_data_CoMT.json, or its zip file.") from error
    numbered = [(found[1], study) for study in dataset if (found := re.match(r"CXR(\d+)(?:_|$)", study.id))]
    held_out = {number for number, study in numbered if study.split != "train"}
    studies = {f"openi/{number}": study.id for number, study in numbered if number not in held_out}
    first: dict[str, str] = {}
    found_pairs = defaultdict(list)
    for record in records:
        study = studies.get(record.image.rpartition("_")[0])
        if study and first.setdefault(study, record.image) == record.image:
            found_pairs[study].append((record.conversations[0].value.strip(), record.conversations[1].value.strip()))
    if not found_pairs:
        raise TksgError(f"{path} holds no study of this data set's train split. It fits IU X-Ray's ids only.")
    return dict(found_pairs)
