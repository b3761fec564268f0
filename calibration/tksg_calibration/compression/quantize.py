"""From a float16 bundle to an int8 one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from tksg.arrays import Arrays
from tksg.backends.cpu import CpuBackend
from tksg.backends.gpu.precision import INT8_GATE
from tksg.backends.gpu.stand_in import StandInBackend
from tksg.bundle.manifest import WEIGHTS, Bundle
from tksg.bundle.weights import INPUT_RANGE, OUTPUT_RANGE, SCALE, SMOOTHING, Weights
from tksg.datasets.loading import Example
from tksg.drafting.drafter import Drafter
from tksg.errors import TksgError
from tksg.workers import Advance
from tksg_calibration.compression.activation_stats import Inputs, observe
from tksg_calibration.compression.gate import compare, drafted
from tksg_calibration.compression.gptq import round_matrix
from tksg_calibration.compression.layer_noise import logit_variances
from tksg_export.bundle import self_test_file
from tksg_train.checkpoints import load_model

OBSERVED = 64  # train studies
RANGE = 0.9  # the share of them whose activations a convolution's ranges hold
HEADS = ("topics.", "keywords.", "retriever.", "project.", "trunk.patch_embed.")  # small and decisive: never int8
# The standard deviation that rounding may add to a finding's logit. Rounding is chaotic: the slightest change of a
# film draws that noise anew. The first limit keeps two exports of one film within about 0.02 in probability.
NOISE_LIMITS = (0.023, 0.012, 0)


def quantise_layer(name: str, weights: Weights, inputs: Inputs, stored: Arrays) -> None:
    """Puts the layer into `stored`.

    Swin has input channels far larger than the rest. They are evened out against the weights, as in SmoothQuant (Xiao
    et al. 2023): for free where a layer norm comes before, which can centre them too, and by a product after a GELU.
    """
    weight, bias = weights.floats(name), name.removesuffix("weight") + "bias"
    before = inputs.producer.op_type if inputs.producer else None
    centre, factor = np.zeros_like(inputs.low), np.ones_like(inputs.low)
    if before == "LayerNormalization" and bias in stored:
        centre = (inputs.low + inputs.high) / 2
    if before in ("LayerNormalization", "Gelu"):
        reach, strength = np.maximum(inputs.high - centre, centre - inputs.low), np.linalg.norm(weight, axis=0)
        reach, strength = (values.clip(np.median(values) / 4 + 1e-6) for values in (reach, strength))
        factor = (np.median(reach) / reach) ** 0.75 * (strength / np.median(strength)) ** 0.25
    if inputs.producer and before == "LayerNormalization":
        _, gain, shift = inputs.producer.input
        stored[gain], stored[shift] = stored[gain] * factor, (stored[shift] - centre) * factor
    elif before == "Gelu":
        stored[name + SMOOTHING] = factor

    covariance = inputs.covariance
    codes, scale = round_matrix(weight / factor, covariance * np.outer(factor, factor))
    rounded = codes * scale[:, None]
    if bias in stored:  # so that the mean output stays as it was
        stored[bias] = stored[bias] + weight @ inputs.mean - rounded @ ((inputs.mean - centre) * factor)
    span = np.array([((inputs.low - centre) * factor).min(), ((inputs.high - centre) * factor).max()], np.float32)
    stored |= {name: codes, name + SCALE: scale, name + INPUT_RANGE: span}


def quantise_convolution(name: str, weights: Weights, inputs: Inputs, stored: Arrays) -> None:
    """Puts the layer into `stored`. One with an odd number of input channels, such as the first or a depthwise one,
    stays in float. A range leaves out the most extreme films: clipping a few values costs less than a coarser step."""
    if (weight := weights.floats(name)).shape[1] != len(inputs.low) or weight.shape[1] % 2:
        return
    codes, scale = round_matrix(weight, inputs.covariance)
    if inputs.norm_mean:  # so that the mean output after the batch norm stays as it was
        stored[inputs.norm_mean] = (
            stored[inputs.norm_mean] + (codes.sum((2, 3)) * scale[:, None] - weight.sum((2, 3))) @ inputs.mean
        )
    spans = np.array(inputs.spans)
    source, target = np.stack([np.quantile(spans[..., 0], 1 - RANGE, 0), np.quantile(spans[..., 1], RANGE, 0)], 1)
    stored |= {name: codes, name + SCALE: scale, name + INPUT_RANGE: source, name + OUTPUT_RANGE: target}


def noisiest(variances: Mapping[str, float], work: Mapping[str, int], limit: float) -> list[str]:
    """The layers to run in float so that the others' noise is within the limit: most noise for their work first."""
    order = sorted(variances, key=lambda name: variances[name] / work[name])
    left = np.sqrt(np.cumsum([variances[name] for name in order]))
    return order[np.searchsorted(left, limit, "right") :]


def quantise(
    bundle: Bundle,
    folder: Path,
    train: Sequence[Example],
    val: Sequence[Example],
    task: Callable[[str], Advance],
    tell: Callable[[str], None] = lambda line: None,
    pruned: Callable[[Bundle], Bundle] | None = None,
) -> Bundle:
    """Scales come from the train studies, and the gate is judged on the val studies. Raises if it never passes.

    What `pruned` makes of the bundle is quantised in its place, and the gate judges both changes together.
    """
    if bundle.manifest.precision == "int8":
        raise TksgError(f"{bundle.folder} is int8 already. Quantise the float bundle that `tksg export` wrote.")
    exact = drafted(Drafter(bundle, CpuBackend(bundle)), val, task("Float model"))
    bundle = pruned(bundle) if pruned else bundle
    sample = [train[index] for index in np.random.default_rng(0).permutation(len(train))[:OBSERVED]]
    seen = {
        name: inputs for name, inputs in observe(bundle, sample, task("Ranges")).items() if not name.startswith(HEADS)
    }
    weights, advance = Weights(bundle), task("Rounding")
    stored = dict(weights.stored)
    for done, (name, inputs) in enumerate(seen.items(), 1):
        (quantise_convolution if inputs.spans else quantise_layer)(name, weights, inputs, stored)
        advance(done, len(seen))
    bundle = bundle.amend(folder, {WEIGHTS: save(stored)})
    bundle = bundle.amend(folder, self_test_file(load_model(bundle), bundle.manifest))
    variances = logit_variances(bundle, [study.images[0] for study in sample])
    work = {name: inputs.rows * stored[name].size for name, inputs in seen.items() if name + SCALE in stored}

    reports = [study.report for study in val], [study.report for study in train]
    for floats in (*(noisiest(variances, work, limit) for limit in NOISE_LIMITS), list(work)):
        dropped = {name + INPUT_RANGE for name in floats}
        share = sum(work[name] for name in floats) / sum(work.values())
        files = {WEIGHTS: save({name: values for name, values in stored.items() if name not in dropped})}
        small = bundle.amend(folder, files, name=folder.name, precision="int8")
        cheap = drafted(Drafter(small, CpuBackend(small)), val, task("int8 model"))
        gate = compare(exact, cheap, *reports)
        tell(f"With {1 - share:.0%} of the work in int8, {gate}.")
        if gate.passed:
            scores = {f"int8_{name}": value for name, value in (asdict(gate) | {"float_share": share}).items()}
            cheap = drafted(Drafter(small, StandInBackend(small, "int8")), val, task("int8 for GPUs"))
            gate = compare(exact, cheap, *reports)
            tell(f"In TensorRT's form, {gate}. --backend tensorrt-int8 is {'' if gate.passed else 'not '}allowed.")
            scores |= {f"gpu_int8_{name}": value for name, value in asdict(gate).items()} | {INT8_GATE: gate.passed}
            return small.amend(folder, scores=bundle.manifest.scores | {k: float(v) for k, v in scores.items()})
    advice = "Leave out --prune." if pruned else "Use the float bundle."
    raise TksgError(f"The int8 model fails the accuracy gate: {gate}. No bundle was written. {advice}")
