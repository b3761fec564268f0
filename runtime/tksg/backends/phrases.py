"""A short cut through beam search that gives its very result.

Studies with one plan nearly always lead the search through the same words. So the phrase table keeps the tree of words
that the last search explored, and the next study has that whole tree scored in one pass. The scores either prove what
its own search would find, or the search is run after all.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tksg.arrays import Floats
from tksg.backends import Workspace
from tksg.backends.search import DEAD, Hypothesis, beam_search
from tksg.bundle.manifest import SearchConfig
from tksg.bundle.tokenizer import PAD, START

MARGIN = 0.02  # of a log-probability; no proof rests on less. In int8, one pass and many steps differ by up to 0.002
SLACK = 0.5  # a tree keeps beams this far below hopeless, as they may have hope in the next study
MOST_TREES = 256
MOST_CREDIT, RETRY = 3, 0.125  # a plan's misses use up its credit, and each search gives back a little

Ints = NDArray[np.integer[Any]]
Beams = tuple[Ints, Floats, Ints]  # one study's `words`, `scores` and `cursor` after a step


@dataclass(frozen=True)
class Tree:
    """Node 0 is START, and parents come before their children. No depth has more nodes than the search has beams."""

    tokens: Ints
    parents: Ints
    depths: Ints
    due: Ints  # the plan's entry for the next word
    visible: NDArray[np.bool_]  # [n, m]: whether m is n or one of its ancestors

    @classmethod
    def of(cls, steps: Sequence[Beams], plan: Sequence[int], least: float) -> "Tree":
        """The beams of these steps that score above `least`."""
        entries, places = [*plan, PAD], {(START,): 0}
        nodes = [(START, 0, 0, entries[0])]
        for depth, beams in enumerate(steps, 1):
            for words, score, cursor in zip(*(part.tolist() for part in beams), strict=True):
                if score > least:
                    places[tuple(words[: depth + 1])] = len(nodes)
                    nodes.append((words[depth], places[tuple(words[:depth])], depth, entries[cursor]))
        tokens, parents, depths, due = np.array(nodes, np.int32).T.copy()
        visible = np.eye(len(nodes), dtype=bool)
        for node, parent in enumerate(parents):
            visible[node] |= visible[parent]
        return cls(tokens, parents, depths, due, visible)

    def score(self, space: Workspace, row: int, allowed: NDArray[np.bool_]) -> tuple[Floats, Floats, Floats]:
        """For each node: its score, that of ending there, and that of the best next word that is not in the tree."""
        inputs = {"tokens": self.tokens, "depths": self.depths, "due": self.due, "visible": self.visible}
        gains, endings = space.score(row, inputs | {"allowed": allowed})
        edges = self.parents[1:], self.tokens[1:]
        scores = np.where(self.visible[:, 1:], gains[edges], 0).sum(1)
        gains[edges] = DEAD
        return scores, scores + endings, scores + gains.max(1)

    def prove(self, scores: Floats, endings: Floats, strays: Floats, config: SearchConfig) -> Hypothesis | None:
        """What the search would find, if these scores leave no doubt. A NaN fails every comparison."""
        divisors = (self.depths + 1.0) ** config.length_penalty
        winner = int((endings / divisors).argmax())
        ending, best = endings[winner], endings[winner] / divisors[winner]
        levels = np.arange(self.depths[-1] + 2)[:, None] == self.depths  # (depths, nodes)
        lowest = np.where(levels.sum(1) == config.beams, np.where(levels, scores, np.inf).min(1), DEAD)
        certain = (
            ending > DEAD / 2
            # Scores only fall. So a word outside the tree is pushed out by a full beam, or it can never win.
            and (strays + MARGIN < np.maximum(lowest[self.depths + 1], best * config.largest_divisor)).all()
            and (scores[levels[self.depths[winner] + 1]] + MARGIN < ending).all()  # the ending is counted
            and (endings + MARGIN > ending).sum() <= config.beams  # too few texts end before it to stop the search
            and ((endings + MARGIN) / divisors >= best).sum() == 1  # and no other comes close
        )
        return Hypothesis(self.tokens[self.visible[winner]][1:].tolist(), float(best), False) if certain else None


class PhraseTable:
    """Threads may share it. It is never stored, and holds nothing but the model's own wording."""

    def __init__(self, config: SearchConfig) -> None:
        self.config = config
        self._trees: dict[object, tuple[Tree, float]] = {}  # with their credit, by plan and allowed words

    def search(self, space: Workspace, allowed: NDArray[np.bool_], plans: Sequence[Sequence[int]]) -> list[Hypothesis]:
        """As `beam_search`, in a workspace that `scores_trees`."""
        keys = [(tuple(plan), words.tobytes()) for plan, words in zip(plans, allowed, strict=True)]
        found = {row: self._recall(key, space, row, allowed[row]) for row, key in enumerate(keys)}
        if rows := [row for row, hypothesis in found.items() if hypothesis is None]:
            space.keep(np.array(rows))
            steps: list[list[Beams]] = [[] for _ in rows]

            def watch(studies: Sequence[int]) -> None:
                beams = zip(space.get("words"), space.get("scores"), space.get("cursor"), strict=True)
                for study, state in zip(studies, beams, strict=True):
                    steps[study].append(state)

            searched = beam_search(space, self.config, allowed[rows], [plans[row] for row in rows], watch)
            for row, hypothesis, history in zip(rows, searched, steps, strict=True):
                found[row] = hypothesis
                self._learn(keys[row], plans[row], hypothesis, history)
        return list(filter(None, found.values()))

    def _recall(self, key: object, space: Workspace, row: int, allowed: NDArray[np.bool_]) -> Hypothesis | None:
        tree, credit = self._trees.get(key, (None, 0))
        if tree is None or credit < 0:
            return None
        hypothesis = tree.prove(*tree.score(space, row, allowed), self.config)
        self._trees[key] = tree, min(credit + 1, MOST_CREDIT) if hypothesis else credit - 1
        return hypothesis

    def _learn(self, key: object, plan: Sequence[int], hypothesis: Hypothesis, steps: Sequence[Beams]) -> None:
        """A search that ended while a beam still had hope could never be proved, and leaves no tree."""
        hopeless = hypothesis.score * self.config.largest_divisor
        if not hypothesis.cut_off and steps[-1][1][0] < hopeless:
            if len(self._trees) >= MOST_TREES:
                self._trees.clear()
            credit = self._trees.get(key, (None, 1))[1]
            self._trees[key] = Tree.of(steps[: self.config.max_tokens - 1], plan, hopeless - SLACK), credit + RETRY
