"""What a draft has to say of a study's findings, one clause to a sentence, and whether a sentence says just that.

The decoder's plan, its training targets and the check of its text are all made from these clauses.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from tksg.findings import Definition, Region, Table, children
from tksg.language.labeler import Sentence
from tksg.records import Finding, Side, Zone

Kind = Literal["present", "possible", "absent", "clear", "ratio"]
REGIONS: tuple[Region, ...] = get_args(Region)
RATIO_WORD = "_ratio_"  # stands for the number, which is copied from the record and never generated
LABELS = {"present": "positive", "possible": "uncertain", "absent": "negative", "clear": "negative"}

# The labeler does not see all that a word can claim: "lobe", "patchy", "old". So a sentence may hold only these words,
# and those of its findings' own rows in the table.
_ANY = "a an the there is are appear appears of in at on and or with seen noted present identified evidence signs"
_HEDGES = "may might could be represent possible possibly suspected questionable"
_WORDS = {
    "present": f"{_ANY} consistent compatible",
    "possible": f"{_ANY} {_HEDGES} which",
    "absent": f"{_ANY} no not without free focal visible area areas",
    "clear": f"{_ANY} both lungs lung fields clear bilaterally",
    "ratio": f"{_ANY} cardiothoracic ratio index ctr measures {RATIO_WORD}",
}
_LUNGS = "lung lungs pulmonary"
_PLACES = (
    "left right bilateral bilaterally both sided side upper middle mid midlung lower zone zones "
    "base bases basal basilar bibasal bibasilar"
)
_WORD = re.compile(r"\w+")


@dataclass(frozen=True)
class Claim:
    kind: Kind  # `clear` rules out lung opacity with all of its kinds
    names: tuple[str, ...] = ()  # one finding, or several that are absent
    side: Side | None = None
    zone: Zone | None = None


Clause = tuple[Claim, ...]  # one claim, or a finding and then the kind of it that it may be
RATIO: Clause = (Claim("ratio"),)


def clauses(findings: Mapping[str, Finding], table: Table, ratio: float | None = None) -> list[Clause]:
    """By region. Within one, what is present comes first, then what is possible, then what is absent."""
    named = sorted(_named(findings, table), key=lambda clause: clause[0].kind != "present")
    found = [*named, *_ruled_out(findings, table), *([] if ratio is None else [RATIO])]
    return sorted(found, key=lambda clause: REGIONS.index(region(clause, table)))


def region(clause: Clause, table: Table) -> Region:
    return "heart" if clause == RATIO else table[clause[0].names[0]].region or "lungs"


def _named(findings: Mapping[str, Finding], table: Table) -> list[Clause]:
    """A wider finding is named only if it adds certainty or a side to its kinds, and then in one breath with them."""
    claims = {
        name: Claim(
            "present" if found.state == "present" else "possible",
            (name,),
            found.side if row.sided else None,
            found.zone if row.zoned else None,
        )
        for name, row in table.items()
        if row.region and (found := findings.get(name)) and found.present
    }
    named: dict[str, Clause] = {name: (claim,) for name, claim in claims.items()}
    for name, wider in claims.items():
        if not (kinds := [claims[kind] for kind in children(table, name) if kind in claims]):
            continue
        as_sure = wider.kind == "possible" or any(kind.kind == "present" for kind in kinds)
        if as_sure and wider.side in (None, *(kind.side for kind in kinds)):
            del named[name]
            continue
        together = [
            kind
            for kind in kinds
            if table[kind.names[0]].region == table[name].region
            and (None in (wider.side, kind.side) or wider.side == kind.side)
            and (wider.kind, kind.kind) != ("possible", "present")
        ]
        if together:
            kind = max(together, key=lambda kind: (kind.kind == "present", table[kind.names[0]].urgency))
            del named[kind.names[0]]
            placed = wider.side is None and kind.side is not None  # else it lies where the wider finding does
            named[name] = wider, kind if placed else Claim(kind.kind, kind.names)
    return list(named.values())


def _ruled_out(findings: Mapping[str, Finding], table: Table) -> Iterator[Clause]:
    """The kinds of one finding share a sentence. A wider finding is not ruled out beside a kind that is named."""
    absent = [
        name for name, row in table.items() if row.region and name in findings and findings[name].present is False
    ]
    lists: dict[object, list[str]] = {}
    for name in absent:
        if not any(findings[kind].present for kind in children(table, name) if kind in findings):
            lists.setdefault((table[name].parent, table[name].region) if table[name].parent else name, []).append(name)
    for names in lists.values():
        kinds = children(table, names[0])
        clear = kinds and table[names[0]].region == "lungs" and set(kinds) <= set(absent)
        # "No edema, nodule or mass" reads better than the other way round.
        yield (Claim("clear" if clear else "absent", tuple(sorted(names, key=lambda n: " or " in table[n].noun))),)


def phrase(claim: Claim, table: Table) -> str:
    """A finding with its place: "left lower zone atelectasis"."""
    row = table[claim.names[0]]
    noun = row.plural if claim.side == "bilateral" and row.plural else row.noun
    sided = claim.side in ("left", "right") and row.zoned and not claim.zone and not noun.startswith("lung")
    words = f"{claim.side}-sided" if sided else claim.side, claim.zone and f"{claim.zone} zone", noun
    return " ".join(filter(None, words))


def listed(nouns: Sequence[str], conjunction: str = "or") -> str:
    """A last noun that holds the conjunction itself, as "nodule or mass" does, needs no other."""
    *first, last = nouns
    joint = ", " if f" {conjunction} " in last else f" {conjunction} "
    return ", ".join(first) + joint + last if first else last


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def placed(sentence: str, claim: Claim, table: Table) -> str:
    """A sentence about the claim's noun, with the claim's place before that noun."""
    row, words = table[claim.names[0]], phrase(claim, table)
    if words == row.noun:
        return sentence
    plural = claim.side == "bilateral" and row.plural

    def agreed(found: re.Match[str]) -> str:
        verb = "are" if plural else "is"
        opening = f"there {verb} " if found["opening"] else ""
        article = ("an " if words[0] in "aeiou" else "a ") if found["article"] and not plural else ""
        return f"{opening}{article}{words}" + (f" {verb}" if found["verb"] else "")

    pattern = rf"(?P<opening>there is )?(?P<article>\ban? )?\b{re.escape(row.noun)}\b(?P<verb> is\b)?"
    return capitalised(re.sub(pattern, agreed, sentence, count=1, flags=re.IGNORECASE))


def link(claim: Claim, table: Table) -> str:
    """A clause's second claim, as it follows the first."""
    row = table[claim.names[0]]
    words = placed(f", {'a ' if row.plural else ''}{row.noun}.", claim, table)  # only what has a plural can be counted
    return words.replace(",", ", consistent with" if claim.kind == "present" else ", which may represent", 1)


def plain(clause: Clause, table: Table) -> str:
    """The sentence that stands in where the decoder's does not pass."""
    first = clause[0]
    if first.kind == "ratio":
        return f"The cardiothoracic ratio is {RATIO_WORD}."
    if first.kind == "clear":
        return "The lungs are clear."
    if len(first.names) > 1:
        return f"No {listed([table[name].noun for name in first.names])}."
    sentence = placed(_sentences(table[first.names[0]])[first.kind], first, table)
    return sentence.removesuffix(".") + link(clause[1], table) if clause[1:] else sentence


def _sentences(row: Definition) -> dict[str, str]:
    return {
        "present": row.present or f"There is {row.noun}.",
        "possible": row.possible or f"Possible {row.noun}.",
        "absent": row.absent or f"No {row.noun}.",
    }


def reads_as(sentence: Sentence, clause: Clause) -> bool:
    """The labeler finds the clause's findings, states, sides and zones, and no size, severity or comparison."""
    first, mentions = clause[0], sentence.mentions + sentence.others
    wanted = set()
    for claim in clause:
        place = claim if claim.side or claim.zone else first
        wanted |= {(name, LABELS[claim.kind], place.side, place.zone) for name in claim.names}
    # "The lungs are clear bilaterally" is said of both sides, as any sentence that names none.
    found = {
        (m.finding, m.state, None if (m.state, m.side) == ("negative", "bilateral") else m.side, m.zone)
        for m in mentions
    }
    return found == wanted and not sentence.compares and not any(m.size or m.severity for m in mentions)


def says(sentence: Sentence, clause: Clause, table: Table) -> bool:
    """The check: it reads as the clause, and has no word that could claim more."""
    words = _WORD.findall(sentence.text.lower())
    either = any(" or " in table[name].noun for claim in clause for name in claim.names)
    return (
        reads_as(sentence, clause)
        and _allowed(clause, table).issuperset(words)
        and words.count(RATIO_WORD) == (clause == RATIO)
        and (not either or "or" in words)  # "a mass" claims more than "a nodule or mass"
    )


def _allowed(clause: Clause, table: Table) -> set[str]:
    texts = []
    for claim in clause:
        texts += [_WORDS[claim.kind], _PLACES if claim.side or claim.zone else ""]
        for row in (table[name] for name in claim.names if claim.kind != "clear"):
            texts += [row.noun, *row.synonyms, *_sentences(row).values(), _LUNGS if row.zoned else ""]
            texts.append(row.plural if claim.kind == "absent" or "bilateral" in (claim.side, clause[0].side) else "")
    return set(_WORD.findall(" ".join(texts).lower()))
