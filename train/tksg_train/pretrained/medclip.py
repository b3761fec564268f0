"""MedCLIP-ViT (Wang et al. 2022) from its checkpoint. Its "ViT" is a Swin-T, which runs on our own Swin."""

import re
from collections.abc import Mapping, Sequence
from math import isqrt
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from tksg_train.config import PATCH, TrunkConfig
from tksg_train.model.swin import Swin

MEAN, DEVIATION = 0.5862785803043838, 0.27950088968644304
TOKENS = 77
SWIN = "vision_model.model."
RENAMED = {  # transformers 4 -> timm
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "embeddings.norm": "patch_embed.norm",
    "encoder.layers": "layers",
    "layernorm_before": "norm1",
    "layernorm_after": "norm2",
    "layernorm": "norm",
    "attention.self.query": "attn.qkv",
    "attention.self": "attn",
    "attention.output.dense": "attn.proj",
    "intermediate.dense": "mlp.fc1",
    "output.dense": "mlp.fc2",
}


class MedclipImage(nn.Module):
    """(images, 1, side, side) -> (images, embedding)"""

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        sizes = config["swin"]
        self.swin = Swin(
            TrunkConfig("", sizes["width"], tuple(sizes["depths"]), tuple(sizes["heads"]), sizes["window"])
        )
        self.projection = nn.Linear(self.swin.config.features, config["embedding"], bias=False)

    def forward(self, pixels: Tensor) -> Tensor:
        embeddings: Tensor = self.projection(self.swin(pixels[:, 0]).mean(1))
        return embeddings


class MedclipText(nn.Module):
    """Texts -> (texts, embedding)"""

    def __init__(self, weights: Mapping[str, Tensor], folder: Path) -> None:
        from transformers import BertModel, BertTokenizer

        from tksg_train.pretrained.berts import below, bert_config

        super().__init__()
        config = bert_config(below(weights, "text_model.model."))
        self.model = BertModel(config)
        self.projection_head = nn.Linear(config.hidden_size, len(weights["text_model.projection_head.weight"]), False)
        self.load_state_dict(below(weights, "text_model."))
        self.tokenizer: Any = BertTokenizer.from_pretrained(folder) if (folder / "vocab.txt").is_file() else []
        if len(self.tokenizer) != config.vocab_size:
            raise ValueError(
                f"it needs the vocab.txt of emilyalsentzer/Bio_ClinicalBERT, with {config.vocab_size} tokens"
            )

    def forward(self, texts: Sequence[str]) -> Tensor:
        # MedCLIP averages over the padding too, so only a fixed length frees a report from the rest of its batch
        tokens = self.tokenizer(texts, padding="max_length", truncation=True, max_length=TOKENS, return_tensors="pt")
        states = self.model(**tokens.to(self.model.device), output_hidden_states=True).hidden_states
        embeddings: Tensor = self.projection_head(((states[1] + states[2] + states[-1]) / 3).mean(1))
        return embeddings


def image_tower(weights: Mapping[str, Tensor]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The tower's configuration, which the checkpoint does not carry, and the weights of `MedclipImage`."""
    if SWIN + "conv1.weight" in weights:
        raise ValueError("it holds MedCLIP's ResNet, and only MedCLIP-ViT is read")
    swin = {}
    for name, value in weights.items():
        if not name.startswith(SWIN) or re.search(r"\.(key|value)\.|position_index", name):
            continue
        if ".query." in name:
            value = torch.cat([weights[name.replace("query", part)] for part in ("query", "key", "value")])
        name = re.sub("|".join(map(re.escape, RENAMED)), lambda old: RENAMED[old[0]], name.removeprefix(SWIN))
        swin[re.sub(r"\d+(?=\.downsample)", lambda level: str(int(level[0]) + 1), name)] = value
    swin["patch_embed.proj.weight"] = swin["patch_embed.proj.weight"].sum(1).flatten(1)  # three equal channels
    levels = range(1 + sum(name.endswith("reduction.weight") for name in swin))
    tables = [swin[f"layers.{level}.blocks.0.attn.relative_position_bias_table"] for level in levels]
    window, projection = (isqrt(len(tables[0])) + 1) // 2, weights["vision_model.projection_head.weight"]
    config = {
        "layout": "medclip",
        "embedding": len(projection),
        "side": PATCH * window << levels[-1],
        "mean": [MEAN],
        "deviation": [DEVIATION],
        "swin": {
            "width": len(swin["patch_embed.proj.weight"]),
            "depths": [sum(n.startswith(f"layers.{at}.") and n.endswith("fc1.weight") for n in swin) for at in levels],
            "heads": [table.shape[1] for table in tables],
            "window": window,
        },
    }
    return config, {f"swin.{name}": value for name, value in swin.items()} | {"projection.weight": projection}
