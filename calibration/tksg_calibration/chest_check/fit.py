"""Fits the chest check to a trunk, from chest films with no labels."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from itertools import count, cycle, islice
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

from tksg.arrays import Floats
from tksg.datasets.loading import Example
from tksg.drafting.chest_check.outline import outline, resized
from tksg.drafting.chest_check.verdicts import FORMAT, VIEWS, Evidence, Heads, Kind, emptiness, lopsided, pooled
from tksg.errors import TksgError
from tksg.inputs.pictures import read_picture
from tksg_calibration.chest_check.augmentation import SIDE, exported
from tksg_calibration.chest_check.samples import Film, lesson, lessons, varied
from tksg_calibration.chest_check.views import guess_views

T = TypeVar("T")
Encode = Callable[[Sequence[Floats]], Floats]

MOST_FILMS, LEAST_FRONTALS, LEAST_LATERALS = 2000, 20, 8
OUTLINE_SETS, TRUNK_PICTURES, VAL_FILMS, VAL_CHESTS = 16_000, 3500, 300, 200  # each at most
OUTLINE_USES, TRUNK_USES = 24, 12  # of one film at most
BATCH, HIDDEN, COMPONENTS = 16, 256, 128
REFUSED_PERCENT = 1.5  # of the varied val films. They are harder than real ones, of which far fewer are refused
ODDS_FLOORS = (0, -2)  # by view. A lateral film is only ever read beside an accepted frontal one
ODDS_CEILING = 3  # 20 to 1. The val films come from known hospitals, and would ask more than a new one can give
DISTANCE_SLACK = 1.2
NEVER = 1000  # log odds against a kind that the data lack


def fit_screen(
    encode: Encode,
    studies: Sequence[Example],
    side: int,
    chests: Sequence[Path] = (),
    others: Sequence[Path] = (),
    advance: Callable[[int, int], None] = lambda done, total: None,
    seed: int = 0,
) -> dict[str, NDArray[Any]]:
    """The arrays of a `Screen`. The train studies fit it, the val studies set its thresholds, and no other is read.

    `encode` maps pictures (side, side) to features (pictures, patches, width). `chests` are more frontal films, the
    last tenth of which join val, and `others` are pictures of no chest. `advance` counts encoded pictures.
    """

    def rng(*stream: int) -> Generator:
        return np.random.default_rng([seed, *stream])

    train, val = ([path for e in studies if e.split == split for path in e.images] for split in ("train", "val"))
    cut = len(chests) - len(chests) // 10
    films = _with_views(_read(_some(train, MOST_FILMS, rng(0))))
    films += [replace(film, view="frontal") for film in _read(_some(chests[:cut], MOST_FILMS, rng(1)))]
    films = _some(films, len(films), rng(2))
    held = _read(_some(val, VAL_FILMS, rng(3)) + _some(chests[cut:], VAL_CHESTS, rng(4)))
    strangers = _read(_some(others, MOST_FILMS, rng(9)))
    if (frontals := sum(film.view == "frontal" for film in films)) < LEAST_FRONTALS or not held:
        raise TksgError(
            f"The chest check needs at least {LEAST_FRONTALS} frontal films in the train split and a film in the val "
            f"split. The data set has {frontals} and {len(held)}. Add more studies."
        )

    taught = _repeated(films, TRUNK_PICTURES, TRUNK_USES)
    checked = _repeated(held, VAL_FILMS + VAL_CHESTS, TRUNK_USES)
    done = count(1)

    def encoded(items: Iterable[tuple[Floats, T]]) -> Iterator[tuple[Floats, Floats, T]]:
        for batch in _batches(items):
            pictures = [resized(picture, side) for picture, _ in batch]
            for picture, features, (_, label) in zip(pictures, encode(pictures), batch, strict=True):
                advance(next(done), len(taught) + len(checked))
                yield picture, features, label

    shapes, shape_kinds = [], []
    for number, film in enumerate(_repeated(films, OUTLINE_SETS, OUTLINE_USES)):
        for picture, kind in lessons(film, strangers, rng(5, number)):
            shapes.append(outline(resized(picture, side)))
            shape_kinds.append(kind)
    seen = encoded(lesson(film, strangers, rng(6, number)) for number, film in enumerate(taught))
    columns = zip(*((pooled(features), lopsided(features), kind) for _, features, kind in seen), strict=True)
    rows, sides, kinds = map(np.array, columns)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # they are stopped early on purpose
        heads = Heads(
            *_fit_outline(np.stack(shapes), np.array(shape_kinds), seed),
            _fit_trunk(rows, kinds),
            _fit_mirror(sides, kinds),
            *_fit_spread(rows, kinds),
        )

    trials = ((exported(varied(film, rng(7, n)), rng(8, n)), None) for n, film in enumerate(checked))
    evidence = [heads.weigh(picture, features) for picture, features, _ in encoded(trials)]
    arrays = {name: np.ascontiguousarray(array, np.float32) for name, array in asdict(heads).items()}
    halved = {name: arrays[name].astype(np.float16) for name in ("outline_hidden", "axes")}
    return arrays | halved | _thresholds(evidence) | {"format": np.array([FORMAT], np.int32)}


def _some(items: Sequence[T], most: int, rng: Generator) -> list[T]:
    return [items[index] for index in rng.permutation(len(items))[:most]]


def _repeated(films: Sequence[Film], most: int, uses: int) -> list[Film]:
    return list(islice(cycle(films), min(most, uses * len(films))))


def _batches(items: Iterable[T]) -> Iterable[list[T]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, BATCH)), [])


def _read(paths: Iterable[Path]) -> list[Film]:
    pictures = (read_picture(path, SIDE) for path in paths)
    return [Film.of(picture) for picture in pictures if not emptiness(picture)]


def _with_views(films: Sequence[Film]) -> list[Film]:
    """Those whose view is clear. A handful of lateral films would teach nothing, and may be crooked frontal ones."""
    views = guess_views(film.picture for film in films) if films else []
    kept = VIEWS if views.count("lateral") >= LEAST_LATERALS else ("frontal",)
    return [replace(film, view=view) for film, view in zip(films, views, strict=True) if view in kept]


def _layer(weights: Floats, bias: Floats, centre: Floats) -> Floats:
    """A layer that was fitted on centred inputs, for inputs that are not."""
    return np.vstack([weights, bias - centre @ weights])


def _all_kinds(layer: Floats, kinds: NDArray[np.int_]) -> Floats:
    full = np.zeros((len(layer), len(Kind)), np.float32)
    full[-1] = -NEVER
    full[:, kinds] = layer
    return full


def _fit_outline(shapes: Floats, kinds: NDArray[np.int_], seed: int) -> tuple[Floats, Floats]:
    centre = shapes.mean(0)
    shapes -= centre
    batch = int(np.clip(len(kinds) // 200, 64, 256))  # a small data set needs small batches to get enough steps
    network = MLPClassifier((HIDDEN,), alpha=0.03, batch_size=batch, max_iter=14, random_state=seed, warm_start=True)
    network.fit(shapes, kinds)
    network.set_params(learning_rate_init=1e-4, max_iter=4).fit(shapes, kinds)  # lets the weights settle
    output = np.vstack([network.coefs_[1], network.intercepts_[1]])
    return _layer(network.coefs_[0], network.intercepts_[0], centre), _all_kinds(output, network.classes_)


def _fit_trunk(rows: Floats, kinds: NDArray[np.int_]) -> Floats:
    # One scale for all features, and a strong penalty: whitening would magnify the noise of an int8 trunk.
    centre, scale = rows.mean(0), rows.std(0).mean() + 1e-9
    head = LogisticRegression(C=0.03, max_iter=300).fit((rows - centre) / scale, kinds)
    return _all_kinds(_layer(head.coef_.T / scale, head.intercept_, centre), head.classes_)


def _fit_mirror(sides: Floats, kinds: NDArray[np.int_]) -> Floats:
    """With no bias, since mirroring a film about negates its row."""
    frontal = kinds <= Kind.MIRRORED
    scale = sides[frontal].std(0).mean() + 1e-9
    head = LogisticRegression(C=0.02, fit_intercept=False, max_iter=300).fit(sides[frontal] / scale, kinds[frontal])
    return cast(Floats, head.coef_[0] / scale)


def _fit_spread(rows: Floats, kinds: NDArray[np.int_]) -> tuple[Floats, Floats, Floats]:
    """Probabilistic PCA (Tipping and Bishop 1999) of each view. The frontal films stand in for missing lateral ones."""
    frontal, lateral = rows[kinds <= Kind.MIRRORED], rows[kinds == Kind.LATERAL]
    views = frontal, lateral if len(lateral) >= LEAST_LATERALS else frontal
    components = min(COMPONENTS, rows.shape[1] // 4, min(map(len, views)) // 4)
    centres, axes, deviations = [], [], []
    for view in views:
        variances, directions = np.linalg.eigh(np.cov(view.T))  # ascending
        rest = len(variances) - components
        centres.append(view.mean(0))
        axes.append(directions[:, rest:].T)
        deviations.append(np.sqrt(np.append(variances[rest:], variances[:rest].mean()).clip(1e-12)))
    return np.stack(centres), np.stack(axes), np.stack(deviations)


def _thresholds(evidence: Sequence[Evidence]) -> dict[str, Floats]:
    least, most = [], []
    for view, floor in enumerate(ODDS_FLOORS):
        films = [found for found in evidence if found.view == view] or evidence
        least.append(np.percentile([found.odds for found in films], REFUSED_PERCENT).clip(floor, ODDS_CEILING))
        most.append(DISTANCE_SLACK * np.percentile([found.distance for found in films], 100 - REFUSED_PERCENT))
    return {"least_odds": np.array(least, np.float32), "most_distance": np.array(most, np.float32)}
