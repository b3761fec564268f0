"""Takes from the trunk the attention heads and feed-forward neurons that chest films can do without.

What a removed unit gave is predicted from those that stay, by least squares, as in the optimal brain surgeon (Hassibi
and Stork 1993) applied to whole units (ZipLM, Kurtic et al. 2023).
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn

from tksg.workers import Advance
from tksg_train.model.swin import Block, Swin
from tksg_train.model.tksg import Tksg

BATCH, PROBED, MOST_ROWS = 8, 128, 1600  # films in a pass; films whose gradients are taken; patches counted in a pass
CUTS = 24  # neurons go in this many equal parts
FEATURE_WEIGHT = 0.5  # of the pooled features, on which the retriever rests, against the logits
NEURON_WORK, HEAD_WORK = 110, 640  # beside the products, in multiply-adds for each patch and channel, as profiled


def outputs(model: Tksg, trunk: Swin, pixels: Tensor) -> Tensor:
    """What pruning must keep, scaled so that the squares of a row's errors add up to one mean squared error."""
    assert model.topics
    features = model.standardise(trunk(pixels))
    parts = FEATURE_WEIGHT * features.mean(1), model.topics(model.project(features))[1]
    return torch.cat([part / part.shape[1] ** 0.5 for part in parts], 1)


@dataclass
class Units:
    """One block's heads or neurons. They are the input channels of `layer`, `size` each."""

    layer: nn.Linear
    size: int
    work: int  # of one channel for one patch
    patches: int = 0
    rows: int = 0
    total: Tensor = field(default_factory=lambda: torch.zeros(()))
    products: Tensor = field(default_factory=lambda: torch.zeros(()))
    metric: Tensor = field(default_factory=lambda: torch.zeros(()))  # what an error of the layer's output costs

    def observe(self, layer: nn.Module, arguments: tuple[Tensor]) -> None:
        self.patches, rows = arguments[0].shape[1], arguments[0].flatten(0, 1)
        rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(self.rows))[:MOST_ROWS]]
        self.rows, self.total = self.rows + len(rows), self.total + rows.sum(0)
        self.products = self.products + rows.T @ rows

    def moments(self) -> tuple[Tensor, Tensor]:
        mean = self.total.double() / self.rows
        return mean, _damped(self.products.double() / self.rows - mean.outer(mean), 1e-4)

    def cuts(self) -> Iterator[tuple[float, Tensor]]:
        """Each next cut's error for the work that it saves, and the channels that it leaves."""
        inverse, weight = torch.linalg.inv(self.moments()[1]), self.layer.weight.double()
        metric, kept = _damped(self.metric.double(), 0.1), torch.arange(self.layer.in_features)
        count = max(len(kept) // CUTS, 1) if self.size == 1 else 1

        def errors(groups: Tensor) -> Tensor:
            columns, blocks = weight[:, groups], inverse[groups[:, :, None], groups[:, None]]
            costs = torch.einsum("ogi,ogj->gij", columns, torch.tensordot(metric, columns, 1))
            return torch.einsum("gij,gij->g", costs, torch.linalg.inv(blocks))

        while len(kept) > count * self.size:
            groups = torch.arange(len(kept)).view(-1, self.size)
            order = errors(groups).argsort()
            gone, rest = groups[order[:count]].flatten(), groups[order[count:].sort().values].flatten()
            yield errors(gone[None]).item() / (len(gone) * self.work * self.patches), (kept := kept[rest])
            carried = torch.linalg.solve(inverse[gone][:, gone], inverse[gone][:, rest])
            weight = weight[:, rest] - weight[:, gone] @ carried
            inverse = inverse[rest][:, rest] - inverse[rest][:, gone] @ carried

    def refitted(self, kept: Tensor) -> dict[str, Tensor]:
        (mean, covariance), old = self.moments(), self.layer.weight.double()
        weight = torch.linalg.solve(covariance[kept][:, kept], covariance[kept] @ old.T).T
        return {"weight": weight, "bias": self.layer.bias + old @ mean - weight @ mean[kept]}


def _damped(matrix: Tensor, share: float) -> Tensor:
    return matrix + (share * matrix.diagonal().mean() + 1e-12) * torch.eye(len(matrix))


class Pruner:
    """Ranks every cut of the trunk, by what it does on these films."""

    def __init__(self, model: Tksg, pixels: Tensor, advance: Advance) -> None:
        assert isinstance(model.trunk, Swin)
        self.model, self.trunk = model, model.trunk
        self.blocks = {name: block for name, block in model.trunk.named_modules() if isinstance(block, Block)}
        self.units: list[Units] = []
        for block in self.blocks.values():
            attention, width = block.attn, block.attn.proj.out_features
            self.units.append(
                Units(attention.proj, attention.proj.in_features // attention.heads, 4 * width + HEAD_WORK)
            )
            self.units.append(Units(block.mlp.fc2, 1, 2 * width + NEURON_WORK))
        self._probe(pixels[:PROBED])
        with ExitStack() as hooks, torch.no_grad():
            for units in self.units:
                hooks.enter_context(units.layer.register_forward_pre_hook(units.observe))
            for start in range(0, len(pixels), BATCH):
                model.trunk(pixels[start : start + BATCH])
                advance(start, len(pixels))
            ranked = []
            for at, units in enumerate(self.units):
                highest = 0.0  # a layer's cuts can only be made in their order
                ranked += [(highest := max(highest, price), at, kept) for price, kept in units.cuts()]
        self.cuts = [cut[1:] for cut in sorted(ranked, key=lambda cut: cut[0])]

    def _probe(self, pixels: Tensor) -> None:
        """The Gauss-Newton matrix of each layer's output, from gradients along random signs."""
        seen: dict[nn.Module, Tensor] = {}
        random = torch.Generator().manual_seed(0)
        with ExitStack() as hooks:
            for units in self.units:
                hooks.enter_context(units.layer.register_forward_hook(lambda layer, _, y: seen.update({layer: y})))
            for batch in torch.split(pixels, BATCH // 2):
                found = outputs(self.model, self.trunk, batch)
                signs = 2.0 * torch.randint(2, found.shape, generator=random) - 1
                gradients = torch.autograd.grad((found * signs).sum(), [seen[units.layer] for units in self.units])
                for units, gradient in zip(self.units, gradients, strict=True):
                    units.metric = units.metric + gradient.flatten(0, 1).T @ gradient.flatten(0, 1) / len(pixels)

    @torch.no_grad()
    def cut(self, count: int) -> Swin:
        """A new trunk, with the first `count` cuts made."""
        made, state, sizes = dict(self.cuts[:count]), self.trunk.state_dict(), []
        kept: Sequence[Tensor] = [made.get(at, torch.arange(u.layer.in_features)) for at, u in enumerate(self.units)]
        for at, name in enumerate(self.blocks):
            (heads, neurons), (channels, hidden) = self.units[2 * at : 2 * at + 2], kept[2 * at : 2 * at + 2]
            qkv = torch.cat([channels + part * heads.layer.in_features for part in range(3)])
            for kind in ("weight", "bias"):
                state[f"{name}.attn.qkv.{kind}"] = state[f"{name}.attn.qkv.{kind}"][qkv]
                state[f"{name}.mlp.fc1.{kind}"] = state[f"{name}.mlp.fc1.{kind}"][hidden]
            table = f"{name}.attn.relative_position_bias_table"
            state[table] = state[table][:, channels[:: heads.size] // heads.size]
            state |= {f"{name}.attn.proj.{kind}": values for kind, values in heads.refitted(channels).items()}
            state |= {f"{name}.mlp.fc2.{kind}": values for kind, values in neurons.refitted(hidden).items()}
            sizes.append((len(channels) // heads.size, len(hidden)))
        trunk = Swin(replace(self.trunk.config, kept=tuple(sizes)))
        trunk.load_state_dict(state)
        return trunk.eval()
