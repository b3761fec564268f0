"""What an evaluation finds, as `--json` prints it and scores.json stores it."""

import re
from collections.abc import Mapping
from typing import Literal, get_args

from pydantic import BaseModel

from tksg.evaluation.bootstrap import Estimate
from tksg.evaluation.counts import Agreement

Standing = Literal["better", "worse", "unclear"]

PAPERS_HEADLINES = {
    "bleu_4": "BLEU-4",
    "rouge_l": "ROUGE-L",
    "micro_f1_14": "micro F1 over 14",
    "macro_f1_14": "macro F1 over 14",
    "macro_f1_5": "macro F1 over 5",
    "macro_f1_4": "macro F1 over 4",
}
# A verdict is given on these, with the words that it uses.
HEADLINES = {"findings_right": "findings right", "negatives_right": "negatives right", "medihall": "MediHall"}
HEADLINES |= PAPERS_HEADLINES
WORDING = ("bleu_4", "rouge_l")
LOWER_IS_BETTER = re.compile(
    "calibration_error|abnormal_|normal_given|invented_|medihall.*(catastrophic|critical|attribute|omitted)"
)
NEITHER_IS_BETTER = re.compile("distinct_reports|medihall.*correct")


class Scored(BaseModel):
    name: str
    source: dict[str, str]
    scores: dict[str, float | None]
    intervals: dict[str, tuple[float, float]]  # 95%
    findings: dict[str, dict[str, Estimate]]

    def estimate(self, score: str) -> Estimate:
        return Estimate(self.scores.get(score), *self.intervals.get(score, (None, None)))


class Rival(Scored):
    """A control or a second system."""

    differences: dict[str, Estimate]  # the evaluated system less this one, on the same resamples
    beaten: dict[str, bool]  # for the papers' headline scores, whether the evaluated system is better
    standings: dict[str, Standing] = {}  # of the evaluated system against this one, for each score


class Evaluation(Scored):
    version: Literal[1] = 1
    tksg: str
    dataset: dict[str, str]  # its name and split
    sha256: dict[str, str]  # of the data set, and of the truth table and the labeler's files where they were given
    studies: int
    protocol: str
    labeler: str
    truth: str
    resamples: int
    positives: dict[str, int | None]  # None where the truth does not cover a finding
    omitted: dict[str, int]  # disease -> how many drafts pass over it, by the MediHall proxy
    controls: dict[str, Rival]
    compared: Rival | None
    verdicts: list[str]
    notes: list[str]
    agreement: Agreement | None = None


def standings(differences: Mapping[str, Estimate]) -> dict[str, Standing]:
    """Better or worse takes the whole interval of the difference."""
    found: dict[str, Standing] = {}
    for score, difference in differences.items():
        if difference.value is not None and not NEITHER_IS_BETTER.match(score):
            above, below = (difference.low or 0) > 1e-9, (difference.high or 0) < -1e-9
            better, worse = (below, above) if LOWER_IS_BETTER.match(score) else (above, below)
            found[score] = "better" if better else "worse" if worse else "unclear"
    return found


def conclusion(subject: str, rival: str, found: Mapping[str, Standing]) -> str:
    """What a report says weighs more than how it is worded."""
    content, wording = (
        {found[score] for score in HEADLINES if score in found and (score in WORDING) is words} - {"unclear"}
        for words in (False, True)
    )
    if not content and not wording:
        return f"These studies do not tell {subject} from {rival}."
    said = {
        frozenset(): "no clear difference",
        frozenset({"better"}): f"{subject} is better",
        frozenset({"worse"}): f"{rival} is better",
        frozenset({"better", "worse"}): "each is better on some scores",
    }
    if content == wording:
        return f"In content and in wording, {said[frozenset(content)]}."
    return f"In content, {said[frozenset(content)]}; in wording, {said[frozenset(wording)]}."


def verdict(subject: str, rival: str, found: Mapping[str, Standing]) -> str:
    scores = {way: [words for s, words in HEADLINES.items() if found.get(s) == way] for way in get_args(Standing)}
    each = "; ".join(f"{way} on {', '.join(names)}" for way, names in scores.items() if names)
    return f"{subject} against {rival}: {each}. {conclusion(subject, rival, found)}"
