"""The host side of beam search. The step graph does all the choosing; this loop starts it and collects the results."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tksg.backends import Workspace
from tksg.bundle.manifest import SearchConfig
from tksg.bundle.tokenizer import END, PAD, START, Vocabulary

DEAD = -1e9  # the score of an empty beam; finite, so that no device meets infinity minus infinity

# The model sees no earlier study, so it may not compare with one.
_COMPARING = re.compile(
    r"stable|stability|unchanged|prior|previous(ly)?|interval|again|compar\w+|redemonstrat\w+|"
    r"persist\w*|remains?|resolved|resolution|improv\w+|worsen\w+|new"
)


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]
    score: float  # not finite if the model's outputs were not
    cut_off: bool  # no beam ended within max_tokens


def allowed_words(vocabulary: Vocabulary, config: SearchConfig) -> NDArray[np.bool_]:
    """(words,): all but placeholders and words of comparison."""
    allowed = np.array([config.comparisons or not _COMPARING.fullmatch(word.lower()) for word in vocabulary.words])
    allowed[: vocabulary.stop] = False
    allowed[END] = True
    return allowed


def start_state(
    config: SearchConfig, allowed: NDArray[np.bool_], plans: Sequence[Sequence[int]] | None = None
) -> dict[str, NDArray[Any]]:
    """The step graph's inputs before the first step, but for the guidance and the cache.

    A plan lists what each study's text must begin with: a word's id forces that word, and SENTENCE leaves one whole
    sentence to the decoder. The text is free, and may end, only once its plan is used up.
    """
    studies, beams = len(allowed), config.beams
    plan = np.full((studies, config.plan_length + 1), PAD, np.int32)
    for row, entries in zip(plan, plans or [()] * studies, strict=True):
        if len(entries) > config.plan_length:
            raise ValueError(f"A plan has {len(entries)} entries, and this bundle takes {config.plan_length} at most.")
        row[: len(entries)] = entries
    words = np.full((studies, beams, config.max_tokens + 1), PAD, np.int32)
    words[:, :, 0] = START
    ancestry = np.full((studies, beams, config.max_tokens), -1, np.int32)
    ancestry[:, :, 0] = np.arange(beams)
    scores = np.full((studies, beams), DEAD, np.float32)
    scores[:, 0] = 0
    return {
        "plan": plan,
        "allowed": allowed,
        "position": np.zeros(studies, np.int32),
        "words": words,
        "ancestry": ancestry,
        "scores": scores,
        "cursor": np.zeros((studies, beams), np.int32),
        "finished": np.full((studies, beams), DEAD, np.float32),
        "best": words[:, 0].copy(),
        "done": np.zeros(studies, np.bool_),
    }


def beam_search(
    space: Workspace,
    config: SearchConfig,
    allowed: NDArray[np.bool_],
    plans: Sequence[Sequence[int]] | None = None,
    watch: Callable[[Sequence[int]], None] = lambda studies: None,
) -> list[Hypothesis]:
    """The best text of each study whose guidance is in `space`. `allowed` is (studies, words).

    `watch` is told after each run of steps which study each row holds.
    """
    for name, array in start_state(config, allowed, plans).items():
        space.put(name, array)
    space.clear_cache()
    results: dict[int, Hypothesis] = {}
    studies = np.arange(len(allowed))  # which study each row holds
    for position in range(0, config.max_tokens, space.stride):
        steps = min(space.stride, config.max_tokens - position)
        space.run("step", steps)
        watch(studies.tolist())
        done = space.get("done") | (position + steps == config.max_tokens)
        last = bool(done.all())
        if last or (space.shrinks and done.any()):
            results.update(zip(studies[done].tolist(), _collect(space, np.flatnonzero(done)), strict=True))
            if last:
                break
            space.keep(np.flatnonzero(~done))
            studies = studies[~done]
    return [results[study] for study in range(len(allowed))]


def _collect(space: Workspace, rows: NDArray[np.intp]) -> list[Hypothesis]:
    best, finished, words, scores = (space.get(name) for name in ("best", "finished", "words", "scores"))
    hypotheses = []
    for row in rows:
        cut_off = bool(finished[row, 0] < DEAD / 2)
        tokens = [token for token in (words[row, 0] if cut_off else best[row]).tolist() if token > END]
        sound = np.isfinite(scores[row]).all() and scores[row, 0] > DEAD / 2  # on a GPU, a NaN empties its beam
        score = (scores if cut_off else finished)[row, 0] if sound else np.nan
        hypotheses.append(Hypothesis(tokens, float(score), cut_off))
    return hypotheses
