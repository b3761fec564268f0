"""Swin-T (Liu et al. 2021) on one grey channel, under timm's parameter names.

timm rolls, partitions, merges and rolls back in every block. Here the tokens stay in the order of the current windows,
and one gather moves them to the next order, so the exported graph is little more than its matrix products.
"""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, linear, scaled_dot_product_attention

from tksg_train.config import PATCH, SWIN, TrunkConfig


def tiles(grid: Tensor, size: int) -> Tensor:
    """(side, side) -> (tiles, size * size)"""
    count = len(grid) // size
    return grid.view(count, size, count, size).transpose(1, 2).reshape(count * count, size * size)


def raster(side: int) -> Tensor:
    return torch.arange(side * side).view(side, side)


class Reorder(nn.Module):
    """Moves tokens from one order of grid positions to another."""

    index: Tensor | None

    def __init__(self, have: Tensor, want: Tensor) -> None:
        super().__init__()
        index = have.flatten().argsort()[want.flatten()]
        self.register_buffer("index", None if index.equal(index.sort().values) else index, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return x if self.index is None else x.index_select(1, self.index)


class WindowAttention(nn.Module):
    offsets: Tensor
    regions: Tensor | None

    def __init__(self, width: int, heads: int, head_width: int, window: int, regions: Tensor | None) -> None:
        super().__init__()
        self.heads, self.area = heads, window * window
        self.qkv = nn.Linear(width, 3 * heads * head_width)
        self.proj = nn.Linear(heads * head_width, width)
        self.relative_position_bias_table = nn.Parameter(torch.zeros((2 * window - 1) ** 2, heads))
        place = raster(2 * window - 1)[:window, :window].flatten()
        self.register_buffer("offsets", (place[:, None] - place + place[-1]).flatten(), persistent=False)
        self.register_buffer("regions", regions, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        bias = self.relative_position_bias_table.index_select(0, self.offsets).T.reshape(1, -1, self.area, self.area)
        if self.regions is not None:  # a shifted window may hold tokens from opposite edges, which must not meet
            bias = torch.where(self.regions[:, None, :, None] == self.regions[:, None, None, :], bias, bias - 100)
            bias = bias.repeat(x.shape[0], 1, 1, 1)
        q, k, v = self.qkv(x).view(-1, self.area, self.qkv.out_features).chunk(3, 2)  # each (windows, area, width)
        if torch.onnx.is_in_onnx_export():  # ONNX's operator splits the heads itself, which saves two copies
            y = torch.onnx.ops.attention(q, k, v, bias, q_num_heads=self.heads, kv_num_heads=self.heads)[0]
        else:
            q, k, v = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in (q, k, v))
            y = scaled_dot_product_attention(q, k, v, bias).transpose(1, 2)
        return cast(Tensor, self.proj(y.reshape(-1, x.shape[1], self.proj.in_features)))


class FeedForward(nn.Module):
    def __init__(self, width: int, neurons: int) -> None:
        super().__init__()
        self.fc1 = nn.Linear(width, neurons)
        self.fc2 = nn.Linear(neurons, width)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.fc2(gelu(self.fc1(x)))
        return y


class Block(nn.Module):
    def __init__(self, config: TrunkConfig, level: int, depth: int, side: int, order: Tensor) -> None:
        super().__init__()
        width, window, (heads, neurons) = config.width << level, config.window, config.block(level, depth)
        shift = window // 2 if depth % 2 and side > window else 0
        self.order = tiles(raster(side).roll((-shift, -shift), (0, 1)), window)
        wrapped = (torch.arange(side) >= side - shift).int()
        self.reorder = Reorder(order, self.order)
        self.norm1 = nn.LayerNorm(width)
        regions = tiles(2 * wrapped[:, None] + wrapped, window) if shift else None
        self.attn = WindowAttention(width, heads, width // config.heads[level], window, regions)
        self.norm2 = nn.LayerNorm(width)
        self.mlp = FeedForward(width, neurons)

    def forward(self, x: Tensor) -> Tensor:
        x = self.reorder(x)
        x = x + self.attn(self.norm1(x))
        return cast(Tensor, x + self.mlp(self.norm2(x)))


class PatchMerging(nn.Module):
    """Joins each 2x2 group of tokens, and leaves the result in window order."""

    def __init__(self, width: int, side: int, window: int, order: Tensor) -> None:
        super().__init__()
        self.order = tiles(raster(side // 2), window)
        self.reorder = Reorder(order, tiles(raster(side), 2)[self.order.flatten()][:, [0, 2, 1, 3]])
        self.norm = nn.LayerNorm(4 * width)
        self.reduction = nn.Linear(4 * width, 2 * width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return cast(Tensor, self.reduction(self.norm(self.reorder(x).view(x.shape[0], x.shape[1] // 4, -1))))


class Stage(nn.Module):
    def __init__(self, config: TrunkConfig, level: int, side: int, order: Tensor) -> None:
        super().__init__()
        width = config.width << level
        self.downsample: nn.Module = nn.Identity()
        if level:
            self.downsample = PatchMerging(width // 2, 2 * side, config.window, order)
            order = self.downsample.order
        self.blocks = nn.Sequential()
        for depth in range(config.depths[level]):
            block = Block(config, level, depth, side, order)
            self.blocks.append(block)
            order = block.order
        self.order = order

    def forward(self, x: Tensor) -> Tensor:
        return cast(Tensor, self.blocks(self.downsample(x)))


class PatchEmbedding(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.proj = nn.Linear(PATCH * PATCH, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, pixels: Tensor) -> Tensor:
        side = pixels.shape[1] // PATCH
        patches = pixels.view(-1, side, PATCH, side, PATCH).transpose(2, 3).reshape(-1, side * side, PATCH * PATCH)
        x: Tensor = self.norm(linear(patches, self.proj.weight, self.proj.bias))
        return x


class Swin(nn.Module):
    """Pixels (images, side, side) -> features (images, window * window, features), row by row."""

    takes_any_side = False

    def __init__(self, config: TrunkConfig) -> None:
        super().__init__()
        self.config = config
        self.patch_embed = PatchEmbedding(config.width)
        self.layers = nn.Sequential()
        side = config.window << (len(config.depths) - 1)
        self.side = side * PATCH
        order = raster(side)
        for level in range(len(config.depths)):
            stage = Stage(config, level, side >> level, order)
            self.layers.append(stage)
            order = stage.order
        self.norm = nn.LayerNorm(config.features)

    def split(self, stages: int) -> tuple[nn.Sequential, nn.Sequential]:
        """The first `stages` stages, which training may freeze and cache, and the rest."""
        parts = [self.patch_embed, *self.layers, self.norm]
        cut = 0 if stages == 0 else len(parts) if stages >= len(self.layers) else stages + 1
        return nn.Sequential(*parts[:cut]), nn.Sequential(*parts[cut:])

    def freeze_for_tuning(self, stages: int) -> None:
        self.split(stages)[0].requires_grad_(False)

    def forward(self, pixels: Tensor) -> Tensor:
        features: Tensor = self.norm(self.layers(self.patch_embed(pixels)))
        return features

    def load_pretrained(self) -> None:
        import timm  # only training from ImageNet weights needs it

        name, local = self.config.pretrained, self.config.pretrained.endswith(".safetensors")
        source = timm.create_model(
            SWIN if local else name,
            pretrained=True,
            pretrained_cfg_overlay={"file": name} if local else None,
            in_chans=1,  # timm sums the three colour kernels
            num_classes=0,
        )
        self.load_timm(source.state_dict())

    def load_timm(self, state: dict[str, Tensor]) -> None:
        self.load_state_dict(state | {"patch_embed.proj.weight": state["patch_embed.proj.weight"].flatten(1)})
