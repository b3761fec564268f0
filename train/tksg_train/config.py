"""Every setting of a training run. `--config` takes the same fields as TOML."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tksg.bundle.manifest import WITH_KEYWORDS, WITH_TOPICS, SearchConfig
from tksg.bundle.preprocessing import Preprocessing
from tksg.errors import TksgError

Variant = Literal["base", "tsg", "ksg", "tksg"]
Precision = Literal["auto", "float32", "bfloat16", "float16"]
BUILT_IN = "built-in"
PRESETS = Path(__file__).with_name("presets")
SWIN, PATCH = "swin_tiny_patch4_window7_224.ms_in1k", 4
BACKBONE_FEATURES = 256


@dataclass(frozen=True)
class TrunkConfig:
    pretrained: str = SWIN  # a name of timm or transformers, or a folder. For Swin-T also a safetensors file, or ""
    width: int = 96  # Swin's, down to `kept`
    depths: tuple[int, ...] = (2, 2, 6, 2)
    heads: tuple[int, ...] = (3, 6, 12, 24)
    window: int = 7
    kept: tuple[tuple[int, int], ...] = ()  # in a pruned trunk, each block's heads and feed-forward neurons
    side: int = 0  # of a backbone's input, in pixels. Training fills it in
    network: dict[str, Any] | None = None  # what rebuilds a backbone, likewise

    def block(self, level: int, depth: int) -> tuple[int, int]:
        whole = self.heads[level], 4 * (self.width << level)
        return self.kept[sum(self.depths[:level]) + depth] if self.kept else whole

    @property
    def features(self) -> int:
        return BACKBONE_FEATURES if self.network else self.width << (len(self.depths) - 1)


def names_swin(pretrained: str) -> bool:
    """The paper's trunk has an implementation of its own, which is faster and can be pruned."""
    return pretrained in ("", SWIN) or pretrained.endswith(".safetensors")


@dataclass(frozen=True)
class ModelConfig:
    variant: Variant = "tksg"
    trunk: TrunkConfig = TrunkConfig()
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
    pooling: Literal["mean", "log-sum-exp"] = "mean"  # from a finding's map to its logit
    grid: int = 0  # the decoder sees each view's patches averaged to this many a side; 0 for all of them
    laterals: bool = True  # whether the trunk reads a lateral film
    as_published: bool = False  # equations 3, 6 and 7 with none of the safeguards that docs/paper.md lists
    report_layer: bool = False  # models of format 1 pass f(R) through a linear layer before equation 8

    @property
    def has_topics(self) -> bool:
        return self.variant in WITH_TOPICS

    @property
    def has_keywords(self) -> bool:
        return self.variant in WITH_KEYWORDS


class Teacher(BaseModel):
    """A detector of the ensemble. It is tuned like the model's own, but for these settings."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    trunk: str
    side: int = Field(default=0, ge=0)
    epochs: int = Field(gt=0)
    first_sides: tuple[int, ...] = ()
    learning_rate: float = Field(gt=0)
    head_learning_rate: float = Field(default=2e-3, gt=0)
    seed: int = Field(ge=0)


class TuningConfig(BaseModel):
    """The trunk and the topic detector can learn the labels first, image by image. They then stay fixed."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    epochs: int = Field(default=0, ge=0)
    frozen_stages: int = Field(default=2, ge=0)
    batch_size: int = Field(default=24, gt=0)
    learning_rate: float = Field(default=1.5e-4, gt=0)  # of the trunk, at its peak
    head_learning_rate: float = Field(default=4.5e-4, gt=0)
    first_sides: tuple[int, ...] = ()  # smaller pictures for the first epochs, which cost far less
    teachers: tuple[Teacher, ...] = ()
    teachers_share: float = Field(default=0.7, ge=0, le=1)  # of each target; the label makes up the rest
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
    made_up_findings: float = Field(default=0.6, ge=0, lt=1)  # the chance of one more in a plan than the report has
    trim: bool = False  # see `Preprocessing`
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
    choose_by: Literal["bleu and auroc", "bleu"] = "bleu and auroc"  # with the chain, its pass rate for BLEU
    precision: Precision = "auto"  # mixed where the processor has it
    save_every: int = Field(default=200, gt=0)  # steps

    @property
    def chained(self) -> bool:
        return self.chain and self.model.has_topics

    @property
    def preprocessing(self) -> Preprocessing:
        trunk = self.model.trunk
        side = trunk.side if trunk.network else PATCH * trunk.window << (len(trunk.depths) - 1)
        return Preprocessing(max(side, Preprocessing.picture_side), side, self.trim)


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
    """From `base`, then the preset, then the file, then the overrides. With no `base`, the default preset takes its
    place, unless the others ask for Swin-T or for a model with no topic detector."""
    presets = {file.stem: file for file in sorted(PRESETS.glob("*.toml"))}
    if preset and preset not in presets:
        raise TksgError(f"There is no preset {preset}. Choose among: {', '.join(presets)}.")
    try:
        given = merged(*(_read(file) for file in (presets.get(preset or ""), path) if file), overrides)
        config = TrainConfig.model_validate(merged(_default(given) if base is None else base, given))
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


def _read(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text("utf-8-sig"))


def _default(given: Mapping[str, Any]) -> dict[str, Any]:
    default, model = _read(PRESETS / "default.toml"), TrainConfig.model_validate(given).model
    named = set(given.get("model", {}).get("trunk", ())) - {"side"}
    if named and names_swin(model.trunk.pretrained):
        return {}
    if not model.has_topics:  # nothing tunes the trunk first
        return {"frozen_stages": 0} if named else {}
    return default
