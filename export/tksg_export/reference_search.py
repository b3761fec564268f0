"""Beam search the slow and obvious way, with no cache and no batch: the reference that an export must match."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tksg.bundle.manifest import SearchConfig
from tksg.bundle.tokenizer import END, PAD, SENTENCE, START
from tksg_train.model.tksg import Guidance, Tksg


def due(plan: Sequence[int], words: Sequence[int], full_stop: int) -> int:
    """The plan's entry for the word after these, or PAD once it is used up."""
    entries = [*plan, PAD]
    for word in words:
        if entries[0] != PAD and (entries[0] != SENTENCE or word == full_stop):
            entries.pop(0)
    return entries[0]


@torch.no_grad()
def plain_search(
    model: Tksg, guidance: Guidance, config: SearchConfig, allowed: Tensor, plan: Sequence[int]
) -> list[int]:
    """One study's best text, without START and END."""
    live: list[tuple[float, list[int]]] = [(0.0, [START])]
    finished: list[tuple[float, list[int]]] = []
    for length in range(1, config.max_tokens + 1):
        memory = [(k.expand(len(live), -1, -1, -1), v.expand(len(live), -1, -1, -1)) for k, v in guidance.memory]
        logits = model.generator.read(torch.tensor([words for _, words in live]), guidance.topic, memory)[:, -1]
        candidates = []
        for (score, words), gains in zip(live, logits.log_softmax(1), strict=True):
            if (entry := due(plan, words[1:], config.full_stop)) > SENTENCE:
                candidates.append((score, [*words, entry]))
                continue
            gains[~allowed] = -torch.inf
            if words[-1] != config.full_stop or entry != PAD:
                gains[END] = -torch.inf
            for gain, word in zip(*(part.tolist() for part in gains.topk(config.beams + 1)), strict=True):
                candidates.append((score + gain, [*words, word]))
        candidates.sort(reverse=True)
        divisor = length**config.length_penalty
        finished += [(score / divisor, words) for score, words in candidates[: config.beams] if words[-1] == END]
        finished.sort(reverse=True)
        live = [(score, words) for score, words in candidates if words[-1] != END][: config.beams]
        if len(finished) >= config.beams and finished[config.beams - 1][0] >= live[0][0] / divisor:
            break
    return [word for word in (finished or live)[0][1] if word > END]
