"""CoMT's human score: a blinded sheet goes out to clinicians, and comes back with their ratings."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from random import SystemRandom
from typing import Literal

import numpy as np
from pydantic import BaseModel, ValidationError

from tksg.atomic_files import PRIVATE_FOLDER, replacing
from tksg.datasets.labels import check_ids
from tksg.datasets.loading import Example
from tksg.errors import TksgError, listing
from tksg.evaluation.bootstrap import Estimate, draw_weights, estimate, mean
from tksg.evaluation.predictions import System
from tksg.tables import read_table, write_table

CRITERIA = ("faithful", "complete", "fluent")
MARKS = dict.fromkeys(("1", "y", "yes", "true"), 1) | dict.fromkeys(("0", "n", "no", "false"), 0)
SHEET, KEY = "sheet.csv", "key.json"


class Item(BaseModel):
    patient: str
    study: str
    systems: list[str]  # all that wrote this text, which is rated once


class Key(BaseModel):
    version: Literal[1] = 1
    items: dict[str, Item]


def write_sheet(folder: Path, studies: Sequence[Example], systems: Sequence[System], count: int, seed: int) -> int:
    """`seed` chooses the studies. The order of a study's drafts follows no seed, so that it gives nothing away."""
    if (folder / SHEET).exists() or (folder / KEY).exists():
        raise TksgError(f"{folder} holds a sheet or its key already. Choose another --out.")
    random, items, rows = SystemRandom(), dict[str, Item](), []
    for at in np.random.default_rng(seed).permutation(len(studies))[:count].tolist():
        study, authors = studies[at], defaultdict(list)
        for system in systems:
            authors[system.predictions[at].text].append(system.name)
        for draft in random.sample(list(authors), len(authors)):
            item = f"r{random.getrandbits(48):012x}"  # a letter first, or a spreadsheet may make a number of it
            items[item] = Item(patient=study.patient, study=study.id, systems=authors[draft])
            rows.append([item, study.id, study.accession, study.whole_report, draft or "(no report)", "", "", ""])
    folder.mkdir(mode=PRIVATE_FOLDER, parents=True, exist_ok=True)
    with replacing(folder / KEY) as file:
        file.write(Key(items=items).model_dump_json(indent=1).encode())
    write_table(folder / SHEET, ["item", "study", "accession", "reference", "draft", *CRITERIA], rows)
    return len(rows)


def read_ratings(key: Path, sheets: Sequence[Path]) -> dict[str, dict[str, Estimate]]:
    """System -> each criterion's share, each sheet's human score, and their mean as `human`."""
    try:
        items = Key.model_validate_json(key.read_bytes()).items
    except ValidationError as error:
        raise TksgError(f"{key} is not the {KEY} that `tksg rate sheet` wrote, or a newer tksg wrote it.") from error
    marks = np.array([_marks(sheet, list(items)) for sheet in sheets], float)  # (sheets, items, criteria)
    columns = {"human": marks.mean((0, 2)), **dict(zip(CRITERIA, marks.mean(0).T, strict=True))}
    columns |= {f"sheet_{number}": values for number, values in enumerate(marks.mean(2), 1)}
    weights, scores = draw_weights([item.patient for item in items.values()], 1000), {}
    for system in sorted({name for item in items.values() for name in item.systems}):
        own = [system in item.systems for item in items.values()]
        scores[system] = {name: estimate(mean(weights[:, own], values[own])) for name, values in columns.items()}
    return scores


def _marks(sheet: Path, items: Sequence[str]) -> list[list[int]]:
    table = read_table(sheet, ["item", *CRITERIA])
    check_ids(sheet, [row["item"] for row in table])
    rows = {row["item"]: [row[name].lower() for name in CRITERIA] for row in table}
    if odd := sorted(rows.keys() ^ set(items)):
        raise TksgError(f"{sheet} and the key differ in these items: {listing(odd)}. Use the key of this sheet.")
    if unrated := [item for item in items if not MARKS.keys() >= set(rows[item])]:
        raise TksgError(f"{sheet} needs yes or no under {', '.join(CRITERIA)} for the items {listing(unrated)}.")
    return [[MARKS[cell] for cell in rows[item]] for item in items]
