"""BERTScore (Zhang et al. 2020) by its authors' package, with a model from a local folder."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from bert_score import BERTScorer
from transformers import AutoConfig

from tksg.arrays import Doubles
from tksg.errors import TksgError


class BertScore:
    """F1 with no rescaling and no weights for rare words. An empty report scores 0."""

    def __init__(self, folder: Path, layer: int | None = None) -> None:
        if not (folder / "config.json").is_file():
            raise TksgError(f"{folder} has no config.json. Give the folder of a transformers model such as BERT.")
        if "t5" in str(folder):  # bert_score takes any such path for a T5 model
            raise TksgError(f"{folder} has 't5' in its path, which bert_score misreads. Rename or move the folder.")
        try:
            config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        except ValueError as error:
            raise TksgError(f"{folder} does not hold a model that transformers knows. Use one such as BERT.") from error
        layer = layer or round(0.75 * config.num_hidden_layers)
        if layer > config.num_hidden_layers:
            raise TksgError(f"{folder} has {config.num_hidden_layers} layers. Choose a --bertscore-layer among them.")
        self.name = f"{folder.resolve().name}, layer {layer}"
        self.scorer = BERTScorer(model_type=str(folder), num_layers=layer, use_fast_tokenizer=True)

    def __call__(self, references: Sequence[str], candidates: Sequence[str]) -> Doubles:
        scores = np.zeros(len(references))
        if written := [at for at, candidate in enumerate(candidates) if candidate]:
            _, _, f1 = self.scorer.score([candidates[at] for at in written], [references[at] for at in written])
            scores[written] = f1.numpy()
        return scores
