"""Every setting of a training run. `--config` takes the same fields as TOML."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tksg.errors import TksgError
from tksg.search import SearchConfig
from tksg_train.swin import SwinConfig


@dataclass(frozen=True)
class ModelConfig:
    trunk: SwinConfig = SwinConfig()  # noqa: RUF009 (frozen)
    width: int = 512  # d_h
    heads: int = 8
    layers: int = 3  # in the encoder, and again in the decoder
    feed_forward: int = 512
    dropout: float = 0.1
    retrieved: int = 30  # N_R
    concepts: int = 100  # N_W
    keywords: int = 20  # N_K
    embedding: int = 128  # the width of the index's vectors


class TrainConfig(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    model: ModelConfig = ModelConfig()
    search: SearchConfig = SearchConfig()
    chain: bool = True  # the decoder reads CoMT's chain first, and follows it
    made_up_findings: float = Field(0.2, ge=0, lt=1)  # the share of chains that gain a finding which the images lack
    seed: int = Field(0, ge=0)
    epochs: int = Field(10, gt=0)
    batch_size: int = Field(16, gt=0)
    learning_rate: float = Field(5e-4, gt=0)
    trunk_learning_rate: float = Field(5e-5, gt=0)
    decay: float = Field(0.8, gt=0)  # of both rates, per epoch
    warm_up: int = Field(50, gt=0)  # steps
    frozen_stages: int = Field(4, ge=0)  # computed once for each image, and cached
    single_view: float = Field(0.25, ge=0, le=1)  # the share of steps in which a study shows its first image alone
    min_patients: int = Field(3, gt=0)  # for a word to enter the vocabulary
    precision: Literal["float32", "bfloat16"] = "float32"  # bfloat16 is faster only on hardware that has it
    save_every: int = Field(200, gt=0)  # steps


def read_config(path: Path | None, **overrides: int | None) -> TrainConfig:
    try:
        settings = tomllib.loads(path.read_text("utf-8-sig")) if path else {}
        return TrainConfig.model_validate(settings | {k: v for k, v in overrides.items() if v is not None})
    except ValidationError as error:
        problems = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise TksgError(f"The settings{f' in {path}' if path else ''} are not valid. {problems}.") from error
    except ValueError as error:
        raise TksgError(f"{path} is not a TOML file in UTF-8: {error}.") from error
