"""Every setting of a training run. `--config` takes the same fields as TOML."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tksg.bundle.manifest import WITH_KEYWORDS, WITH_TOPICS, SearchConfig
from tksg.errors import TksgError
from tksg_train.model.swin import SwinConfig

Variant = Literal["base", "tsg", "ksg", "tksg"]
Precision = Literal["auto", "float32", "bfloat16", "float16"]
BUILT_IN = "built-in"
PRESETS = Path(__file__).with_name("presets")


@dataclass(frozen=True)
class ModelConfig:
    variant: Variant = "tksg"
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
    tower: dict[str, Any] | None = None  # the second image tower. Training fills it in from the retriever

    @property
    def has_topics(self) -> bool:
        return self.variant in WITH_TOPICS

    @property
    def has_keywords(self) -> bool:
        return self.variant in WITH_KEYWORDS


class TuningConfig(BaseModel):
    """The trunk and the topic detector can learn the labels first, image by image. They then stay fixed."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    epochs: int = Field(default=0, ge=0)
    frozen_stages: int = Field(default=2, ge=0)
    batch_size: int = Field(default=24, gt=0)
    learning_rate: float = Field(default=1.5e-4, gt=0)  # of the trunk, at its peak
    warm_up: int = Field(default=60, gt=0)  # steps
    without_finding: float = Field(default=0.5, gt=0, le=1)  # the share of such images that an epoch shows
    second_views: float = Field(default=0.75, gt=0, le=1)  # the same, for each study's second image


class TrainConfig(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="strings")

    model: ModelConfig = ModelConfig()
    search: SearchConfig = SearchConfig()
    tuning: TuningConfig = TuningConfig()
    retriever: str = BUILT_IN  # or biomedclip, clip, a hub name or a folder
    retriever_as: Literal["teacher", "tower"] = "teacher"
    labeler: str = BUILT_IN  # or the path of chexbert.pth; for reports that no table labels
    chain: bool = True  # the decoder reads CoMT's chain first, and follows it. It needs the topic detector
    made_up_findings: float = Field(
        default=0.2, ge=0, lt=1
    )  # the share of chains that gain a finding which the images lack
    consensus: float = Field(default=0, ge=0, le=1)  # the share of chains whose remainder is the consensus wording
    seed: int = Field(default=0, ge=0)
    epochs: int = Field(default=10, gt=0)
    batch_size: int = Field(default=16, gt=0)  # over all processes
    learning_rate: float = Field(default=5e-4, gt=0)
    trunk_learning_rate: float = Field(default=5e-5, gt=0)
    decay: float = Field(default=0.8, gt=0)  # of both rates, per epoch
    warm_up: int = Field(default=50, gt=0)  # steps
    max_gradient: float = Field(default=1, gt=0)  # its norm
    fitted_start: bool = True  # standardise the trunk's features, and start the detectors at their labels' frequencies
    frozen_stages: int = Field(default=4, ge=0)  # computed once for each image, and cached
    single_view: float = Field(
        default=0.25, ge=0, le=1
    )  # the share of steps in which a study shows its first image alone
    min_patients: int = Field(default=3, gt=0)  # for a word to enter the vocabulary
    choose_by: Literal["bleu and auroc", "bleu"] = "bleu and auroc"
    precision: Precision = "auto"  # mixed on a GPU, and float32 on the CPU
    save_every: int = Field(default=200, gt=0)  # steps

    @property
    def chained(self) -> bool:
        return self.chain and self.model.has_topics


def merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win, table by table. None changes nothing."""
    result: dict[str, Any] = {}
    for layer in layers:
        for name, value in layer.items():
            if isinstance(value, Mapping):
                result[name] = merged(result.get(name) or {}, value)
            elif value is not None:
                result[name] = value
    return result


def read_config(
    path: Path | None, preset: str | None = None, base: Mapping[str, Any] | None = None, **overrides: Any
) -> TrainConfig:
    """From `base`, then the preset, then the file, then the overrides."""
    presets = {file.stem: file for file in sorted(PRESETS.glob("*.toml"))}
    if preset and preset not in presets:
        raise TksgError(f"There is no preset {preset}. Choose among: {', '.join(presets)}.")
    try:
        files = [tomllib.loads(file.read_text("utf-8-sig")) for file in (presets.get(preset or ""), path) if file]
        config = TrainConfig.model_validate(merged(base or {}, *files, overrides))
    except ValidationError as error:
        problems = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise TksgError(f"The settings{f' in {path}' if path else ''} are not valid. {problems}.") from error
    except ValueError as error:
        raise TksgError(f"{path} is not a TOML file in UTF-8: {error}.") from error
    model = config.model
    if not 0 < model.keywords <= model.concepts or model.retrieved < 1:
        raise TksgError("model.keywords must lie between 1 and model.concepts, and model.retrieved must be 1 or more.")
    if config.tuning.epochs and not model.has_topics:
        raise TksgError(f"The variant {model.variant} has no topic detector to tune. Set tuning.epochs to 0.")
    return config
