"""CheXbert (Smit et al. 2020) as a labeler, from a local copy of its checkpoint."""

import pickle
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import BertConfig, BertModel, BertTokenizer

from tksg.errors import TksgError
from tksg.findings import FINDINGS, NO_FINDING
from tksg.language.labeler import Labels, State

CLASSES: tuple[State | None, ...] = (None, "positive", "negative", "uncertain")
HEAD_WIDTH = 64  # of an attention head, in every BERT
BATCH = 16


class Network(nn.Module):
    """Sized by the checkpoint, which carries no configuration."""

    def __init__(self, weights: dict[str, Tensor]) -> None:
        super().__init__()
        words, width = weights["bert.embeddings.word_embeddings.weight"].shape
        config = BertConfig(
            vocab_size=words,
            hidden_size=width,
            num_hidden_layers=sum(name.endswith("intermediate.dense.weight") for name in weights),
            num_attention_heads=width // HEAD_WIDTH,
            intermediate_size=len(weights["bert.encoder.layer.0.intermediate.dense.weight"]),
            max_position_embeddings=len(weights["bert.embeddings.position_embeddings.weight"]),
        )
        self.bert = BertModel(config, add_pooling_layer=False)
        self.linear_heads = nn.ModuleList(nn.Linear(width, 2 if name == NO_FINDING else 4) for name in FINDINGS)
        self.load_state_dict({k: v for k, v in weights.items() if "position_ids" not in k and ".pooler." not in k})

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """(reports, tokens) -> (reports, 14) classes"""
        first = self.bert(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state[:, 0]
        return torch.stack([head(first).argmax(1) for head in self.linear_heads], 1)


class CheXbert:
    """`checkpoint` is chexbert.pth, with bert-base-uncased's vocab.txt beside it."""

    def __init__(self, checkpoint: Path) -> None:
        self.name = f"CheXbert ({checkpoint.name})"
        try:
            stored = torch.load(checkpoint, map_location="cpu", weights_only=True)["model_state_dict"]
            self.network = Network({name.removeprefix("module."): value for name, value in stored.items()}).eval()
        except (pickle.UnpicklingError, EOFError, RuntimeError, LookupError, TypeError) as error:
            raise TksgError(
                f"{checkpoint} is not a CheXbert checkpoint ({type(error).__name__}). "
                "Use chexbert.pth, whose model_state_dict holds module.bert and module.linear_heads."
            ) from error
        vocabulary, config = checkpoint.with_name("vocab.txt"), self.network.bert.config
        words = vocabulary.read_text(encoding="utf-8").splitlines() if vocabulary.is_file() else []
        if len(words) != config.vocab_size:
            raise TksgError(
                f"{vocabulary} must list the checkpoint's {config.vocab_size} tokens. "
                "Copy vocab.txt from google-bert/bert-base-uncased to there."
            )
        self.tokenizer = BertTokenizer(
            {word: number for number, word in enumerate(words)}, model_max_length=config.max_position_embeddings
        )

    @torch.inference_mode()
    def label_all(self, reports: Sequence[str]) -> list[Labels]:
        labels: list[Labels] = [{} for _ in reports]
        order = sorted((at for at, report in enumerate(reports) if report.strip()), key=lambda at: len(reports[at]))
        for start in range(0, len(order), BATCH):  # like lengths together, for less padding
            batch = order[start : start + BATCH]
            tokens = self.tokenizer([reports[at] for at in batch], padding=True, truncation=True, return_tensors="pt")
            classes = self.network(tokens["input_ids"], tokens["attention_mask"]).tolist()
            for at, row in zip(batch, classes, strict=True):
                labels[at] = {name: state for name, n in zip(FINDINGS, row, strict=True) if (state := CLASSES[n])}
                labels[at].setdefault(NO_FINDING, "negative")  # its head has only blank and positive
        return labels
