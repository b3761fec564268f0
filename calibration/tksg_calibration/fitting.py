"""Fits all that a bundle holds on top of its weights: the operating points and the chest check."""

from collections.abc import Sequence
from pathlib import Path

from safetensors.numpy import save

from tksg.backends.cpu import CpuBackend
from tksg.bundle import SCREEN, Bundle
from tksg.datasets import Example
from tksg.errors import needs_extra
from tksg.inference import Inference
from tksg.truth import study_labels
from tksg_calibration.gate import Advance, outcomes
from tksg_calibration.operating_points import fit_points


def with_points(
    bundle: Bundle, folder: Path, studies: Sequence[Example], labels: Path | None, advance: Advance
) -> Bundle:
    bundle.require_unseen(studies)
    truth = study_labels(studies, labels)
    found = outcomes(Inference(bundle, CpuBackend(bundle)), studies, advance)
    return bundle.amend(folder, name=folder.name, operating_points=fit_points(found.probabilities, truth))


def with_screen(
    bundle: Bundle,
    folder: Path,
    studies: Sequence[Example],
    advance: Advance,
    chests: Sequence[Path] = (),
    others: Sequence[Path] = (),
) -> Bundle:
    with needs_extra("evaluate"):
        from tksg_calibration.screen import fit_screen

    encode, side = Inference(bundle, CpuBackend(bundle)).features, bundle.manifest.preprocessing.picture_side
    return bundle.amend(folder, {SCREEN: save(fit_screen(encode, studies, side, chests, others, advance))})


def with_any_screen(bundle: Bundle, studies: Sequence[Example], advance: Advance) -> Bundle:
    """The starter's chest check where the trunk is the same, as it has seen several hospitals; else a new one."""
    starter = Bundle.open()
    if (starter.manifest.trunk, starter.manifest.preprocessing) == (
        bundle.manifest.trunk,
        bundle.manifest.preprocessing,
    ):
        return bundle.amend(bundle.folder, {SCREEN: starter.path(SCREEN).read_bytes()})
    return with_screen(bundle, bundle.folder, studies, advance)
