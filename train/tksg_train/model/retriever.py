"""The built-in retriever: a linear query head on the trunk's features, and a bag-of-words text encoder.

The text side is fixed before training, and the image side is linear, so the pair has little room to memorise which
report belongs to which image.
"""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.linalg import orthogonal_procrustes
from scipy.sparse import csr_array
from sklearn.preprocessing import normalize
from torch import Tensor, nn

from tksg.arrays import Doubles
from tksg.bundle.retrieval import embed_reports, word_sums
from tksg_train.config import ModelConfig

Reports = Sequence[Sequence[int]]
RIDGE, DROPOUT = 0.1, 3  # the second is relative to the model's


def leading_axes(products: Doubles, count: int) -> Doubles:
    """(width, count): the main eigenvectors, and zeros where there are too few."""
    axes = np.linalg.eigh(products)[1][:, ::-1][:, :count]
    return np.pad(axes, ((0, 0), (0, count - axes.shape[1])))


class Retriever(nn.Module):
    words: Tensor  # (vocabulary, embedding)
    centre: Tensor  # the mean training report

    def __init__(self, config: ModelConfig, words: int, full_stop: int) -> None:
        super().__init__()
        self.full_stop = full_stop
        drop = nn.Dropout(min(DROPOUT * config.dropout, 0.5))
        self.query = nn.Sequential(drop, nn.Linear(config.trunk.features, config.embedding))
        self.register_buffer("words", torch.zeros(words, config.embedding))
        self.register_buffer("centre", torch.zeros(config.embedding))

    def fit_words(self, reports: Reports) -> None:
        """Latent semantic analysis: inverse document frequency times the leading axes of the weighted reports.

        Where there are word vectors already, the new ones are turned to match them, so that the query head still fits.
        """
        bags = self._bags(reports)
        weights = np.log(len(reports) / bags.sum(0).clip(1))
        rows = normalize(csr_array(bags * weights))
        words = weights[:, None] * leading_axes((rows.T @ rows).toarray(), self.words.shape[1])
        if self.words.any():
            words = words @ orthogonal_procrustes(words, self.words.cpu().numpy())[0]
        self.words[:] = torch.from_numpy(words)
        self.centre[:] = torch.from_numpy(word_sums(self.words.cpu().numpy(), reports).mean(0))

    def distil(self, reports: Reports, taught: Tensor) -> Tensor:
        """Fit the word vectors to a teacher's embeddings of the reports. Returns the map from its space to ours."""
        centred, bags = (taught - taught.mean(0)).double().numpy(), self._bags(reports)
        axes = leading_axes(centred.T @ centred, self.words.shape[1])
        products = (bags.T @ bags).toarray() + RIDGE * np.eye(bags.shape[1])
        self.words[:] = torch.from_numpy(np.linalg.solve(products, bags.T @ normalize(centred @ axes)))
        self.centre.zero_()
        return torch.from_numpy(axes).float()

    def embed(self, reports: Reports) -> Tensor:
        """(reports, embedding), of unit length."""
        return torch.from_numpy(embed_reports(self.words.cpu().numpy(), self.centre.cpu().numpy(), reports))

    def _bags(self, reports: Reports) -> csr_array:
        places = np.array(
            [(row, word) for row, report in enumerate(reports) for word in set(report) if word > self.full_stop]
        )
        return csr_array((np.ones(len(places)), places.T), (len(reports), len(self.words)))
