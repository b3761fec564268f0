"""How much noise each int8 layer of the trunk adds to the findings' logits, by rounding its input."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from tksg.bundle.manifest import Bundle
from tksg.bundle.preprocessing import prepare
from tksg.bundle.weights import INPUT_RANGE, OUTPUT_RANGE, SMOOTHING, Weights
from tksg.inputs.pictures import read_picture
from tksg_train.checkpoints import load_model


def logit_variances(bundle: Bundle, images: Sequence[Path]) -> dict[str, float]:
    """By the name of each layer's weight, for a study of one image: the mean over the findings, to first order.

    Rounding to steps of s adds a variance of s^2 / 12 to each input, which reaches a logit through its gradient.
    """
    model, stored, settings = load_model(bundle), Weights(bundle).stored, bundle.manifest.preprocessing
    if not (model.topics and any(n.startswith("trunk.") and n.endswith(INPUT_RANGE) for n in stored)):
        return {}
    inputs: dict[str, Tensor] = {}

    def keep(name: str, layer: nn.Module, arguments: tuple[Tensor]) -> None:
        inputs[name] = arguments[0]

    for name, layer in model.trunk.named_modules(prefix="trunk"):
        if f"{name}.weight{INPUT_RANGE}" in stored:
            layer.register_forward_pre_hook(partial(keep, f"{name}.weight"))
    variances, random = defaultdict[str, float](float), torch.Generator().manual_seed(0)
    for image in images:
        pixels = torch.from_numpy(prepare(read_picture(image, settings), settings))
        logits = model.topics(model.patches(model.trunk(pixels[None])))[1][0]
        signs = 2.0 * torch.randint(2, logits.shape, generator=random) - 1  # one pass serves all findings
        gradients = torch.autograd.grad(logits @ signs, list(inputs.values()), materialize_grads=True)
        for (name, x), gradient in zip(inputs.items(), gradients, strict=True):
            smoothing = torch.tensor(stored.get(name + SMOOTHING, 1.0))
            fixed = name + OUTPUT_RANGE in stored  # a convolution, which rounds its output about as much again
            low, high = stored[name + INPUT_RANGE].tolist() if fixed else (x.detach() * smoothing).aminmax()
            variance = ((high - low) / 255) ** 2 / 12 * (gradient / smoothing).square().sum()
            variances[name] += (1 + fixed) * variance.item() / len(logits) / len(images)
    return variances
