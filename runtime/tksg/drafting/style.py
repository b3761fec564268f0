"""A site's own headings and plain sentences. docs/draft.md has the layout of the file."""

import tomllib
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Literal, get_args

from pydantic import BaseModel, ValidationError

from tksg.errors import TksgError
from tksg.findings import TABLE, Table
from tksg.language.comt.clauses import (
    RATIO,
    RATIO_WORD,
    REGIONS,
    Claim,
    Clause,
    capitalised,
    link,
    placed,
    plain,
    reads_as,
)
from tksg.language.labeler import Labeler
from tksg.records import Side, Zone

PARTS = ("technique", "indication", "comparison", "findings", "impression")
HEADINGS = {part: part.upper() for part in PARTS} | {region: capitalised(region) for region in REGIONS}
Stated = Literal["present", "possible", "absent"]


class Style(BaseModel, frozen=True, extra="forbid"):
    """`model_dump_json()` identifies it, for a fingerprint."""

    version: Literal[1] = 1
    headings: dict[str, str] = {}
    sentences: dict[str, dict[Stated, str]] = {}  # by finding
    ratio: str = ""  # with {ratio} for the number

    def heading(self, name: str) -> str:
        return self.headings.get(name, HEADINGS[name])

    def words(self, clause: Clause, table: Table) -> str | None:
        """The site's words for a clause, if it has any. They are used in place of the decoder's too."""
        first = clause[0]
        if clause == RATIO:
            return self.ratio.replace("{ratio}", RATIO_WORD) or None
        state: Stated = "present" if first.kind == "present" else "possible" if first.kind == "possible" else "absent"
        own = {name: text for name in first.names if (text := self.sentences.get(name, {}).get(state))}
        if not own:
            return None
        if state == "absent":
            others = tuple(name for name in first.names if name not in own)
            return " ".join([*own.values(), *([plain((replace(first, names=others),), table)] if others else [])])
        sentence = placed(own[first.names[0]], first, table)
        return sentence.removesuffix(".") + link(clause[1], table) if clause[1:] else sentence


def read_style(path: Path | None, table: Table = TABLE) -> Style:
    """Refuses a heading or a sentence that would change what the labeler reads in a draft."""
    if path is None:
        return Style()
    try:
        style = Style.model_validate(tomllib.loads(path.read_text("utf-8-sig")))
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise TksgError(f"{path}: {where}: {problem['msg']}. See docs/draft.md for the layout.") from error
    except ValueError as error:
        raise TksgError(f"{path} is not TOML in UTF-8: {error}. Correct it and try again.") from error
    except OSError as error:
        raise TksgError(f"The style file {path} cannot be read: {error.strerror}.") from error
    style = Style(
        headings={name.lower(): text.strip().removesuffix(":").strip() for name, text in style.headings.items()},
        sentences={name: {k: _sentence(text) for k, text in texts.items()} for name, texts in style.sentences.items()},
        ratio=style.ratio and _sentence(style.ratio),
    )
    if problem_text := next(_problems(style, table, Labeler()), None):
        raise TksgError(f"{path}: {problem_text}")
    return style


def _sentence(text: str) -> str:
    return " ".join(text.split()).removesuffix(".") + "."


def _problems(style: Style, table: Table, labeler: Labeler) -> Iterator[str]:
    worded = [name for name, row in table.items() if row.region]
    for kind, names, known in ("heading", style.headings, HEADINGS), ("finding", style.sentences, worded):
        for name in names:
            if name not in known:
                yield f"there is no {kind} '{name}'. Use one of: {', '.join(known)}."

    def reads(text: str, clause: Clause) -> bool:
        sentences = labeler.sentences(text)
        return len(sentences) == 1 and not {*"[]"} & {*text} and reads_as(sentences[0], clause)

    for name, text in style.headings.items():
        if not text or not text.isprintable() or {*":[]"} & {*text}:
            yield f"the heading for {name} must be one line of text, with no colon or square bracket."
        if name in PARTS and any(sentence.mentions for sentence in labeler.sentences(text)):
            yield f"the heading '{text}' names a finding. Choose another."
        above = name in ("findings", "impression")
        first = next((finding for finding in worded if above or table[finding].region == name), None)
        for clause in ((Claim(state, (first,)),) for state in get_args(Stated) if first):
            if not reads(f"{text}: {plain(clause, table)}", clause):
                yield f"after the heading '{text}', the labeler misreads '{plain(clause, table)}' Choose another."
    if style.ratio and not (style.ratio.count("{ratio}") == 1 and reads(style.words(RATIO, table) or "", RATIO)):
        yield "ratio must be one sentence that holds {ratio} once, and names no finding."
    for name, texts in style.sentences.items():
        row = table[name]
        for state, text in texts.items():
            if not reads(text, (Claim(state, (name,)),)):
                yield (
                    f"the labeler does not read '{text}' as {name} being {state}, and nothing else. "
                    "Give one sentence, with no side, size, comparison or other finding."
                )
            sides = (None, *get_args(Side)) if row.sided and state != "absent" else (None,)
            for side, zone in product(sides, (None, *get_args(Zone)) if row.zoned and state != "absent" else (None,)):
                clause = (Claim(state, (name,), side, zone),)
                if not reads(style.words(clause, table) or "", clause):
                    yield f"'{text}' must hold the words '{row.noun}', since the side and the zone go before them."
