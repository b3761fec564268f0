"""Consensus wording: of all ways to deny what a report does not state, the one of minimum Bayes risk.

It is chosen from the train reports before training, and the decoder learns it, so it costs nothing at inference.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from tksg.bundle.tokenizer import UNKNOWN, Vocabulary
from tksg.evaluation.protocols import tokenize
from tksg.evaluation.text import OneForAll
from tksg.inference.plan import Chained, chained
from tksg.language.labeler import Labeler, Sentence

CANDIDATES, REFERENCES = 120, 1000  # the commonest sentences; reports that a wording is held against
STARTS = 12
Wording = tuple[int, ...]  # of the candidates


def denied(sentence: Sentence) -> list[str]:
    """What a sentence denies, if it does nothing else."""
    claims = sentence.mentions + sentence.others
    plain = not sentence.compares and all(m.state == "negative" and not (m.side or m.zone) for m in claims)
    return sorted({mention.finding for mention in claims}) if plain else []


def edits(wording: Wording, denials: Mapping[int, Sequence[str]]) -> Iterator[Wording]:
    """With one sentence dropped, moved, replaced or added. Nothing is denied twice."""
    for kept in (wording, *(wording[:at] + wording[at + 1 :] for at in range(len(wording)))):
        yield kept
        said = {name for at in kept for name in denials[at]}
        for new in (at for at, names in denials.items() if said.isdisjoint(names)):
            yield from ((*kept[:at], new, *kept[at:]) for at in range(len(kept) + 1))


def best_wording(candidates: Sequence[Sentence], reports: Sequence[str]) -> tuple[Sentence, ...]:
    """A local search, from several starts, for the best sum of BLEU-4 and ROUGE-L against the reports."""
    sample = np.random.default_rng(0).permutation(len(reports))[:REFERENCES]
    scorer = OneForAll([tokenize(reports[at]) for at in sample])
    words, denials = (
        [tokenize(sentence.text).split() for sentence in candidates],
        dict(enumerate(map(denied, candidates))),
    )

    @cache
    def gain(wording: Wording) -> float:
        text = [word for at in wording for word in words[at]]
        return scorer.bleu_4(text) + scorer.rouge_l(text)

    def improved(wording: Wording) -> Wording:
        while gain(better := max(edits(wording, denials), key=gain)) > gain(wording):
            wording = better
        return wording

    return tuple(candidates[at] for at in max(map(improved, [(), *zip(list(denials)[:STARTS])]), key=gain))


def with_consensus(
    chains: Sequence[Chained], reports: Sequence[str], vocabulary: Vocabulary, labeler: Labeler
) -> list[Chained]:
    """Each chain with the consensus of those like it as its remainder: those that state a finding, or the others.
    A report that is abnormal only outside the 14 findings keeps its own."""
    counts = Counter(sentence for report in reports for sentence in labeler.sentences(report))
    usable = (s for s, _ in counts.most_common() if denied(s) and UNKNOWN not in vocabulary.encode(s.text))
    candidates, rests = list(usable)[:CANDIDATES], {}
    for stating in {bool(chain.stated) for chain in chains}:
        alike = [report for report, chain in zip(reports, chains, strict=True) if bool(chain.stated) == stating]
        rests[stating] = chained(best_wording(candidates, alike), vocabulary).rest
    return [c if c.abnormal and not c.stated else replace(c, rest=rests[bool(c.stated)]) for c in chains]
