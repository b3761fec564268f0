"""Transformer layers, normalised before each sub-layer. The decoder layer serves training and cached search alike."""

from collections.abc import Callable
from typing import cast

from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from tksg_train.config import ModelConfig

KeysValues = tuple[Tensor, Tensor]  # each (studies, heads, rows, width / heads)


def split_heads(x: Tensor, parts: int, heads: int) -> tuple[Tensor, ...]:
    """(studies, rows, parts * width) -> parts x (studies, heads, rows, width / heads)"""
    return x.view(x.shape[0], x.shape[1], parts * heads, -1).transpose(1, 2).chunk(parts, 1)


def attend(q: Tensor, k: Tensor, v: Tensor, visible: Tensor | None = None) -> Tensor:
    return scaled_dot_product_attention(q, k, v, visible).transpose(1, 2).flatten(2)


class EncoderLayer(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.norm = nn.LayerNorm(config.width)
        self.qkv = nn.Linear(config.width, 3 * config.width)
        self.out = nn.Linear(config.width, config.width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(config.width),
            nn.Linear(config.width, config.feed_forward),
            nn.ReLU(),
            nn.Linear(config.feed_forward, config.width),
        )
        self.drop = nn.Dropout(config.dropout)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.drop(self.out(attend(*split_heads(self.qkv(self.norm(x)), 3, self.heads))))
        return cast(Tensor, x + self.drop(self.feed_forward(x)))


class SemanticGuidedAttention(nn.Module):
    """Equation 12: the words attend to [X; E]."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.norm = nn.LayerNorm(config.width)
        self.q = nn.Linear(config.width, config.width)
        self.kv = nn.Linear(config.width, 2 * config.width)
        self.out = nn.Linear(config.width, config.width)

    def memorise(self, guidance: Tensor) -> KeysValues:
        keys, values = split_heads(self.kv(guidance), 2, self.heads)
        return keys, values

    def forward(self, x: Tensor, memory: KeysValues) -> Tensor:
        q = self.q(self.norm(x)).view(x.shape[0], x.shape[1], self.heads, -1).transpose(1, 2)
        y: Tensor = self.out(attend(q, *memory))
        return y


class DecoderLayer(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.own = EncoderLayer(config)  # the same sub-layers, with the guided attention between them
        self.guided = SemanticGuidedAttention(config)

    def forward(
        self, x: Tensor, memory: KeysValues, visible: Tensor, extend: Callable[[KeysValues], KeysValues] | None = None
    ) -> Tensor:
        """`extend` adds the new keys and values to a cache and returns all of it; `visible` masks its rows."""
        own = self.own
        q, k, v = split_heads(own.qkv(own.norm(x)), 3, own.heads)
        x = x + own.drop(own.out(attend(q, *(extend((k, v)) if extend else (k, v)), visible)))
        x = x + own.drop(self.guided(x, memory))
        return cast(Tensor, x + own.drop(own.feed_forward(x)))
