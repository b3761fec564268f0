"""The built-in retriever: a linear query head on the trunk's features, and a bag-of-words text encoder.

The text side is fixed before training (latent semantic analysis of the training reports) and the image side is linear,
so the pair has little room to memorise which report belongs to which image.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from tksg.index import embed_reports, word_sums
from tksg.language.tokenizer import STOP


class Retriever(nn.Module):
    words: Tensor  # (vocabulary, embedding)
    centre: Tensor  # the mean training report

    def __init__(self, features: int, words: int, embedding: int) -> None:
        super().__init__()
        self.query = nn.Sequential(nn.Dropout(0.3), nn.Linear(features, embedding))
        self.register_buffer("words", torch.zeros(words, embedding))
        self.register_buffer("centre", torch.zeros(embedding))

    def fit_words(self, reports: Sequence[Sequence[int]]) -> None:
        """Make the word vectors: inverse document frequency times the leading axes of the weighted reports."""
        bags = [np.unique([token for token in report if token > STOP]).astype(int) for report in reports]
        weights = np.log(len(bags) / np.bincount(np.concatenate(bags), minlength=len(self.words)).clip(1))
        products = np.zeros((len(weights), len(weights)))
        for bag in bags:
            row = weights[bag] / max(np.linalg.norm(weights[bag]), 1e-9)
            products[np.ix_(bag, bag)] += np.outer(row, row)
        axes = np.linalg.eigh(products)[1][:, ::-1][:, : self.words.shape[1]]
        self.words[:, : axes.shape[1]] = torch.from_numpy(weights[:, None] * axes)
        self.centre[:] = torch.from_numpy(word_sums(self.words.cpu().numpy(), reports).mean(0))

    def embed(self, reports: Sequence[Sequence[int]]) -> Tensor:
        """(reports, embedding), of unit length."""
        return self.words.new_tensor(embed_reports(self.words.cpu().numpy(), self.centre.cpu().numpy(), reports))
