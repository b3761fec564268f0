"""How much of a map must lie on one side, or in one zone, for a draft to name it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tksg.bundle.thresholds import PlaceRules
from tksg.datasets.places import Place
from tksg.drafting.anatomy import Anatomy
from tksg.drafting.examination import Examination
from tksg.inference.stages import Detection

RIGHT, LEAST_TRIED = 0.85, 15  # the share of the sides or zones given that must be right, and of how many


@dataclass(frozen=True)
class Guess:
    finding: str
    kind: str  # side or zone
    share: float  # of the map
    right: bool


def guesses(exam: Examination, detection: Detection, places: Sequence[Place]) -> Iterator[Guess]:
    """A finding on both sides, or in two zones, makes any one of them wrong."""
    anatomy, table = exam.anatomy, exam.manifest.findings
    if not (anatomy and exam.manifest.has_places) or exam.mirrored or exam.used[0]:
        return
    for name in {place.finding for place in places if place.finding in table and table[place.finding].sided}:
        sides, zones = zip(*(_stated(place, anatomy) for place in places if place.finding == name), strict=True)
        heat = exam.map(detection, name)
        (side, across), (zone, down) = heat.side(anatomy), heat.zone(anatomy)
        yield Guess(name, "side", across, set(sides) == {side})
        if all(zones) and table[name].region == "lungs":
            yield Guess(name, "zone", down, set(zones) == {zone})


def _stated(place: Place, anatomy: Anatomy) -> tuple[str | None, str | None]:
    if not place.box:
        return place.side, place.zone
    left, top, right, bottom = place.box
    return anatomy.side((left + right) / 2), anatomy.zone((left + right) / 2, (top + bottom) / 2)


def fit_places(found: Sequence[Guess], old: PlaceRules) -> PlaceRules:
    """The lowest shares that are right often enough. A rule with too few guesses to try it on stays as it was."""

    def lowest(kind: str, kept: float | None) -> float | None:
        tried = sorted(((guess.share, guess.right) for guess in found if guess.kind == kind), reverse=True)
        if len(tried) < LEAST_TRIED:
            return kept
        counts = np.arange(1, len(tried) + 1)
        good = np.flatnonzero((np.cumsum([right for _, right in tried]) >= RIGHT * counts) & (counts >= LEAST_TRIED))
        return tried[good[-1]][0] if len(good) else None

    return PlaceRules(lowest("side", old.side_from), lowest("zone", old.zone_from))
