"""What an evaluation finds, as `--json` prints it and scores.json stores it."""

from typing import Literal

from pydantic import BaseModel

from tksg.evaluation.bootstrap import Estimate

# A verdict is given on these, with the words that it uses.
HEADLINES = {
    "bleu_4": "BLEU-4",
    "rouge_l": "ROUGE-L",
    "micro_f1_14": "micro F1 over 14",
    "macro_f1_14": "macro F1 over 14",
    "macro_f1_5": "macro F1 over 5",
    "macro_f1_4": "macro F1 over 4",
}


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
    beaten: dict[str, bool]  # for each headline score, whether the whole interval of that difference is above 0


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


def verdict(subject: str, rival: str, beaten: dict[str, bool]) -> str:
    won, lost = (", ".join(HEADLINES[s] for s, beats in beaten.items() if beats is side) for side in (True, False))
    if not won:
        return f"{subject} does NOT beat {rival} on any headline score."
    return f"{subject} beats {rival} on {won}" + (f", but NOT on {lost}." if lost else ".")
