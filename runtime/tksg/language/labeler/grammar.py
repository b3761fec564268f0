"""From a sentence's tags to its mentions, in three passes: what is named, whether it is there, and where."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Literal

from tksg.language.labeler.vocabulary import MODIFIERS, PLACE, Tag

State = Literal["positive", "negative", "uncertain"]

NAMED = {"finding", "normal", "borderline"}  # the kinds of tag whose value is a finding
LIST = {"comma", "and"}
BREAKS = {"stop", "with", *LIST}
VERBS = {"verb", "verbs", "colon"}
HEDGES = {"doubts", "doubtful"}
BRACKETS = {"opens", "closes"}
LINKS = {"explains", "or", "versus", *HEDGES}
MIDLINE = {"Cardiomegaly", "Enlarged Cardiomediastinum"}  # these have no side or zone
PASSING = {"Pneumonia", "Pneumothorax", "Pleural Effusion", "Edema", "Consolidation"}
# These never part a word from its noun.
SILENT = {
    *MODIFIERS,
    "today",
    "scan",
    "told",
    "past",
    "unanswered",
    "compares",
    "earlier",
    "asserts",
    "noun",
    "ignore",
    "of",
    "the",
    "known",
    "portion",
    *BRACKETS,
}


@dataclass(frozen=True, slots=True)
class Mention:
    finding: str
    state: State
    side: str | None = None  # left, right or bilateral
    zone: str | None = None  # upper, middle, lower or hilar; several are joined by " and "
    size: str | None = None  # small, medium, large, or a measurement as written
    severity: str | None = None  # mild, moderate or severe


def following(tags: Sequence[Tag], skip: set[str]) -> list[str]:
    """For each tag, the kind of the next one that is not skipped."""
    kinds, kind = [], "stop"
    for this, _ in reversed(tags):
        kinds.append(kind)
        if this not in skip:
            kind = this
    return kinds[::-1]


def describe_parts(tags: Sequence[Tag], described: Mapping[tuple[str, str], list[str]]) -> list[Tag]:
    """Turns each quality of a part ("the heart is enlarged", "normal heart and mediastinum") into a finding's tag."""
    slots: list[list[Tag]] = [[] if tag[0] == "quality" else [tag] for tag in tags]
    waiting: dict[str, int] = {}  # part -> where it stands, until its quality comes
    subjects: list[str] = []  # the parts last described, for "the lungs are large but clear"
    leading: list[str] = []  # qualities that came before their part
    carried: list[str] = []  # those of the last such part, for the rest of its list
    before, opening, placed, predicated = "stop", None, False, False

    def name(parts: Sequence[str], quality: str, at: int) -> None:
        kind = quality if quality in NAMED else "finding"
        slots[at] += [(kind, found) for part in parts for found in described.get((part, quality), ())]

    def close() -> None:
        for part, at in waiting.items():
            for quality in carried:
                name([part], quality, at)
        waiting.clear()
        carried.clear()

    ahead = following(tags, SILENT | {"quality", "doubts", "keeps"})
    for at, (kind, value) in enumerate(tags):
        if kind == "part":
            if leading:
                close()
                for quality in leading:
                    name([value], quality, at)
                subjects, carried, leading = [value], leading, []
            elif not placed:
                if predicated and before in BREAKS:  # "the aorta is tortuous and the heart ..."
                    waiting.clear()
                if not waiting:
                    predicated = False
                    opening = at if before in LIST else None
                waiting[value] = at
        elif kind == "quality":
            noun = ("noun", "") in tags[at + 1 : at + 3]
            if ahead[at] == "part" and (not waiting or before in BREAKS or before in ("or", "denies")):
                leading = list({*leading, value})
            elif waiting and (ahead[at] != "finding" or before == "part" or value == "normal" or noun):
                if opening is not None and not noun:  # "no effusion and the heart is enlarged"
                    slots[opening].insert(0, ("stop", ""))
                subjects = list(waiting)
                name(subjects, value, at)
                waiting.clear()
                carried = []
            elif ahead[at] != "finding" and not placed:
                name(subjects, value, at)
        elif kind == "finding":
            if before == "part" and waiting:  # "lung nodule"
                waiting.popitem()
            if before not in VERBS and before != "denies" and ahead[at] not in ("and", "stop"):
                close()
            subjects = subjects if before in VERBS else []
        elif kind in VERBS:
            carried, predicated = [], True
        elif kind == "with" or (kind == "stop" and ahead[at] not in ("stop", "denies")):
            close()
        if kind == "place" or (kind == "of" and before == "finding"):
            placed = True
        elif kind in BREAKS or kind in VERBS:
            placed = False
        if kind not in SILENT:
            before = kind
    close()
    return [tag for slot in slots for tag in slot]


def phrases(tags: Sequence[Tag]) -> Iterator[tuple[range, bool]]:
    """The stretches between commas and conjunctions, and whether each is a statement and not a list's next item."""
    starts = [0, *(at for at, (kind, _) in enumerate(tags) if at and kind in BREAKS)]
    until = following(tags, {kind for kind, _ in tags} - {"or", "stop", "with", "denies", *VERBS})
    denial = False
    for start, end in zip(starts, [*starts[1:], len(tags)], strict=True):
        kinds = [kind for kind, _ in tags[start:end]]
        named = kinds.index("finding") if "finding" in kinds else 0
        asserted = "asserts" in kinds[:named] or ("asserts" in kinds and "compares" in kinds)
        hedged = not HEDGES.isdisjoint(kinds[:named]) or "doubted" in kinds
        spliced = denial and kinds[0] == "comma" and "verb" in kinds and "or" not in kinds  # "no edema, effusion is"
        yield range(start, end), kinds[0] not in LIST or hedged or spliced or (asserted and until[start] != "or")
        denial = "denies" in kinds


def recall(tags: Sequence[Tag]) -> list[Tag]:
    """Marks where a sentence turns to another exam or to the past: "the CT showed", "there was ... on the prior"."""
    kinds, marked = [kind for kind, _ in tags], list(tags)
    if "finding" not in kinds:
        return marked
    named = kinds.index("finding")
    before, beside = set(kinds[:named]), set(takewhile(lambda kind: kind not in BREAKS, kinds[named:]))
    if "told" in before and before.isdisjoint(("compares", "today", "denies")) and "compares" not in beside:
        at = kinds.index("told")
        there_was = kinds[at - 1 : at] == ["stop"]
        if not {"scan", "earlier"}.isdisjoint((before | beside) if there_was else kinds[:at]):
            marked[at] = ("elsewhere", "")
    elif "past" in kinds and tags[named][1] in PASSING and VERBS.isdisjoint(kinds):
        marked[kinds.index("past")] = ("elsewhere", "")
    return marked


def settle(tags: Sequence[Tag]) -> list[Tag]:
    """Gives each cue that can be read in two ways the kind that its neighbours call for."""
    settled = list(tags)
    ahead, adjoining = following(tags, SILENT | {"part"}), following(tags, SILENT - {"of"})
    before, named = "stop", False  # named: this phrase has had a finding
    observed = False  # so has the sentence
    for at, (kind, _) in enumerate(tags):
        leads, new = ahead[at] in NAMED, kind
        if kind == "gone":
            new = "denies" if leads else "denied"
            if before == "comma" and ahead[at] == "stop" and ("compares", "") in tags[at + 1 : at + 2]:
                new = "denied_last"  # "an effusion, now resolved"
        elif kind == "doubtful":
            new = "doubts" if leads or (ahead[at] == "or" and not named) else "doubted"
        elif kind == "ends":
            new = "keeps" if before == "denies" else "denies"
        elif kind == "keeps" and before in NAMED | {"part"}:  # "no opacity or fibrotic change in the lungs"
            new = "ignore"
        elif kind == "the" and adjoining[at] == "finding" and at and tags[at - 1][0] in ("of", "place"):
            new = "known"
        elif kind == "inquires" and ("unanswered", "") in tags:
            new = "asks"
        elif kind == "queries":  # "opacity, r/o pneumonia"
            new = "doubts" if observed else "asks"
        elif kind == "colon" and before == "finding" and ahead[at] == "denies":
            new = "denied"  # "Effusion: no free fluid"
        settled[at] = (new, "") if new != kind else tags[at]
        if kind not in SILENT:
            before, named = kind, kind in NAMED or (named and kind not in BREAKS)
            observed |= kind == "finding"
    return settled


def _returns(tags: Sequence[Tag], phrase: range, recalled: Sequence[int], states: dict[int, State]) -> bool:
    """Whether this phrase leaves another exam for today's. If it says what became of the findings, they get a state."""
    kinds = {tags[at][0] for at in phrase}
    if "compares" in kinds and kinds.isdisjoint(NAMED):
        gone = not kinds.isdisjoint(("denied", "denied_last", "denies"))
        states.update(dict.fromkeys(recalled, "negative" if gone else "positive"))
    return not kinds.isdisjoint(("stop", "compares", "today")) and not kinds.isdisjoint(NAMED)


def judge(tags: Sequence[Tag]) -> dict[int, State]:
    """The state of each named finding, by its place. One that is only asked about has none."""
    states: dict[int, State] = {}
    ahead = following(tags, SILENT | {"part"})
    scope: State | None = "positive"
    outside: list[State | None] = []  # the scope at each open bracket
    listed: list[int] = []  # the findings of this statement, which a later cue may reach back to
    near: list[int] = []  # those of this phrase
    finished = False  # the list has had its verb
    kept = False  # the list is of findings that are still there, so its "or" is no hedge
    recalled: list[int] | None = None  # the findings of another exam, while the sentence speaks of that
    for phrase, fresh in phrases(tags):
        if recalled is not None and not _returns(tags, phrase, recalled, states):
            recalled += [at for at in phrase if tags[at][0] == "finding"]
            continue
        recalled = None
        if fresh or (finished and ahead[phrase.start] != "or"):
            scope, finished, kept = "positive", False, False
            if tags[phrase.start][0] not in LIST or not listed or ahead[listed[-1]] not in LIST:
                listed = []
        last, near = near, []
        plural = either = portion = known = False
        for at in phrase:
            kind = tags[at][0]
            if kind == "normal":
                states[at] = "uncertain" if at and tags[at - 1][0] == "denies" else "negative"
            elif kind in NAMED and known:  # "no kink in the tube"
                states[at], known = "positive", False
            elif kind in NAMED and scope:
                states[at] = "uncertain" if scope == "positive" and (either or kind == "borderline") else scope
                if either and near and states[near[-1]] == "positive":
                    states[near[-1]] = "uncertain"
                if not portion:
                    near.append(at)
                    listed.append(at)
            elif kind == "denies" and scope:
                scope, near, listed, finished, either = "negative", [], [], False, False
            elif kind == "keeps" and scope in ("positive", "negative"):
                kept = kept or scope == "negative" or not near
                scope, either = "positive", False
            elif kind in ("doubts", "explains"):
                scope = "uncertain" if kind == "doubts" and scope == "positive" else scope
                near, listed, either, kept = near if ahead[at] not in NAMED else [], [], False, False
            elif kind == "asks":
                scope = None
            elif kind == "elsewhere":
                recalled = [place for place in range(at, phrase.stop) if tags[place][0] == "finding"]
                _returns(tags, range(recalled[-1] + 1 if recalled else at, phrase.stop), recalled, states)
                break
            elif kind == "asked":
                for place in near + (last if tags[phrase.start][0] == "and" else []):
                    states.pop(place, None)
                near, listed, last = [], [], []
            elif kind == "instead":  # "'no effusion' should read 'small effusion'"
                states.clear()
                scope, near, listed, last = "positive", [], [], []
            elif kind == "mimic":
                link = next((k for k, _ in reversed(tags[max(at - 6, 0) : at]) if k == "of" or k not in SILENT), "")
                linked = link in ("explains", "causes", "doubts", "or", "versus", *VERBS) and ahead[at] not in VERBS
                for place in (near or (last if link == "explains" else [])) if linked and scope else ():
                    doubted = scope == "uncertain" or either or ahead[at] in ("or", "versus")
                    states[place] = "uncertain" if doubted and states[place] != "negative" else "negative"
            elif kind == "refuted" and not near:  # "is the heart normal? no"
                for place in (place for place in phrase if place in states and tags[place][0] == "normal"):
                    states[place] = "positive"
            elif kind == "causes" and scope == "negative" and not states:  # "not expanded due to atelectasis"
                scope = "positive"
            elif kind == "known":
                known = scope == "negative"
            elif kind in ("denied", "refuted", "doubted", "denied_last"):
                whole = plural or (either and kind in ("denied", "refuted") and listed)
                for place in last if kind == "denied_last" else listed if whole else near:
                    states[place] = "uncertain" if kind == "doubted" else "negative"
                near, listed, last = [], [], []
            elif kind == "removal" and near:
                states[near[-1]] = "negative"
            elif kind in ("or", "versus"):
                either = (ahead[at] in NAMED and not kept) or kind == "versus"
            elif kind in VERBS:
                plural, finished = kind == "verbs", bool(listed)
            elif kind == "portion":
                portion = True
            elif kind == "opens":
                outside.append(scope)
            elif kind == "closes" and outside:
                scope = outside.pop()
    return states


def merge(into: dict[str, str], modifiers: Iterable[Tag]) -> None:
    for kind, value in modifiers:
        old = into.get(kind, value)
        if kind == "side" and old != value:
            value = "bilateral"
        elif kind == "zone":
            value = " and ".join(dict.fromkeys(f"{old} and {value}".split(" and ")))
        elif kind == "size" and old[0].isdigit():  # a measurement says more than a word
            value = old
        into[kind] = value


def locate(tags: Sequence[Tag]) -> dict[int, dict[str, str]]:
    """The side, zone, size and severity of each named finding, by its place."""
    modifiers: dict[int, dict[str, str]] = {}
    last: dict[str, str] = {}  # those of the latest finding
    pending: list[Tag] = []
    link, adjacent = "", False
    for at, (kind, value) in enumerate(tags):
        if kind in MODIFIERS:
            pending.append((kind, value))
        elif kind in NAMED:
            place = {k: last[k] for k in PLACE if k in last}
            if link and PLACE.isdisjoint(k for k, _ in pending):  # "left opacity, likely atelectasis"
                shared = link in ("or", "versus") and not place and not pending  # "scar or atelectasis on the left"
                last = last if shared else place
            elif tags[at - 1][0] not in NAMED:  # else one phrase names two findings, as "nodular opacity" does
                last = {}
            merge(last, pending)
            modifiers[at], pending, link, adjacent = last, [], "", True
        elif kind in BREAKS or kind in LINKS or kind in ("denies", "ends"):
            if modifiers and (adjacent or kind not in ("and", "or")):  # else "and left and right effusions"
                merge(last, pending)
                pending = []
            link, adjacent = kind if kind in LINKS else link if kind == "comma" else "", False
    merge(last, pending)
    return modifiers


def read_mentions(tags: Sequence[Tag], described: Mapping[tuple[str, str], list[str]]) -> list[Mention]:
    tags = describe_parts(tags, described)
    if not tags:
        return []
    modifiers = locate(tags)
    mentions = []
    for at, state in judge(settle(recall(tags))).items():
        finding = tags[at][1]
        kept = {k: v for k, v in modifiers[at].items() if k not in PLACE or finding not in MIDLINE}
        mentions.append(Mention(finding, state, **kept))
    return list(dict.fromkeys(mentions + other_side(tags, mentions)))


def other_side(tags: Sequence[Tag], mentions: Sequence[Mention]) -> list[Mention]:
    """A finding whose noun is left out: "the edema has resolved on the right but persists on the left"."""
    sides = [value for kind, value in tags if kind == "side"]
    if not (mentions and mentions[-1].state == "negative" and {*sides[-2:]} == {"left", "right"}):
        return []
    ending = dict(tags[max((at for at, (kind, _) in enumerate(tags) if kind in ("stop", "comma")), default=0) :])
    if ending.keys() & {*NAMED, "part", "denies", "denied", "refuted", "gone"} or "side" not in ending:
        return []
    there = ending.keys() & {"size", "severity", "verb", "verbs"}
    return [replace(mentions[-1], state="positive", side=sides[-1], size=ending.get("size"))] if there else []


def compares(tags: Sequence[Tag]) -> bool:
    if ("compares", "") in tags:
        return True
    return ("earlier", "") in tags and any(
        kind == "earlier" and after != "finding"
        for (kind, _), after in zip(tags, following(tags, SILENT | {"part"}), strict=True)
    )
