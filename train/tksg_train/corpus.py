"""A data set as training sees it: token ids, topic labels and concept labels."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tksg.datasets import Example, read_splits
from tksg.errors import TksgError
from tksg.language.checking import WORDING
from tksg.language.labeler import Labeler
from tksg.language.plan import Chained, chained, plan
from tksg.language.tokenizer import END, PAD, START, STOP, TAGS, Vocabulary
from tksg.truth import study_labels
from tksg_train.config import TrainConfig


def fingerprint(examples: Sequence[Example]) -> str:
    """Changes with the studies, their reports and their files' names and sizes, but not when the data set moves."""
    if missing := [image for example in examples for image in example.images if not image.is_file()]:
        raise TksgError(f"{len(missing)} of the data set's images are missing, the first being {missing[0]}.")
    rows = [(e.id, e.patient, e.split, e.report, [(i.name, i.stat().st_size) for i in e.images]) for e in examples]
    return hashlib.sha256(ascii(rows).encode()).hexdigest()


@dataclass(frozen=True)
class Corpus:
    """The train studies, then the val studies. Every list and tensor is in that order."""

    examples: list[Example]
    train: range
    val: range
    vocabulary: Vocabulary
    concepts: list[int]  # the N_W commonest words that are not stop words
    reports: list[list[int]]
    topics: Tensor  # (studies, 14), NaN where unknown
    patients: Tensor  # (studies,)
    images: list[Path]
    views: Tensor  # (studies, 2): rows of `images`
    chains: list[Chained]  # empty for a model with no chain

    def tokens(self, studies: Sequence[int], longest: int, made_up: float = 0) -> Tensor:
        texts = [torch.tensor([START, *self._target(study, made_up), END][: longest + 1]) for study in studies]
        return pad_sequence(texts, batch_first=True, padding_value=PAD)

    def _target(self, study: int, made_up: float) -> list[int]:
        if not self.chains:
            return self.reports[study]
        chain = self.chains[study]
        while torch.rand(()) < made_up and len(chain.stated) < len(TAGS):
            chain = chain.with_finding(list(TAGS)[torch.randint(len(TAGS), ())], self.vocabulary)
        return chain.tokens()

    def plans(self, studies: Sequence[int]) -> list[list[int]]:
        """Of the findings that the studies' own reports state."""
        return [plan(self.chains[study].stated) if self.chains else [] for study in studies]

    def concept_labels(self, studies: Sequence[int]) -> Tensor:
        return torch.tensor(np.stack([np.isin(self.concepts, self.reports[study]) for study in studies])).float()


def read_corpus(dataset: Path, labels: Path | None, config: TrainConfig) -> Corpus:
    train, val = read_splits(dataset)
    examples = train + val
    texts = [(example.patient, example.report) for example in train]
    if config.chain:  # the plain sentences' words are no patient's, and always count
        texts += [(f"\0{copy}", wording[1]) for wording in WORDING.values() for copy in range(config.min_patients)]
    vocabulary, labeler = Vocabulary.learn(texts, config.min_patients), Labeler()
    reports = [vocabulary.encode(example.report) for example in examples]

    counts = Counter(token for report in reports[: len(train)] for token in report if token > STOP)
    words = ((token, vocabulary.words[token].lower()) for token, _ in counts.most_common())
    concepts = [token for token, word in words if word[0].isalpha() and word not in ENGLISH_STOP_WORDS]
    if len(concepts) < config.model.concepts:
        raise TksgError(
            f"The reports in {dataset} give {len(concepts)} concept words, "
            f"and the model needs {config.model.concepts}. Add studies, or lower model.concepts in the settings."
        )

    counted = np.array([len(example.images[:2]) for example in examples])
    first = counted.cumsum() - counted
    return Corpus(
        examples,
        range(len(train)),
        range(len(train), len(examples)),
        vocabulary,
        concepts[: config.model.concepts],
        reports,
        torch.from_numpy(study_labels(examples, labels)),
        torch.from_numpy(np.unique([example.patient for example in examples], return_inverse=True)[1]),
        [image for example in examples for image in example.images[:2]],
        torch.from_numpy(np.stack([first, first + counted - 1], 1)),
        [chained(labeler.sentences(example.report), vocabulary) for example in examples if config.chain],
    )
