"""A training run's folder."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError
from safetensors.torch import load_file

from tksg.errors import TksgError
from tksg_train.config import TrainConfig
from tksg_train.model import Tksg

INFO, BEST, REPORTS, ANCESTRY = "run.json", "best.safetensors", "reports.safetensors", "ancestry.safetensors"


class Run(BaseModel):
    """run.json: all that the weights need in order to be understood."""

    version: Literal[1] = 1
    config: TrainConfig
    dataset: Path
    labels: Path | None
    more: list[Path]  # data sets that only teach the topic detector
    start: str | None  # the hash of the bundle that it carries on from
    salt: str  # of the hashed ids
    fingerprint: str  # of the train and val studies
    labels_fingerprint: str
    vocabulary: list[str]
    concepts: list[int]

    def model(self) -> Tksg:
        return Tksg(self.config.model, len(self.vocabulary), self.config.search.max_tokens)


def read_run(folder: Path) -> Run:
    try:
        return Run.model_validate_json((folder / INFO).read_bytes())
    except FileNotFoundError:
        raise TksgError(f"{folder} is not a training run: it has no {INFO}. Make one with `tksg train`.") from None
    except ValidationError as error:
        raise TksgError(f"{folder / INFO} is damaged, or was written by a newer tksg.") from error


def best_model(folder: Path) -> Tksg:
    """The checkpoint that validation chose."""
    model = read_run(folder).model()
    if not (folder / BEST).exists():
        raise TksgError(f"{folder} has not finished an epoch. Run the same `tksg train` command again.")
    model.load_state_dict(load_file(folder / BEST))
    return model.eval()
