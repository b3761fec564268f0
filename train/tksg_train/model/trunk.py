"""The image trunk: pixels (images, side, side) -> features (images, patches, features), a square grid row by row."""

import inspect
import json
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from tksg.errors import TksgError, needs_extra
from tksg_train.config import TrunkConfig, names_swin
from tksg_train.model.swin import Swin

ATTENTION_SIDE, CONVOLUTION_SIDE = 224, 256


class Backbone(nn.Module):
    """A network of timm or transformers. Its last two feature maps are added at the finer one's resolution, so that a
    finding's map is finer than the last stage's grid."""

    def __init__(self, config: TrunkConfig) -> None:
        super().__init__()
        assert config.network
        self.config, self.side = config, config.side
        self.network = _network(config.network, config.side)
        self.takes_any_side = not _has_attention(self.network)  # and so no table of positions
        with torch.no_grad():
            maps = self.eval().maps(torch.zeros(1, self.side, self.side))
        self.lateral = nn.ModuleList(
            nn.Sequential(nn.Conv2d(part.shape[1], config.features, 1, bias=False), nn.BatchNorm2d(config.features))
            for part in maps
        )
        self.train()

    def maps(self, pixels: Tensor) -> list[Tensor]:
        """Each (images, channels, side, side), the finest first."""
        network: Any = self.network
        if hasattr(network, "feature_info"):
            maps = network(pixels[:, None].contiguous(memory_format=torch.channels_last))
            channels_last = getattr(network, "output_fmt", None) == "NHWC"
            return [part.permute(0, 3, 1, 2) if channels_last else part for part in maps]
        channels = pixels[:, None].expand(-1, getattr(network.config, "num_channels", 3), -1, -1)
        if not self.takes_any_side:
            resizes = "interpolate_pos_encoding" in inspect.signature(network.forward).parameters
            options = {"interpolate_pos_encoding": True} if resizes else {}
            tokens = network(channels, **options).last_hidden_state
            grid = math.isqrt(tokens.shape[1])  # class and register tokens come first
            return [tokens[:, -grid * grid :].mT.unflatten(2, (grid, grid))]
        channels = channels.contiguous(memory_format=torch.channels_last)
        return list(network(channels, output_hidden_states=True).hidden_states[-2:])

    def forward(self, pixels: Tensor) -> Tensor:
        fine, *coarse = (layer(part) for layer, part in zip(self.lateral, self.maps(pixels), strict=True))
        for part in coarse:
            fine = fine + interpolate(part, fine.shape[2:])
        features: Tensor = fine.relu().flatten(2).mT
        return features

    def split(self, stages: int) -> tuple[nn.Sequential, nn.Sequential]:
        """As `Swin.split`. It is frozen whole, or not at all."""
        return (nn.Sequential(self), nn.Sequential()) if stages else (nn.Sequential(), nn.Sequential(self))

    def freeze_for_tuning(self, stages: int) -> None:
        """The first layer and its norm. Their gradients take a third of a step, and teach nothing of chests."""
        for weight in list(self.network.parameters())[: 3 * bool(stages)]:
            weight.requires_grad_(False)

    def load_pretrained(self) -> None:
        assert self.config.network
        source = _network(self.config.network, self.side, self.config.pretrained)
        self.network.load_state_dict(source.state_dict())


Trunk = Swin | Backbone


def build_trunk(config: TrunkConfig) -> Trunk:
    return Backbone(config) if config.network else Swin(config)


def with_network(config: TrunkConfig) -> TrunkConfig:
    """Fills in a backbone's description and its side."""
    if config.network or names_swin(config.pretrained):
        return config
    network = _describe(config.pretrained)
    usual = ATTENTION_SIDE if _has_attention(_network(network, ATTENTION_SIDE)) else CONVOLUTION_SIDE
    return replace(config, network=network, side=config.side or usual)


def _has_attention(network: nn.Module) -> bool:
    return any("attn" in name or "attention" in name for name, _ in network.named_modules())


def _describe(name: str) -> dict[str, Any]:
    """All that rebuilds the named network with no weights, and so with no hub."""
    import timm

    folder = Path(name).expanduser()
    try:
        if folder.is_dir():
            stated = json.loads((folder / "config.json").read_bytes())
            if "architecture" in stated:
                return {"library": "timm", "architecture": stated["architecture"], **stated.get("model_args", {})}
        elif timm.is_model(name.removeprefix("timm/")):
            return {"library": "timm", "architecture": name.removeprefix("timm/").partition(".")[0]}
        with needs_extra("bert"):
            from transformers import AutoConfig
        whole = AutoConfig.from_pretrained(folder if folder.is_dir() else name)
    except (OSError, ValueError) as error:
        raise _unavailable(name) from error
    settings = json.loads(getattr(whole, "vision_config", whole).to_json_string(use_diff=False))
    left_out = ("_name_or_path", "id2label", "label2id", "dtype", "transformers_version")
    return {"library": "transformers"} | {key: value for key, value in settings.items() if key not in left_out}


def _network(description: dict[str, Any], side: int, weights: str = "") -> nn.Module:
    settings, folder = dict(description), Path(weights).expanduser()
    local = bool(weights) and folder.is_dir()
    try:
        if settings.pop("library") == "timm":
            with needs_extra("train"):
                import timm
            architecture = settings.pop("architecture")
            name = f"local-dir:{folder}" if local else weights.removeprefix("timm/") or architecture
            settings |= {"in_chans": 1, "features_only": True, "out_indices": (-2, -1)}
            try:
                return timm.create_model(name, bool(weights), img_size=side, **settings)
            except TypeError:  # a convolutional network takes no size
                return timm.create_model(name, bool(weights), **settings)
        with needs_extra("bert"):
            from transformers import AutoConfig, AutoModel
        config = AutoConfig.for_model(**settings)
        network: nn.Module
        if weights:
            network = AutoModel.from_pretrained(folder if local else weights, config=config, dtype=torch.float32)
        else:
            network = AutoModel.from_config(config)  # type: ignore[no-untyped-call]
        return network
    except (OSError, RuntimeError) as error:
        raise _unavailable(weights) from error


def _unavailable(name: str) -> TksgError:
    return TksgError(
        f"The trunk {name} cannot be loaded. Name a model of timm or of transformers, or a folder with its "
        "config.json and model.safetensors. With no network, run `hf download NAME --local-dir FOLDER` elsewhere."
    )
