"""The default draft: only what the detectors back, in the decoder's words where those say no more than that."""

import re
from collections.abc import Mapping

from tksg.findings import KINDS, TABLE
from tksg.language.labeler import Labeler, Sentence
from tksg.records import Triage

Decisions = Mapping[str, bool | None]  # assessed finding -> present, absent or indeterminate

NOTHING_ASSESSED = "This model is not validated for any finding."
UNSURE, SILENT = "Other findings are indeterminate or were not assessed.", "Other findings were not assessed."
OPEN, REVIEW = "An abnormality is not excluded.", "Needs review."
STATES = {True: "positive", False: "negative", None: None}
_CLEAR = re.compile(r"\bclear\b", re.IGNORECASE)  # said of the lungs, it denies every kind of opacity


def backed(sentence: Sentence, decisions: Decisions) -> bool:
    """Every claim is a detector's decision. No detector tells a side, zone, size or severity, or saw a prior film."""
    return (
        bool(sentence.mentions)
        and not (sentence.compares or sentence.others)
        and (not _CLEAR.search(sentence.text) or all(decisions.get(name) is False for name in KINDS["Lung Opacity"]))
        and all(
            mention.state == STATES[decisions.get(mention.finding)]
            and not (mention.side or mention.zone or mention.size or mention.severity)
            for mention in sentence.mentions
        )
    )


def checked_text(raw: str, decisions: Decisions, labeler: Labeler, triage: Triage) -> str:
    """States each decided finding once: those present, then those absent. The impression names the indeterminate."""
    worded: dict[str, str] = {}
    for sentence in labeler.sentences(raw):
        named = {mention.finding for mention in sentence.mentions}
        if backed(sentence, decisions) and not named & worded.keys():
            worded |= dict.fromkeys(named, sentence.text.rstrip(".") + ".")
    present = [worded.get(name, TABLE[name].present) for name, state in decisions.items() if state]
    absent = [worded.get(name, TABLE[name].absent) for name, state in decisions.items() if state is False]
    rest = UNSURE if None in decisions.values() else SILENT if decisions else NOTHING_ASSESSED
    rest = rest if present or absent else rest.replace("Other", "All")
    return " ".join([*dict.fromkeys(present + absent), rest, *[OPEN] * (triage == "review")])


def impression(decisions: Decisions, triage: Triage) -> str:
    """One line. It never calls a study normal, since much is not assessed."""
    present, unsure = (_listed(decisions, state, "and") for state in (True, None))
    said = " ".join(filter(None, (present and f"{present.capitalize()}.", unsure and f"Indeterminate: {unsure}.")))
    denied = f"No {_listed(decisions, False, 'or')}; nothing else was assessed." if decisions else NOTHING_ASSESSED
    return f"{REVIEW} " * (triage == "review") + (said or denied)


def _listed(decisions: Decisions, state: bool | None, conjunction: str) -> str:
    *first, last = [TABLE[name].noun for name in decisions if decisions[name] is state] or [""]
    return f"{', '.join(first)} {conjunction} {last}" if first else last
