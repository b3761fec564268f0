"""Which studies of a data set a bundle has seen: by their id, by their patient, or by what their films show."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tksg.arrays import Arrays
from tksg.bundle.manifest import TRAINED, Bundle
from tksg.bundle.preprocessing import Preprocessing
from tksg.bundle.retrieval import sealed_index
from tksg.bundle.seen import PRINT_BITS, PRINT_SIDE, USES, Prints, Seen, Use, film_print
from tksg.bundle.site_key import SiteKey, key_path
from tksg.datasets.examples import Example, plain_id
from tksg.errors import TksgError, listing
from tksg.inputs.pictures import read_picture


def _print(path: Path) -> NDArray[np.uint8]:
    for settings in PRINT_SIDE, Preprocessing(PRINT_SIDE, trim=True):  # a collimated film is read only when trimmed
        with suppress(TksgError):
            return film_print(read_picture(path, settings))
    return np.zeros(PRINT_BITS // 8, np.uint8)  # whoever uses the film says what is wrong with it


def _prints(studies: Sequence[Example]) -> Prints:
    with ThreadPoolExecutor(8) as pool:
        prints = list(pool.map(_print, (image for study in studies for image in study.images)))
    return np.array(prints, np.uint8).reshape(-1, PRINT_BITS // 8)


def _patient(study: Example) -> str:
    return f"{study.issuer}^{plain_id(study.patient)}" if study.issuer else plain_id(study.patient)


def _file(seen: Seen, use: Use, studies: Sequence[Example]) -> bytes:
    key = SiteKey.find_or_make()
    # A public bundle goes to every site, where a bare number is some other patient's.
    patients = [_patient(study) for study in studies if study.issuer or key.secret]
    return seen.file(key, use, [study.id for study in studies], patients, _prints(studies))


def training_record(salt: str, studies: Sequence[Example], ancestry: Arrays | None = None) -> bytes:
    """A new bundle's trained.safetensors. `ancestry` is that of the bundle which its training began from."""
    return _file(Seen(salt, ancestry or {}), "trained", studies)


def calibration_record(bundle: Bundle, studies: Sequence[Example]) -> dict[str, bytes | None]:
    """The files to amend a bundle with, once it is calibrated on these studies."""
    return {TRAINED: _file(Seen.of(bundle), "calibrated", studies), **sealed_index(bundle)}


def seen_studies(
    bundle: Bundle, studies: Sequence[Example], dataset: Sequence[Example] = (), uses: Sequence[Use] = USES
) -> dict[str, str]:
    """Study id -> how the bundle knows it. A study of `dataset` that it knows by id gives its patient away too."""
    seen, key, found = Seen.of(bundle), SiteKey.find(), dict[str, str]()
    everyone, ids = [*studies, *dataset], [study.id for study in (*studies, *dataset)]
    prints = _prints(studies if any(len(seen.films(use)) for use in uses) else ())
    owners = np.repeat(np.arange(len(studies)), [len(study.images) for study in studies])
    for use in uses:
        known = key.among(seen.codes(use, "ids"), seen.salt, ids)
        copies = set(owners[np.flatnonzero(seen.has_films(use, prints))].tolist())
        patients = {study.patient for at, study in enumerate(everyone) if known[at] or at in copies}
        named = key.among(seen.codes(use, "patients"), seen.salt, map(_patient, studies))
        named |= key.among(seen.codes(use, "patients"), seen.salt, (s.patient * (not s.issuer) for s in studies))
        for at, study in enumerate(studies):
            if known[at]:
                found.setdefault(study.id, f"was {use} on %d of these studies")
            elif at in copies:
                found.setdefault(study.id, f"was {use} on the films of %d of these studies, under other ids")
            elif named[at] or study.patient in patients:
                found.setdefault(study.id, f"was {use} on the patients of %d of these studies")
    if bundle.manifest.has_keywords:
        for study, indexed in zip(studies, key.among(bundle.studies["ids"], seen.salt, ids), strict=False):
            if indexed:
                found.setdefault(study.id, "has the reports of %d of these studies in its index")
    return found


def require_unseen(
    bundle: Bundle, studies: Sequence[Example], dataset: Sequence[Example] = (), uses: Sequence[Use] = USES
) -> list[str]:
    """Returns a note on what could not be checked, if anything."""
    ways: dict[str, list[str]] = {}
    for study, way in seen_studies(bundle, studies, dataset, uses).items():
        ways.setdefault(way, []).append(study)
    if ways:
        said = ", and ".join(f"{way % len(ids)} ({listing(ids)})" for way, ids in ways.items())
        raise TksgError(
            f"The bundle {bundle.name} {said}, so its scores would flatter it. "
            "Choose a --split that it has not seen, or leave these studies out."
        )
    if np.isin(Seen.of(bundle).keys, SiteKey.find().names).all():
        return []
    return [
        f"The bundle {bundle.name} was made with another site key than {key_path()}. None of these films is one that "
        "it has seen, but their patients could not be checked. If it was made at your site, copy that key here."
    ]
