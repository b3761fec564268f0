"""A data set as the report model sees it: token ids, topic labels and concept labels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
from torch import Tensor

from tksg.bundle.manifest import Manifest
from tksg.bundle.tokenizer import END, PAD, SPECIAL, START, Vocabulary
from tksg.datasets.loading import Example
from tksg.errors import TksgError
from tksg.findings import TABLE
from tksg.inference.plan import clause_plan, plan
from tksg.language.comt.clauses import Clause
from tksg.language.labeler import Labeler
from tksg_train.checkpoints import Run
from tksg_train.config import TrainConfig
from tksg_train.data.chains import Chained, Chains, plain_texts
from tksg_train.data.labelled import Labelled


def first_views(examples: Sequence[Example]) -> tuple[list[Path], Tensor]:
    """Each study's first two images, and (studies, 2) their rows. A single view stands twice."""
    counted = np.array([len(example.images[:2]) for example in examples])
    first = counted.cumsum() - counted
    images = [image for example in examples for image in example.images[:2]]
    return images, torch.from_numpy(np.stack([first, first + counted - 1], 1))


@dataclass(frozen=True)
class Corpus:
    """The train studies, the val studies, then the train studies with labels alone. Every list is in that order."""

    config: TrainConfig
    examples: list[Example]
    train: range
    val: range
    vocabulary: Vocabulary
    concepts: list[int]  # the N_W commonest words that are not stop words
    reports: list[list[int]]
    topics: Tensor  # (studies, 14), NaN where unknown
    offsets: Tensor  # (studies, 14): see `Labelled.offsets`
    patients: Tensor  # (studies,)
    chains: Chains | None  # for a model that follows a plan
    chained: list[Chained]

    @property
    def taught(self) -> list[int]:
        return [*self.train, *range(self.val.stop, len(self.examples))]

    def tokens(self, study: int, random: np.random.Generator) -> list[int]:
        if not self.reports[study]:
            return [START, PAD]
        target = self.reports[study]
        if self.chains and self.vocabulary.first_format:
            target = self.chains.first_format(self.chained[study])
        elif self.chains:
            clauses = self.chains.plan(self.chained[study], self.config.made_up_findings, random)
            if not (target := self.chains.target(self.chained[study], clauses, random)):
                return [START, PAD]
        return [START, *target, END][: self.config.search.max_tokens + 1]

    def clauses(self, study: int) -> list[Clause]:
        """To validate by: the findings that the study's own report names, and the same others every time."""
        if not self.chains:
            return []
        return self.chains.plan(self.chained[study], self.config.made_up_findings, np.random.default_rng(study))

    def plans(self, studies: Sequence[int]) -> list[list[int]]:
        if self.chains and self.vocabulary.first_format:
            return [plan(self.chained[study].stated, self.vocabulary) for study in studies]
        return [clause_plan(self.clauses(study), self.vocabulary, self.config.search.plan_length) for study in studies]

    def share_passing(self, texts: Sequence[str], studies: Sequence[int]) -> float | None:
        """The share of the clauses of their `plans` that the decoder has worded so as to pass the check."""
        return self.chains.share_passing(map(self.clauses, studies), texts) if self.chains else None

    def concept_labels(self, studies: Sequence[int]) -> Tensor:
        return torch.tensor(np.stack([np.isin(self.concepts, self.reports[study]) for study in studies])).float()


def build_corpus(
    data: Labelled, config: TrainConfig, start: Manifest | None = None, resumed: Run | None = None
) -> Corpus:
    """The vocabulary of `start` grows, and its concepts stay. A run that is `resumed` keeps both as they are."""
    train, val = ([row for row in data.rows(split) if data.examples[row].report] for split in ("train", "val"))
    if len({data.examples[row].patient for row in train}) < 2 or not val:
        raise TksgError("Training needs reports of two patients or more in the train split, and one in the val split.")
    joint = config.model.has_topics and not config.tuning.epochs  # a tuned detector has learnt from them already
    rows = train + val + [row for row in data.rows("train") if joint and not data.examples[row].report]
    examples, labeler = [data.examples[row] for row in rows], Labeler()

    texts = [(example.patient, example.report) for example in examples[: len(train)]]
    plain = " ".join(plain_texts(TABLE)) if config.chained else ""  # its words are no patient's
    copies = [(f"\0{copy}", plain) for copy in range(config.min_patients)]
    vocabulary, concepts = Vocabulary.learn(texts + copies, config.min_patients), None
    if resumed:
        vocabulary, concepts = Vocabulary(resumed.vocabulary), resumed.concepts
    elif start:
        known = Vocabulary(start.vocabulary)
        new = (word for word in vocabulary.words[vocabulary.stop :] if word.lower() not in known.ids)
        vocabulary = Vocabulary([*SPECIAL, *known.words[known.stop + 1 :], *new])
        concepts = [concept - known.stop + vocabulary.stop for concept in start.concepts]
    config = config.model_copy(update={"search": replace(config.search, full_stop=vocabulary.stop)})
    reports = [vocabulary.encode(example.report) for example in examples]
    chains = Chains(TABLE, vocabulary, labeler, (text for _, text in texts)) if config.chained else None

    if concepts is None:
        concepts = _concepts(reports[: len(train)], vocabulary, config)
    if 0 < len(concepts) < config.model.concepts:  # a small data set has too few words
        model = replace(config.model, concepts=len(concepts), keywords=min(config.model.keywords, len(concepts)))
        config = config.model_copy(update={"model": model})
    return Corpus(
        config,
        examples,
        range(len(train)),
        range(len(train), len(train) + len(val)),
        vocabulary,
        concepts,
        reports,
        torch.from_numpy(data.topics[rows]),
        torch.from_numpy(data.offsets(data.topics, np.ones(len(data.topics)))[1][rows]),
        torch.from_numpy(np.unique([example.patient for example in examples], return_inverse=True)[1]),
        chains,
        [chains.chained(example.report) for example in examples] if chains else [],
    )


def _concepts(reports: Sequence[Sequence[int]], vocabulary: Vocabulary, config: TrainConfig) -> list[int]:
    wanted = config.model.concepts * config.model.has_keywords
    counts = Counter(token for report in reports for token in report if token > vocabulary.stop)
    words = ((token, vocabulary.words[token].lower()) for token, _ in counts.most_common())
    concepts = [token for token, word in words if word[0].isalpha() and word not in ENGLISH_STOP_WORDS]
    if wanted and not concepts:
        raise TksgError(f"No word stands in the train reports of {config.min_patients} patients. Add studies.")
    return concepts[:wanted]
