"""BERT sized by its weights, for checkpoints that carry no configuration or name one that is on a hub."""

from collections.abc import Mapping

from torch import Tensor
from transformers import BertConfig

HEAD_WIDTH = 64  # of an attention head, in every BERT


def below(weights: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """One module's weights, without the buffer that transformers no longer stores."""
    return {
        name.removeprefix(prefix): value
        for name, value in weights.items()
        if name.startswith(prefix) and not name.endswith("position_ids")
    }


def bert_config(weights: Mapping[str, Tensor]) -> BertConfig:
    words, width = weights["embeddings.word_embeddings.weight"].shape
    if len(weights["embeddings.token_type_embeddings.weight"]) != 2:  # RoBERTa has the same names, and one type
        raise ValueError("its text tower is not a BERT")
    return BertConfig(
        vocab_size=words,
        hidden_size=width,
        num_hidden_layers=sum(name.endswith("intermediate.dense.weight") for name in weights),
        num_attention_heads=width // HEAD_WIDTH,
        intermediate_size=len(weights["encoder.layer.0.intermediate.dense.weight"]),
        max_position_embeddings=len(weights["embeddings.position_embeddings.weight"]),
    )
