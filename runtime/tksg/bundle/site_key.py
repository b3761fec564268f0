"""The secret under which a site's ids go into its bundles. It never travels with them.

Accession and record numbers are few enough to be tried one by one, so a hash that anyone can compute hides nothing.
"""

import hashlib
import os
import secrets
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_config_path

from tksg.atomic_files import owner_only
from tksg.bundle.manifest import hashed_id
from tksg.errors import TksgError

Codes = NDArray[np.uint64]
VARIABLE, PUBLIC = "TKSG_SITE_KEY", "public"
KEY_BYTES = 32


def key_path() -> Path:
    return Path(os.environ.get(VARIABLE) or user_config_path("tksg", appauthor=False) / "site.key")


def public_codes(salt: str, names: Iterable[str]) -> Codes:
    """What a bundle of public data holds for each id, and what every bundle of format 1 held."""
    return np.array([hashed_id(salt, name) for name in names], np.uint64)


@dataclass(frozen=True)
class SiteKey:
    secret: bytes  # empty where there is none

    @classmethod
    def find(cls) -> Self:
        if os.environ.get(VARIABLE) == PUBLIC or not (path := key_path()).exists():
            return cls(b"")
        with suppress(ValueError):
            if len(secret := bytes.fromhex(path.read_text("ascii"))) == KEY_BYTES:
                return cls(secret)
        raise TksgError(f"{path} is not a site key. Restore it from your backup, or remove it to get a new one.")

    @classmethod
    def find_or_make(cls) -> Self:
        if os.environ.get(VARIABLE) != PUBLIC and not (path := key_path()).exists():
            try:
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with suppress(FileExistsError), open(path, "x", encoding="ascii", opener=owner_only) as file:
                    file.write(secrets.token_hex(KEY_BYTES) + "\n")
            except OSError as error:
                raise TksgError(
                    f"The site key {path} cannot be written: {error.strerror}. Name another file in {VARIABLE}."
                ) from error
        return cls.find()

    @property
    def names(self) -> Codes:
        """By which a bundle tells whether it was made with this key: one code, or none."""
        return self.seal(np.zeros(int(bool(self.secret)), np.uint64))

    def seal(self, codes: Codes) -> Codes:
        if not self.secret:
            return codes
        sealed = (hashlib.blake2b(code.to_bytes(8), digest_size=8, key=self.secret).digest() for code in codes.tolist())
        return np.frombuffer(b"".join(sealed), "<u8").astype(np.uint64)

    def among(self, held: Codes, salt: str, names: Iterable[str]) -> NDArray[np.bool_]:
        """For each id, whether a bundle holds its code, public or sealed."""
        codes = public_codes(salt, names)
        return np.isin(codes, held) | np.isin(self.seal(codes), held)
