"""Word overlap: corpus BLEU by sacreBLEU, and ROUGE as the mean over studies. Texts come tokenised by a protocol."""

from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import LCSseq
from sacrebleu.metrics.bleu import BLEU

from tksg.scores.bootstrap import Doubles, Series, mean
from tksg.scores.clinical import f_measure
from tksg.scores.protocols import PROTOCOLS, tokenize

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
