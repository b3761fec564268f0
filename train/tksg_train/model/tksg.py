"""TKSG: topic-keyword semantic guidance. The equations' numbers are the paper's."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tksg.bundle.manifest import SearchConfig
from tksg_train.config import ModelConfig
from tksg_train.model.retriever import Retriever
from tksg_train.model.transformer import DecoderLayer, EncoderLayer, KeysValues
from tksg_train.model.trunk import build_trunk
from tksg_train.pretrained.towers import build_tower


class Standardise(nn.Module):
    """Fixed per-channel statistics of the training films, whose ImageNet features are far more alike than not."""

    mean: Tensor
    scale: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))

    def fit(self, features: Tensor) -> None:
        deviation, self.mean[:] = torch.std_mean(features.flatten(0, -2).float(), 0)
        self.scale[:] = 1 / (deviation + 1e-3)

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) * self.scale


class TopicDetector(nn.Module):
    """Equation 5 on each patch gives a map for each finding. The detector is linear, so the mean of a map is the
    paper's logit. Log-sum-exp lets a small finding decide, and teaches the map where it is."""

    def __init__(self, config: ModelConfig, findings: int) -> None:
        super().__init__()
        self.config = config
        self.classifier = nn.Linear(config.width, findings)
        self.vector = nn.Linear(findings, config.width)

    def pool(self, maps: Tensor) -> Tensor:
        """(rows, patches, findings) -> logits (rows, findings)"""
        return maps.mean(1) if self.config.pooling == "mean" else maps.logsumexp(1) - math.log(maps.shape[1])

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The maps, the logits, and the topic vector l."""
        logits = self.pool(maps := self.classifier(x))
        probabilities = logits.sigmoid() if self.config.as_published else logits.sigmoid().detach()
        return maps, logits, self.vector(probabilities[:, None])  # equation 6


class KeywordDetector(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.reports = nn.Linear(config.embedding, config.width) if config.report_layer else None
        self.classifier = nn.Linear(
            config.width + (config.width if self.reports else config.embedding), config.concepts
        )
        self.embedding = nn.Embedding(config.concepts, config.width)
        self.rank = nn.Parameter(torch.randn(config.keywords, config.width))
        self.norm = nn.LayerNorm(config.width)

    def forward(self, x: Tensor, retrieved: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The concepts' logits, the keywords S, and their embeddings E."""
        # The index holds unit vectors. Scaled so, a report's channels are as large as those of a normalised patch.
        reports = self.reports(retrieved) if self.reports else retrieved * math.sqrt(retrieved.shape[1])
        logits = self.classifier(torch.cat([x.mean(1), reports], 1))  # equation 8
        keywords = logits.topk(len(self.rank)).indices
        return logits, keywords, self.norm(self.embedding(keywords) + self.rank)  # equation 10


class Guidance(NamedTuple):
    """What a variant lacks is None."""

    evidence: Tensor | None  # (studies, patches, findings): the maps
    logits: Tensor | None  # (studies, findings)
    concept_logits: Tensor | None  # (studies, N_W)
    keywords: Tensor | None  # (studies, N_K)
    topic: Tensor  # (studies, 1, width)
    tokens: Tensor  # [X; E]
    memory: list[KeysValues]  # the same, as each decoder layer's keys and values


class ReportGenerator(nn.Module):
    def __init__(self, config: ModelConfig, words: int, max_tokens: int) -> None:
        super().__init__()
        self.word = nn.Embedding(words, config.width)
        self.position = nn.Embedding(max_tokens, config.width)
        self.input_norm = nn.LayerNorm(config.width)
        self.layers = nn.ModuleList(DecoderLayer(config) for _ in range(config.layers))
        self.output_norm = nn.LayerNorm(config.width)
        self.classifier = nn.Linear(config.width, words, bias=False)
        for table in (self.word, self.position):  # small, so that training can move them and l is not drowned
            nn.init.normal_(table.weight, std=0.1)

    def memorise(self, guidance: Tensor) -> list[KeysValues]:
        return [layer.guided.memorise(guidance) for layer in self.layers if isinstance(layer, DecoderLayer)]

    def forward(
        self,
        tokens: Tensor,
        positions: Tensor,
        topic: Tensor,
        memory: Sequence[KeysValues],
        visible: Tensor,
        extend: Callable[[int, KeysValues], KeysValues] | None = None,
    ) -> Tensor:
        """Tokens (studies, rows) -> the next word's logits (studies, rows, words)."""
        x = self.input_norm(self.word(tokens) + self.position(positions) + topic)  # equation 11
        for depth, layer in enumerate(self.layers):
            x = layer(x, memory[depth], visible, partial(extend, depth) if extend else None)
        logits: Tensor = self.classifier(self.output_norm(x))  # equation 13
        return logits

    def read(self, tokens: Tensor, topic: Tensor, memory: Sequence[KeysValues]) -> Tensor:
        """Equation 1's factors for whole texts at once, as logits, with no cache."""
        positions = torch.arange(tokens.shape[1], device=tokens.device)
        logits: Tensor = self(tokens, positions, topic, memory, positions[:, None] >= positions)
        return logits


class Tksg(nn.Module):
    """A study is always two images' patches. A single view is given twice, which attention and the means cannot tell
    from giving it once with double weight, so no graph needs a mask or a second shape."""

    def __init__(self, config: ModelConfig, words: int, search: SearchConfig, findings: int) -> None:
        super().__init__()
        self.config = config
        self.trunk = build_trunk(config.trunk)
        self.standardise = Standardise(config.trunk.features)
        self.tower = build_tower(config.tower) if config.has_keywords and config.tower else None
        self.retriever = (
            Retriever(config, words, search.full_stop) if config.has_keywords and not config.tower else None
        )
        self.project = nn.Sequential(
            nn.Dropout(0 if config.as_published else config.dropout),
            nn.Linear(config.trunk.features, config.width),
            nn.LayerNorm(config.width),
        )
        self.topics = TopicDetector(config, findings) if config.has_topics else None
        self.keywords = KeywordDetector(config) if config.has_keywords else None
        self.encoder = nn.Sequential(*(EncoderLayer(config) for _ in range(config.layers)), nn.LayerNorm(config.width))
        self.generator = ReportGenerator(config, words, search.max_tokens)

    def query(self, features: Tensor) -> Tensor:
        """(rows, patches, features) -> (rows, embedding). Linear, so a study's query is the mean of its images'."""
        assert self.retriever is not None
        query: Tensor = self.retriever.query(self.standardise(features.mean(1)))
        return query

    def patches(self, features: Tensor) -> Tensor:
        """Equation 3."""
        x: Tensor = self.project(self.standardise(features))
        return x

    def coarsened(self, x: Tensor) -> Tensor:
        """Two views' patches, averaged to the decoder's grid. As a product, which every back end runs at any size."""
        side, grid = math.isqrt(int(x.shape[1]) // 2), self.config.grid
        if not 0 < grid < side:
            return x
        cell = np.arange(side) * grid // side
        cells = (cell[:, None] * grid + cell).ravel()
        members = np.arange(2 * grid * grid)[:, None] == np.append(cells, cells + grid * grid)
        return torch.from_numpy((members / members.sum(1, keepdims=True)).astype(np.float32)).to(x) @ x

    def guide(self, features: Tensor, retrieved: Tensor | None) -> Guidance:
        """From the trunk's features (studies, patches, features) and the retrieved reports' mean embedding."""
        x = self.patches(features)
        evidence, logits, topic = self.topics(x) if self.topics else (None, None, torch.zeros_like(x[:, :1]))
        tokens, concept_logits, keywords = self.encoder(self.coarsened(x)), None, None
        if self.keywords:
            concept_logits, keywords, e = self.keywords(x, retrieved)
            tokens = torch.cat([tokens, e], 1)
        return Guidance(evidence, logits, concept_logits, keywords, topic, tokens, self.generator.memorise(tokens))
