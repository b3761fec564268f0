"""Fits the chest check's heads to a site's own pictures, with no labels and no PyTorch. The network stays as it is."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.random import Generator

from tksg.arrays import Arrays, Floats, sigmoid
from tksg.datasets.loading import Example
from tksg.drafting.chest_check.check import FORMAT, MIRRORED, ChestCheck, Heads
from tksg.drafting.chest_check.network import Kind, distance, linear
from tksg.drafting.chest_check.verdicts import emptiness
from tksg.errors import TksgError
from tksg.workers import Advance
from tksg_calibration.chest_check.samples import Film, sample, synthetic

T = TypeVar("T")

MOST_FILMS, LEAST_FRONTALS = 2000, 20
USES, MOST_SAMPLES = 16, 6000  # varied copies of one film, and of all the films of one sort
PLAIN_USES = 8
RECALLED = 600  # features drawn from each known cloud, on which the heads must keep their answers
COMPONENTS, REACH_PERCENTILE, REACH_SLACK = 32, 99, 1.15
SURE, RARE = 0.9, 0.1  # the probability of a fault, and the share of a site's films that have it
STEPS, RATE = 400, 0.02


def fit_check(
    check: ChestCheck,
    studies: Sequence[Example],
    chests: Sequence[Path] = (),
    others: Sequence[Path] = (),
    advance: Advance = lambda done, total: None,
) -> Arrays:
    """`check`, taught to accept the train and val studies and the frontal films `chests`, and to refuse `others`."""
    rng, heads = np.random.default_rng(0), check.heads
    own = _with_views(
        check, _read([path for s in studies if s.split != "test" for path in s.images], Kind.FRONTAL, rng)
    )
    added, strangers = _read(chests, Kind.FRONTAL, rng), _read(others, Kind.OTHER, rng)
    if (frontals := sum(film.kind is Kind.FRONTAL for film in own + added)) < LEAST_FRONTALS:
        raise TksgError(
            f"The chest check needs at least {LEAST_FRONTALS} frontal films in the train and val splits, and there "
            f"are {frontals}. Add more studies, or a folder of films with --chests."
        )
    made_up = synthetic(own + added, min(4 * frontals, 1000), rng)
    varied = [film for films in (own, added, strangers) for film in _some(films * USES, MOST_SAMPLES, rng)] + made_up
    plain = own + added + strangers
    pictures = chain(
        ((film.picture, film.kind, 0.0) for film in plain), (sample(film, rng, faults=0.3)[:3] for film in varied)
    )
    rows, kinds, mirrored = [], [], []
    for picture, kind, mirror in pictures:
        rows.append(check.network(picture).features)
        kinds.append(kind)
        mirrored.append(mirror)
        advance(len(rows), len(plain) + len(varied))
    features, labels = np.stack(rows), np.array(kinds)

    recalled, recalled_kinds = _recall(heads, rng)
    named = np.tile(np.arange(len(plain)), PLAIN_USES)  # the pictures as they came count most
    features, labels = np.concatenate([features, features[named]]), np.append(labels, labels[named])
    mirrored += [0.0] * len(named)
    answers = np.concatenate([np.eye(len(Kind), dtype=np.float32)[labels], _softmax(linear(recalled, heads.kinds))])
    voting = _refit(heads.kinds, np.concatenate([features, recalled]), answers)

    frontal, known = labels == Kind.FRONTAL, recalled[recalled_kinds == Kind.FRONTAL]
    odds = np.append(np.array(mirrored, np.float32)[frontal], sigmoid(linear(known, heads.traits)[:, MIRRORED]))
    pair = np.stack([np.zeros_like(heads.traits[:, MIRRORED]), heads.traits[:, MIRRORED]], 1)
    pair = _refit(pair, np.concatenate([features[frontal], known]), np.stack([1 - odds, odds], 1))
    traits = heads.traits.copy()
    traits[:, MIRRORED] = pair[:, 1] - pair[:, 0]

    chest = np.flatnonzero(labels[: len(rows)] != Kind.OTHER)
    new = clouds(features[chest], labels[chest])
    joined = {name: np.concatenate([getattr(heads, name), values]) for name, values in new.items()}
    return stored(check.arrays["graph"].tobytes(), Heads(voting, traits, **joined))


def accepting(check: ChestCheck) -> Arrays:
    """A check for phantoms: all but blank and noise is a whole PA film that is not mirrored."""
    kinds, traits = np.zeros_like(check.heads.kinds), np.zeros_like(check.heads.traits)
    kinds[-1, Kind.FRONTAL], traits[-1] = 4, -10
    heads = replace(check.heads, kinds=kinds, traits=traits, reaches=np.full_like(check.heads.reaches, np.inf))
    return stored(check.arrays["graph"].tobytes(), heads)


def stored(graph: bytes, heads: Heads) -> Arrays:
    arrays = {name: np.ascontiguousarray(array, np.float32) for name, array in asdict(heads).items()}
    packed: Arrays = {"format": np.array([FORMAT], np.int32), "graph": np.frombuffer(graph, np.uint8)}
    return arrays | {"axes": arrays["axes"].astype(np.float16)} | packed


def clouds(features: Floats, kinds: np.ndarray) -> dict[str, Floats]:
    """The fields of `Heads` that describe each kind's features, where there are enough of them."""
    found = []
    for kind in Kind:
        if len(rows := features[kinds == kind]) > 2 * COMPONENTS:
            own, held = np.delete(rows, np.s_[::3], 0), rows[::3]  # a cloud fits its own rows too well to set its reach
            centre = own.mean(0)
            _, lengths, axes = np.linalg.svd(own - centre, full_matrices=False)
            variances = lengths**2 / len(own)
            rest = variances[COMPONENTS:].sum() / (len(centre) - COMPONENTS)
            cloud = centre, axes[:COMPONENTS], np.sqrt(np.append(variances[:COMPONENTS], rest) + 1e-6)
            reach = REACH_SLACK * np.percentile([distance(row, *cloud) for row in held], REACH_PERCENTILE)
            found.append((kind, *cloud, reach))
    names = "cloud_kinds", "centres", "axes", "deviations", "reaches"
    return {name: np.array(column, np.float32) for name, column in zip(names, zip(*found, strict=True), strict=True)}


def _some(items: Sequence[T], most: int, rng: Generator) -> list[T]:
    return [items[index] for index in rng.permutation(len(items))[:most]]


def _read(paths: Sequence[Path], kind: Kind, rng: Generator) -> list[Film]:
    """Files that are no picture, or a blank one, are passed over."""
    films = []
    for path in _some(paths, MOST_FILMS, rng):
        with suppress(TksgError):
            films.append(Film.read(path, kind))
    films = [film for film in films if not emptiness(film.picture)]
    if paths and not films:
        raise TksgError(f"None of the {len(paths)} files for the chest check, such as {paths[0]}, shows a picture.")
    return films


def _with_views(check: ChestCheck, films: Sequence[Film]) -> list[Film]:
    """An archive holds a few turned films, children and limbs, which must stay refused. What is common is no fault."""
    chances = [_softmax(linear(check.network(film.picture).features[None], check.heads.kinds))[0] for film in films]
    faults = [int(own.argmax()) if own[Kind.UPSIDE_DOWN :].max() > SURE else None for own in chances]
    counts = Counter(faults)
    return [
        replace(film, kind=Kind(int(own[: Kind.UPSIDE_DOWN].argmax())))
        for film, own, fault in zip(films, chances, faults, strict=True)
        if fault is None or counts[fault] > RARE * len(films)
    ]


def _recall(heads: Heads, rng: Generator) -> tuple[Floats, Floats]:
    """Features like those that the check has learnt from, whose pictures a site does not have, and their kinds."""
    drawn = [
        centre
        + (rng.standard_normal((RECALLED, len(axes)), np.float32) * deviations[:-1]) @ axes
        + rng.standard_normal((RECALLED, len(centre)), np.float32) * deviations[-1]
        for centre, axes, deviations in zip(heads.centres, heads.axes, heads.deviations, strict=True)
    ]
    return np.concatenate(drawn), np.repeat(heads.cloud_kinds, RECALLED)


def _softmax(logits: Floats) -> Floats:
    return np.asarray(np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)))


def _refit(weights: Floats, features: Floats, answers: Floats) -> Floats:
    """Softmax regression on soft answers, by Adam, that starts from `weights` and is drawn back to them."""
    mean, scale = features.mean(0), features.std(0) + 0.05
    inputs = np.column_stack([(features - mean) / scale, np.ones(len(features), np.float32)])
    before = linear(features, weights)
    change, momentum, energy = np.zeros((3, *weights.shape), np.float32)
    for step in range(STEPS):
        gradient = inputs.T @ (_softmax(before + inputs @ change) - answers) / len(inputs) + 1e-3 * change
        momentum, energy = 0.9 * momentum + 0.1 * gradient, 0.99 * energy + 0.01 * gradient**2
        change -= RATE * (1 - step / STEPS) * momentum / (np.sqrt(energy) + 1e-8)
    slopes = change[:-1] / scale[:, None]
    return np.asarray(weights + np.vstack([slopes, change[-1] - mean @ slopes]))
