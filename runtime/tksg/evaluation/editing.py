"""How much of a signed report its draft already has right: the findings, their sides, and what is ruled out."""

from collections.abc import Sequence

from tksg.evaluation.pairs import side_of
from tksg.findings import KINDS, TABLE
from tksg.language.labeler import BLANKET, Sentence, strongest

SCORES = ("findings_right", "calls_right", "negatives_right", "side_given", "side_right")


def editing_checks(signed: Sequence[Sentence], draft: Sequence[Sentence]) -> dict[str, list[bool]]:
    """For each score, whether the draft has each of this study's items right. Findings outside the 14 count too."""
    (there, excluded), (called, ruled_out) = _claims(signed), _claims(draft)
    checks: dict[str, list[bool]] = {score: [] for score in SCORES}
    for name in there:
        # To name atelectasis is to name a lung opacity.
        ours = next((kind for kind in (name, *KINDS.get(name, ())) if kind in called), None)
        wanted, given = side_of(signed, name), ours and side_of(draft, ours)
        checks["findings_right"].append(bool(ours) and (wanted == given or not (wanted and given)))
        if ours and wanted:
            checks["side_given"].append(bool(given))
            if given:
                checks["side_right"].append(given == wanted)
    if there or excluded:  # else the signed report cannot be read
        checks["calls_right"] = [not there.isdisjoint((name, *KINDS.get(name, ()))) for name in called]
    for name in excluded:
        parent = TABLE[name].parent if name in TABLE else None
        checks["negatives_right"].append(name in ruled_out or (parent in ruled_out and name not in called))
    return checks


def _claims(sentences: Sequence[Sentence]) -> tuple[set[str], set[str]]:
    """The findings that are named, and those that are ruled out. "No acute disease" speaks of no finding."""
    states = {name: state for name, state in strongest(sentences).items() if name != BLANKET}
    ruled_out = {name for name, state in states.items() if state == "negative"}
    return states.keys() - ruled_out, ruled_out
