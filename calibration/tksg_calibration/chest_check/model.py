"""The chest check's network in PyTorch: the first block of three stages of a ResNet-18, a light decoder, and heads."""

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from tksg.drafting.chest_check.network import SIDE, Kind

PRETRAINED = "resnet18.a1_in1k"
WIDTH = 128


def _convolution(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()
    )


class ChestNet(nn.Module):
    def __init__(self, pretrained: bool = False) -> None:
        super().__init__()
        parts = dict(timm.create_model(PRETRAINED, pretrained=pretrained, in_chans=1).named_modules())
        self.stem = nn.Sequential(parts["conv1"], parts["bn1"], parts["maxpool"], nn.ReLU()).requires_grad_(False)
        self.fine, self.middle, self.coarse = (parts[f"layer{stage}.0"] for stage in (1, 2, 3))
        cells = -(-SIDE // 32)
        self.summary = nn.Sequential(
            _convolution(256, WIDTH, stride=2),
            nn.Flatten(),
            nn.Linear(WIDTH * cells**2, WIDTH, bias=False),
            nn.BatchNorm1d(WIDTH),
            nn.ReLU(),
        )
        # A site refits these two, so they are applied outside the graph.
        self.kinds = nn.Linear(2 * WIDTH, len(Kind))
        self.traits = nn.Linear(2 * WIDTH, 6)  # mirrored, AP, and the lungs cut off at each of four edges
        self.context = nn.Linear(WIDTH, 64)
        self.place = nn.Parameter(torch.zeros(1, 64, SIDE // 16, SIDE // 16))
        self.skips = nn.ModuleList([nn.Conv2d(256, 64, 1), nn.Conv2d(128, 48, 1), nn.Conv2d(64, 24, 1)])
        self.ups = nn.ModuleList([_convolution(64, 48), _convolution(48, 24), _convolution(24, 24)])
        self.masks = nn.Sequential(nn.Conv2d(24, 3 * 4, 1), nn.PixelShuffle(2))

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """(batch, 1, SIDE, SIDE) to features (batch, 2 * WIDTH) and masks (batch, 3, SIDE / 2, SIDE / 2)."""
        fine = self.fine(self.stem(pixels))
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        summary = self.summary(coarse)
        features = torch.cat(
            [summary, middle.mean((2, 3))], 1
        )  # texture too, for what the summary never had to tell apart
        maps = self.ups[0](self.skips[0](coarse) + self.context(summary)[..., None, None] + self.place)
        maps = self.ups[1](self.skips[1](middle) + functional.interpolate(maps, scale_factor=2.0))
        maps = self.ups[2](self.skips[2](fine) + functional.interpolate(maps, scale_factor=2.0))
        return features, self.masks(maps)
