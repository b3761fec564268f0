"""The table of an audit's disagreements, in which a reader says what the signed report really means."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tksg.errors import TksgError
from tksg.evaluation.disagreements import Disagreement
from tksg.evaluation.pairs import Pair, Truth
from tksg.tables import read_table

Rows = dict[str, dict[str, str]]  # by item
COLUMNS = ("item", "accession", "disagreement", "finding", "draft says", "labeler says", "deciding sentence")
COLUMNS_FILLED = ("verdict", "comment")
SIGNED = "signed report"
VERDICTS: dict[str, Truth] = {"present": "present", "possible": "possible", "absent": "absent", "unknown": "unknown"}
RESOLVED = "none now"


def _study_key(pair: Pair) -> str:
    """A verdict holds for one wording of one patient's report. A letter leads, or a spreadsheet would make a number."""
    said = ascii((pair.patient, pair.accession, "".join(pair.signed.text.split())))
    return "d" + hashlib.sha256(said.encode()).hexdigest()[:14]


def _item(pair: Pair, finding: str) -> str:
    return f"{_study_key(pair)} {finding}"


def read_verdicts(paths: Iterable[Path]) -> Rows:
    """The rows in which a reader has written. Those of a later table go before those of an earlier one."""
    written: Rows = {}
    for path in paths:
        own: Rows = {}
        for row in read_table(path, ["item", "verdict"]):
            verdict = row["verdict"] = row["verdict"].lower().rstrip(".")
            if verdict and verdict not in VERDICTS:
                raise TksgError(
                    f"{path}: the verdict on the item {row['item']} is {verdict!r}. "
                    f"Write what the signed report says of the finding: {', '.join(VERDICTS)}."
                )
            if verdict and own.get(row["item"], row)["verdict"] not in ("", verdict):
                raise TksgError(f"{path} has two different verdicts on the item {row['item']}. Keep one.")
            if verdict or any(cell for name, cell in row.items() if name not in (*COLUMNS, SIGNED)):
                if not row["item"]:
                    raise TksgError(f"{path} has a row with no item. Write only in the rows that the audit made.")
                own[row["item"]] = _merged(own.get(row["item"], {}), row)
        written |= {item: _merged(written.get(item, {}), row) for item, row in own.items()}
    return written


def _merged(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str]:
    return {**new, **old, **{name: cell for name, cell in new.items() if cell}}


def with_verdicts(pairs: Sequence[Pair], written: Rows) -> tuple[list[Pair], set[str]]:
    """The pairs with the readers' truth, and the items whose verdicts apply to one of them."""
    pairs, applied = list(pairs), set()
    rows = {_study_key(pair): at for at, pair in enumerate(pairs)} if written else {}
    for item, row in written.items():
        key, _, finding = item.partition(" ")
        if row["verdict"] and (at := rows.get(key)) is not None:
            pairs[at] = replace(pairs[at], signed=pairs[at].signed.corrected(finding, VERDICTS[row["verdict"]]))
            applied.add(item)
    return pairs, applied


def verdict_rows(disagreements: Sequence[Disagreement], written: Rows) -> Iterator[dict[str, str]]:
    """The disagreements in their order, then every other row in which a reader has written. None of those is lost."""
    rest = dict(written)
    for one in disagreements:
        pair, item = one.pair, _item(one.pair, one.finding)
        cells = item, pair.accession, one.kind, one.finding, one.draft_says, one.signed_says, one.sentence
        row = dict(zip((*COLUMNS, SIGNED), (*cells, pair.signed.text), strict=True))
        old = rest.pop(item, {})
        yield old | row | ({"labeler says": old["labeler says"]} if old.get("labeler says") else {})
    yield from (row | {"disagreement": RESOLVED} for row in rest.values())


def verdict_columns(written: Rows) -> list[str]:
    """With any that a reader has added."""
    return list(dict.fromkeys([*COLUMNS, *COLUMNS_FILLED, SIGNED, *(name for row in written.values() for name in row)]))
