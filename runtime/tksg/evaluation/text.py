"""Word overlap: corpus BLEU by sacreBLEU, and ROUGE as the mean over studies. Texts come tokenised by a protocol."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import LCSseq
from rapidfuzz.process import cdist
from sacrebleu.metrics.bleu import BLEU

from tksg.arrays import Doubles
from tksg.evaluation.bootstrap import Series, mean
from tksg.evaluation.clinical import f_measure
from tksg.evaluation.protocols import PROTOCOLS, tokenize

ORDERS = (1, 2, 3, 4)
COCO_BETA = 1.2  # COCO's ROUGE-L, which the papers print, weighs recall above precision


def rouge_l(references: Sequence[str], candidates: Sequence[str]) -> Doubles:
    """(studies,)"""
    pairs = [(c.split(), r.split()) for c, r in zip(candidates, references, strict=True)]
    shared, written, expected = np.array([(LCSseq.similarity(c, r), len(c), len(r)) for c, r in pairs], float).T
    return f_measure(shared, written, expected, COCO_BETA)


def bleu(sums: Sequence[int], order: int) -> float:
    """From the corpus's sums: 4 counts of shared n-grams, 4 of written n-grams, and the references' length."""
    shared, written = list(sums[:order]), list(sums[4 : 4 + order])
    return BLEU.compute_bleu(shared, written, sums[4], sums[8], max_ngram_order=order).score / 100


def occurrences(words: Sequence[str], order: int) -> list[tuple[tuple[str, ...], int]]:
    """Each n-gram, with 0 at its first occurrence, 1 at its second, ...: two texts share their clipped matches."""
    counts = Counter(zip(*(words[start:] for start in range(order)), strict=False))
    return [(gram, repeat) for gram, count in counts.items() for repeat in range(count)]


class OneForAll:
    """Quick scores of one text that is given for every one of the tokenised references."""

    def __init__(self, references: Sequence[str]) -> None:
        texts = [text.split() for text in references]
        self.held = Counter(found for words in texts for n in ORDERS for found in occurrences(words, n))
        self.lengths = np.array([len(words) for words in texts], float)
        self.letters = {word: chr(number) for number, word in enumerate({word for words in texts for word in words}, 1)}
        self.spelled = list(map(self._spell, texts))

    def _spell(self, words: Sequence[str]) -> str:
        """A letter for each word, which is what rapidfuzz compares fastest."""
        return "".join(self.letters.get(word, "\0") for word in words)

    def bleu_4(self, words: Sequence[str]) -> float:
        grams = [occurrences(words, n) for n in ORDERS]
        shared = [sum(self.held[found] for found in order) for order in grams]
        return bleu([*shared, *(len(order) * len(self.lengths) for order in grams), int(self.lengths.sum())], 4)

    def rouge_l(self, words: Sequence[str]) -> float:
        shared = cdist([self._spell(words)], self.spelled, scorer=LCSseq.similarity)[0].astype(float)
        return float(f_measure(shared, np.full(len(shared), len(words)), self.lengths, COCO_BETA).mean())


def overlap_scores(references: Sequence[str], candidates: Sequence[str], weights: Doubles) -> Series:
    scorer = BLEU(tokenize="none", effective_order=True)  # only the counts are used
    scored = (scorer.sentence_score(c, [r]) for c, r in zip(candidates, references, strict=True))
    counts = np.array([(*s.counts, *s.totals, s.ref_len) for s in scored], float)
    sums = (weights @ counts).round().astype(int).tolist()
    series = {f"bleu_{n}": np.array([bleu(row, n) for row in sums]) for n in ORDERS}
    for n in (1, 2):  # ROUGE-N counts the same clipped n-grams as BLEU
        expected = np.maximum(counts[:, 8] - n + 1, 0)
        series[f"rouge_{n}"] = mean(weights, f_measure(counts[:, n - 1], counts[:, n + 3], expected))
    return series | {"rouge_l": mean(weights, rouge_l(references, candidates))}


def r2gen_scores(
    references: Sequence[str], candidates: Sequence[str], training_reports: Sequence[str]
) -> dict[str, float]:
    """bleu_1 to bleu_4, rouge_1, rouge_2 and rouge_l of untokenised reports, under the R2Gen protocol."""
    expected = PROTOCOLS["r2gen"].references(references, training_reports)
    series = overlap_scores(expected, [tokenize(c) for c in candidates], np.ones((1, len(references))))
    return {name: float(values[0]) for name, values in series.items()}
