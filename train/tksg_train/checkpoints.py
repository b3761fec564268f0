"""Weights back in PyTorch, from a training run's folder or from a bundle."""

import json
from pathlib import Path
from typing import Final, Literal

import torch
from pydantic import BaseModel, TypeAdapter
from safetensors.torch import load_file

from tksg.bundle.manifest import Bundle
from tksg.bundle.tokenizer import UNKNOWN
from tksg.bundle.weights import Weights
from tksg.errors import TksgError
from tksg.findings import CHEXPERT, TABLE, Definition
from tksg_train.config import ModelConfig, TrainConfig
from tksg_train.model.tksg import Tksg

VERSION: Final = 2
INFO, BEST, REPORTS, ANCESTRY = "run.json", "best.safetensors", "reports.safetensors", "ancestry.safetensors"


class Run(BaseModel):
    """run.json: all that the weights need in order to be understood."""

    version: Literal[1, 2] = VERSION
    config: TrainConfig
    dataset: Path
    labels: Path | None
    more: list[Path]  # data sets that only teach the topic detector
    start: str | None  # the hash of the bundle that it began from
    salt: str  # of the hashed ids
    fingerprint: str  # of the train and val studies
    labels_fingerprint: str
    findings: dict[str, Definition] = {name: TABLE[name] for name in CHEXPERT}
    vocabulary: list[str]
    concepts: list[int]

    def model(self) -> Tksg:
        return Tksg(self.config.model, len(self.vocabulary), self.config.search, len(self.findings))


def read_run(folder: Path) -> Run:
    try:
        fields = json.loads((folder / INFO).read_bytes())
        if fields["version"] == 1:
            fields["config"]["model"]["report_layer"] = True
            del fields["config"]["consensus"]
        return Run.model_validate(fields)
    except FileNotFoundError:
        raise TksgError(f"{folder} is not a training run: it has no {INFO}. Make one with `tksg train`.") from None
    except (ValueError, KeyError, TypeError) as error:
        raise TksgError(f"{folder / INFO} is damaged, or was written by a newer tksg.") from error


def best_model(folder: Path) -> Tksg:
    """The checkpoint that validation chose."""
    model = read_run(folder).model()
    if not (folder / BEST).exists():
        raise TksgError(f"{folder} has not finished an epoch. Run the same `tksg train` command again.")
    model.load_state_dict(load_file(folder / BEST))
    return model.eval()


def load_model(bundle: Bundle) -> Tksg:
    """In float32, whatever the bundle's precision."""
    manifest, weights = bundle.manifest, Weights(bundle)
    config = TypeAdapter(ModelConfig).validate_python(manifest.model)
    model = Tksg(config, len(manifest.vocabulary), manifest.search, len(manifest.findings))
    model.load_state_dict({name: torch.from_numpy(weights.floats(name)) for name in weights.names})
    return model.eval()


def grow_into(model: Tksg, run: Run, bundle: Bundle) -> None:
    """Gives the bundle's weights to a model with more words. Each new word starts as the unknown word that it was."""
    state, shapes = load_model(bundle).state_dict(), {name: value.shape for name, value in model.state_dict().items()}
    known = {word: row for row, word in enumerate(bundle.manifest.vocabulary)}
    for name in state.keys() & {"generator.word.weight", "generator.classifier.weight", "retriever.words"}:
        state[name] = state[name][[known.get(word, UNKNOWN) for word in run.vocabulary]]
    if {name: value.shape for name, value in state.items()} != shapes:
        raise TksgError(
            f"The settings describe another model than the bundle {bundle.name}. With --from, leave out the variant, "
            "the model's sizes and search.max_tokens, and keep its kind of retriever."
        )
    model.load_state_dict(state)
