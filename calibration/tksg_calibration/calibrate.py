"""Fits all that a bundle holds on top of its weights: the chest check, the probabilities and the thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from tksg.arrays import Floats
from tksg.backends.cpu import CpuBackend
from tksg.bundle.manifest import SCREEN, Bundle
from tksg.bundle.thresholds import Calibration, group
from tksg.datasets.loading import Example
from tksg.drafting.chest_check.verdicts import Screen, Verdict, choose
from tksg.errors import TksgError, needs_extra
from tksg.inference.stages import Inference, Request
from tksg.inputs.files import read_source
from tksg.inputs.pictures import read_picture
from tksg.workers import Advance
from tksg_calibration.compression.gate import BATCH
from tksg_calibration.operating_points import MISSED, Sample, fit_reading

SCREENS = Path(__file__).with_name("screens")  # by the trunk's hash. It holds that of Swin-T's ImageNet weights


@dataclass(frozen=True)
class HeldOut:
    studies: Sequence[Example]
    truth: Floats  # (studies, 14)


def samples(bundle: Bundle, held: HeldOut, advance: Advance) -> dict[int, Sample]:
    """By the number of views. Films are chosen as for a draft, and every study also counts with its frontal alone."""
    bundle.require_unseen(study.id for study in held.studies)
    inference, side = Inference(bundle, CpuBackend(bundle)), bundle.manifest.preprocessing.picture_side
    screen = Screen(bundle.arrays(SCREEN)) if SCREEN in bundle.manifest.files else None
    rows: dict[int, list[tuple[Floats, Floats, str]]] = {}
    for start in range(0, len(held.studies), BATCH):
        batch = held.studies[start : start + BATCH]
        pictures = [[read_picture(path, side) for path in study.images] for study in batch]
        encoded, requests, read = iter(inference.encode([picture for own in pictures for picture in own])), [], []
        for study, own, truth in zip(batch, pictures, held.truth[start:], strict=False):
            images = [next(encoded) for _ in own]
            verdicts = [
                screen.judge(p, i.features) if screen else Verdict("frontal") for p, i in zip(own, images, strict=True)
            ]
            if used := choose(verdicts):
                requests.append(Request([images[index] for index in used]))
                projection = study.group or read_source(str(study.images[used[0]])).tags.projection
                read.append((truth, projection, [verdicts[index].view for index in used]))
        for answer, (truth, projection, views) in zip(inference.answer(requests), read, strict=True):
            for count in range(1, len(views) + 1):  # the detector reads each patch alone
                logits = answer.evidence[: count * len(answer.evidence) // 2].mean(0)
                rows.setdefault(count, []).append((logits, truth, group(projection, views[:count])))
        advance(start + len(batch), len(held.studies))
    return {count: Sample(*map(np.array, zip(*found, strict=True))) for count, found in rows.items()}


def calibrated(
    bundle: Bundle,
    folder: Path,
    held: HeldOut,
    advance: Advance,
    others: Sequence[HeldOut] = (),
    missed: float = MISSED,
    local: bool = False,
) -> Bundle:
    """Pairs of views are calibrated if at least half of the studies have two. Otherwise the bundle reads one."""
    if not bundle.manifest.has_topics:
        raise TksgError(f"The bundle {bundle.name} has no topic detector. Only tsg and tksg can be calibrated.")
    own = samples(bundle, held, advance)
    elsewhere = [samples(bundle, other, advance) for other in others]
    readings = {
        count: fit_reading(sample, [found[count] for found in elsewhere if count in found], missed)
        for count, sample in own.items()
        if 2 * len(sample.logits) >= len(own[1].logits)
    }
    return bundle.amend(folder, name=folder.name, calibration=Calibration(readings, local))


def with_screen(
    bundle: Bundle,
    folder: Path,
    studies: Sequence[Example],
    advance: Advance,
    chests: Sequence[Path] = (),
    others: Sequence[Path] = (),
) -> Bundle:
    with needs_extra("evaluate"):
        from tksg_calibration.chest_check.fit import fit_screen

    encode, side = Inference(bundle, CpuBackend(bundle)).features, bundle.manifest.preprocessing.picture_side
    return bundle.amend(folder, {SCREEN: save(fit_screen(encode, studies, side, chests, others, advance))})


def with_any_screen(
    bundle: Bundle, run: Path, studies: Sequence[Example], advance: Advance, chests: Sequence[Path]
) -> Bundle:
    """A chest check that holds for this trunk already, as it has seen several hospitals; else a new one."""
    for known in run / SCREEN, SCREENS / f"{bundle.manifest.trunk[:16]}.safetensors":
        if known.exists():
            return bundle.amend(bundle.folder, {SCREEN: known.read_bytes()})
    return with_screen(bundle, bundle.folder, studies, advance, chests)
