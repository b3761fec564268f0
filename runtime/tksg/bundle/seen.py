"""What a bundle remembers of the studies that it was trained or calibrated on: codes of their ids, and film prints."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save

from tksg.arrays import Arrays, Floats
from tksg.bundle.manifest import TRAINED, Bundle
from tksg.bundle.site_key import Codes, SiteKey, public_codes

Use = Literal["trained", "calibrated"]
USES: tuple[Use, ...] = ("trained", "calibrated")
Prints = NDArray[np.uint8]  # (films, PRINT_BITS / 8)
PRINT_SIDE, PRINT_BITS = 64, 576
# Of 200 chest films, no two differed in under 39% of the bits, follow-ups of one patient included.
# A resized, recompressed or rewindowed copy differed in 17% at most.
SAME_FILM = 0.2
BLOCK = 2048  # prints compared at once


def film_print(picture: Floats) -> NDArray[np.uint8]:
    """Whether the picture curves up or down at 24 x 24 points. That tells a film again, and shows nothing of it."""
    above, here, below = (picture[top : top + 48 : 2, 8:56:2] for top in (7, 8, 9))
    return np.packbits(2 * here - above - below > 1e-6)


def _signs(prints: Prints) -> Floats:
    """A picture that is mostly flat gives zeros, since it would match every other such."""
    bits = np.unpackbits(prints, axis=1).astype(np.float32)
    return np.where(bits.mean(1, keepdims=True) > 0.3, 2 * bits - 1, 0).astype(np.float32)


def _name(use: Use, kind: str) -> str:
    return kind if use == "trained" else f"{use}.{kind}"


@dataclass(frozen=True)
class Seen:
    """The arrays of trained.safetensors: `keys`; `ids`, `patients` and `films`; and those three for calibration.

    Format 1 had only `ids`, as public codes.
    """

    salt: str
    arrays: Arrays

    @classmethod
    def of(cls, bundle: Bundle) -> Self:
        arrays = bundle.arrays(TRAINED)
        if "keys" not in arrays and bundle.manifest.has_keywords and "keys" not in bundle.studies:
            arrays["patients"] = bundle.studies["patients"]  # format 1 named its patients in the index alone
        return cls(bundle.manifest.salt, arrays)

    def codes(self, use: Use, kind: Literal["ids", "patients"]) -> Codes:
        return self.arrays.get(_name(use, kind), np.zeros(0, np.uint64))

    def films(self, use: Use) -> Prints:
        return self.arrays.get(_name(use, "films"), np.zeros((0, PRINT_BITS // 8), np.uint8))

    @property
    def keys(self) -> Codes:
        """The names of the site keys that sealed its codes."""
        return self.arrays.get("keys", np.zeros(0, np.uint64))

    def has_films(self, use: Use, prints: Prints) -> NDArray[np.bool_]:
        held, found = self.films(use), np.zeros(len(prints), bool)
        for start in range(0, len(prints), BLOCK):
            asked = _signs(prints[start : start + BLOCK])
            for at in range(0, len(held), BLOCK):
                agreement = (asked @ _signs(held[at : at + BLOCK]).T).max(1) / PRINT_BITS
                found[start : start + BLOCK] |= agreement >= 1 - 2 * SAME_FILM
        return found

    def file(
        self, key: SiteKey, use: Use = "trained", studies: Sequence[str] = (), patients: Sequence[str] = (),
        films: Prints | None = None,
    ) -> bytes:  # fmt: skip
        """trained.safetensors with these added. Codes of format 1 are sealed on the way."""
        arrays: Arrays = {"keys": np.union1d(self.keys, key.names)}
        for each in USES:
            for kind in ("ids", "patients"):
                held = self.codes(each, kind) if "keys" in self.arrays else key.seal(self.codes(each, kind))
                names = () if each != use else studies if kind == "ids" else patients
                arrays[_name(each, kind)] = np.union1d(held, key.seal(public_codes(self.salt, names)))
            added = [films] if each == use and films is not None else []
            arrays[_name(each, "films")] = np.unique(np.concatenate([self.films(each), *added]), axis=0)
        return save(arrays)
