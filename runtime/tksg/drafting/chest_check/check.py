"""The chest check: whether a picture is an adult's upright chest film, which view it is, and what it shows.

Linear heads on the network's features give the kind of picture and the traits of a frontal film. The distance from
the features of known chest films is the backstop for pictures unlike anything that the heads have seen.
"""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Self

import numpy as np
from safetensors.numpy import load_file

from tksg.arrays import Arrays, Floats
from tksg.bundle.manifest import Bundle
from tksg.drafting.anatomy import read_anatomy
from tksg.drafting.chest_check import version_1
from tksg.drafting.chest_check.network import Kind, Network, distance, linear, resized
from tksg.drafting.chest_check.verdicts import PROBLEMS, Verdict, emptiness
from tksg.errors import TksgError

FORMAT = 2
CHEST_CHECK = "chest-check.safetensors"  # in a bundle that has its own
SHIPPED = Path(__file__).with_name(CHEST_CHECK)
LEAST_ODDS = (0, 2.5)  # log odds of a chest film, by view. Lateral films vary more, so more resembles one
SURE_ODDS = 5  # log odds of mirroring, either way, within which the mirror image is judged too
MIRROR_ODDS = -1  # from which a doubtful film is flagged: a needless flag costs less than a wrong side
FAULT_ODDS = 1  # log odds against "no chest" from which a refusal names the fault
MIRRORED, AP, CUT = (
    0,
    1,
    slice(2, 6),
)  # the traits. The lungs may be cut off at the picture's left, top, right or bottom


@dataclass(frozen=True)
class Heads:
    kinds: Floats  # (width + 1, kinds). The last row is the bias
    traits: Floats  # (width + 1, 6). A trait holds where its output is above zero
    cloud_kinds: Floats  # (clouds,): the features of known pictures, a cloud to each kind and site
    centres: Floats  # (clouds, width)
    axes: Floats  # (clouds, components, width)
    deviations: Floats  # (clouds, components + 1)
    reaches: Floats  # (clouds,): the greatest distance of a picture that belongs to one

    def kind(self, features: Floats) -> Kind:
        votes = linear(features, self.kinds)
        view, fault = Kind(int(votes[:2].argmax())), Kind(2 + int(votes[2:].argmax()))
        if np.logaddexp.reduce(votes[:2]) - np.logaddexp.reduce(votes[2:]) > LEAST_ODDS[view]:
            return view if self.remoteness(features, view) <= 1 else Kind.OTHER
        named = votes[fault] > votes[Kind.OTHER] + FAULT_ODDS and self.remoteness(features, fault) <= 1
        return fault if named else Kind.OTHER

    def remoteness(self, features: Floats, kind: Kind) -> float:
        """From the nearest cloud of that kind, as a share of its reach."""
        clouds = zip(self.cloud_kinds, self.reaches, self.centres, self.axes, self.deviations, strict=True)
        return min((distance(features, *cloud) / reach for own, reach, *cloud in clouds if own == kind), default=np.inf)


class ChestCheck:
    """Threads may share it. `arrays` are the fields of `Heads`, with `format` and the network's ONNX `graph`."""

    def __init__(self, arrays: Arrays, fitted_before: Arrays | None = None) -> None:
        if not np.array_equal(arrays.get("format", ()), [FORMAT]):
            raise TksgError("The bundle's chest check is of another version of tksg. Refit it with tksg calibrate.")
        self.arrays, self.network = arrays, Network(arrays["graph"].tobytes())
        self.heads = Heads(*(arrays[field.name].astype(np.float32) for field in fields(Heads)))
        self._version_1 = {name: array.astype(np.float32) for name, array in (fitted_before or {}).items()}

    @classmethod
    def shipped(cls) -> Self:
        return cls(load_file(SHIPPED))

    @classmethod
    def of(cls, bundle: Bundle) -> Self:
        """The bundle's own check, or else the one that comes with tksg."""
        files = bundle.manifest.files
        if CHEST_CHECK in files:
            return cls(bundle.arrays(CHEST_CHECK))
        fitted = version_1.FILE in files and files[version_1.FILE] not in version_1.SHIPPED
        return cls(load_file(SHIPPED), bundle.arrays(version_1.FILE) if fitted else None)

    @property
    def needs_features(self) -> bool:
        return bool(self._version_1)

    def judge(self, picture: Floats, features: Floats | None = None) -> Verdict:
        """`picture` is a square in [0, 1]. `features` are the trunk's for it, and matter only if `needs_features`."""
        if problem := emptiness(picture):
            return Verdict(None, problem)
        own, masks = self.network(picture)
        kind, traits = self.heads.kind(own), linear(own, self.heads.traits)
        if self._version_1 and features is not None and kind is not Kind.CHILD:
            verdict = version_1.judge(self._version_1, picture, features)
        elif kind is Kind.FRONTAL:
            verdict = Verdict("frontal", mirrored=self._mirrored(picture, traits[MIRRORED]))
        else:
            verdict = Verdict("lateral") if kind is Kind.LATERAL else Verdict(None, PROBLEMS[kind])
        if verdict.view != "frontal":
            return verdict
        anatomy = read_anatomy(resized(picture, masks.shape[-1]), masks, (traits[CUT] > 0).tolist(), verdict.mirrored)
        return replace(verdict, projection="AP" if traits[AP] > 0 else "PA", anatomy=anatomy)

    def _mirrored(self, picture: Floats, odds: float) -> bool:
        """A very sick chest can look a little wrong both ways round, so in doubt both are compared."""
        if abs(odds) >= SURE_ODDS:
            return bool(odds > 0)
        reflected = linear(self.network(picture[:, ::-1]).features, self.heads.traits)[MIRRORED]
        return bool((odds - reflected) / 2 > MIRROR_ODDS)
