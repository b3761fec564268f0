"""Made-up pictures that are not chest films: parts of real films, and drawings of other anatomy and other scanners.

The drawings are crude. They only have to cover the space around chest films, so that a head learns to ask for lungs.
"""

from collections.abc import Callable
from string import ascii_letters, digits
from typing import Any, cast

import cv2
import numpy as np
from numpy.random import Generator

from tksg.arrays import Floats
from tksg_calibration.chest_check.shapes import ACROSS, DOWN, SIDE, blurred, clouds, dome, framed, padded, spread

Negative = Callable[[Floats, Generator], Floats]  # from an upright chest film of either view


def shoulder(film: Floats, rng: Generator) -> Floats:
    """One upper corner, with the arm drawn in."""
    wide, tall = rng.uniform(0.4, 0.6, 2)
    part = framed(film, rng.uniform(0.05, 0.24), rng.uniform(0.15, 0.3), wide, tall, 0, cv2.BORDER_REPLICATE)
    x, y = rng.uniform(0.2, 0.4, 2)
    return spread(part) + rng.uniform(0, 0.4) * _bone(rng, (x, y), (x - rng.uniform(0, 0.3), 1.2), 0.055)


def spine(film: Floats, rng: Generator) -> Floats:
    """A narrow strip down the middle, or the neck."""
    if rng.random() < 0.25:
        return framed(film, 0.5, 0.12, rng.uniform(0.25, 0.45), 0.26, 0, cv2.BORDER_REFLECT)
    strip = framed(film, rng.normal(0.5, 0.02), rng.uniform(0.5, 0.6), rng.uniform(0.22, 0.4), rng.uniform(0.7, 0.9))
    strip = spread(strip) + 0.25 * rng.random() ** 2 * _vertebrae(rng, rng.uniform(0.1, 0.16), rng.uniform(0.06, 0.09))
    return padded(spread(strip), rng.uniform(0.4, 0.8), 1, 0) if rng.random() < 0.4 else strip


def detail(film: Floats, rng: Generator) -> Floats:
    """Too small a part to read."""
    x, y = rng.uniform(0.15, 0.85, 2)
    wide, tall = rng.uniform(0.2, 0.42, 2)
    return framed(film, x, y, wide, tall, rng.choice((0, rng.uniform(0, 360))), cv2.BORDER_REFLECT)


def shuffled(film: Floats, rng: Generator) -> Floats:
    """A film's own texture in another shape."""
    draw = rng.uniform
    parts = [
        framed(film, draw(0.2, 0.8), draw(0.2, 0.8), draw(0.5, 1), draw(0.5, 1), draw(50, 310), cv2.BORDER_REFLECT)
        for _ in range(2)
    ]
    share = np.clip(0.5 + clouds(rng, 4), 0, 1)
    picture = share * parts[0] + (1 - share) * parts[1]
    if rng.random() < 0.5:
        picture = _symmetric(picture, rng)
    return np.asarray(picture * dome(0.5, 0.5, *rng.uniform(0.3, 0.8, 2)) ** 0.5)


def abdomen(film: Floats, rng: Generator) -> Floats:
    """The film's lung bases at the top, over a spine, bowel gas and the wings of the pelvis."""
    start, tall = rng.uniform(0.58, 0.8), rng.uniform(0.8, 1.2)
    bases = framed(film, 0.5, start + tall / 2, rng.uniform(0.8, 1), tall, 0, cv2.BORDER_REFLECT)
    belly = framed(film, 0.5, 0.9, rng.uniform(0.8, 1), 0.3, 0, cv2.BORDER_REFLECT)
    below = np.clip((DOWN - (1 - start) / tall) * 6 + 1, 0, 1)
    picture = spread((1 - below) * bases + below * belly)
    bones = _vertebrae(rng, rng.uniform(0.05, 0.07), rng.uniform(0.08, 0.11)) * np.clip(9 - 10 * DOWN, 0, 1)
    bones += framed(_hips(rng), 0.5, rng.uniform(-0.15, 0.1), 1, rng.uniform(1, 1.3))
    return np.asarray(picture + rng.uniform(0.03, 0.22) * bones - rng.uniform(0.03, 0.25) * _gas(rng))


def lower_chest(film: Floats, rng: Generator) -> Floats:
    """The upper abdomen as the film has it."""
    tall = rng.uniform(0.25, 0.4)
    return framed(film, 0.5, 1 - tall / 2, rng.uniform(0.6, 1), tall, 0, cv2.BORDER_REFLECT)


def pelvis(film: Floats, rng: Generator) -> Floats:
    body = dome(0.5, 0.6, rng.uniform(0.45, 0.65), 1.5) - 0.5 * dome(0.5, 1.05, 0.05, 0.25)
    bones = _hips(rng) + _vertebrae(rng, 0.06, 0.09) * np.clip(4 - 10 * DOWN, 0, 1)
    return np.asarray(body + rng.uniform(0.3, 1) * (bones - 0.6 * _gas(rng) * (1 - DOWN)) + _grain(film, rng))


def joint(film: Floats, rng: Generator) -> Floats:
    """Long bones that meet in a limb, or in two limbs side by side."""
    y, radius, flesh = rng.uniform(0.3, 0.7), rng.uniform(0.04, 0.13), rng.uniform(0.2, 0.45)
    top, bottom = rng.normal(0.5, 0.12, 2)
    bones = _bone(rng, (0.5, y - radius), (top, -0.3), radius) + _bone(rng, (0.5, y + radius), (bottom, 1.3), radius)
    bones += _bone(rng, (0.5 + 1.6 * radius, y + 2 * radius), (bottom + 0.15, 1.3), radius / 3)
    limb = dome(0.5, y, flesh, 2, rng.normal(0, 0.1)) * rng.uniform(0.4, 1.5) + bones
    if rng.random() < 0.3:
        limb = np.hstack([limb[:, ::2], limb[:, ::-2]])
    limb = limb * (1 + _grain(film, rng))
    return framed(limb, 0.5, 0.5, 1, 1, rng.normal(0, 25), cv2.BORDER_REPLICATE)


def skull(film: Floats, rng: Generator) -> Floats:
    wide, tall, y = rng.uniform((0.3, 0.3, 0.35), (0.46, 0.45, 0.48))
    head = dome(0.5, y, wide, tall)
    face = dome(0.5, y + 0.3, 0.7 * wide, 0.28) * (1 + 0.3 * clouds(rng, 20))
    face -= 0.7 * dome(0.5 - 0.4 * wide, y + 0.12, 0.08, 0.07) + 0.5 * dome(0.42, y + 0.27, 0.06, 0.06)
    face = _symmetric(face, rng) if rng.random() < 0.5 else framed(face, 0.65, 0.5, 1, 1)
    vault = head - 0.93 * dome(0.5, y, 0.93 * wide, 0.93 * tall)
    neck = dome(0.5, 1, 0.22, 0.5) + 0.5 * _vertebrae(rng, 0.06, 0.07) * (y + 0.25 < DOWN)
    return cast(Floats, (rng.uniform(0.3, 1) * head + 1.5 * vault + 0.5 * face + 0.4 * neck) * (1 + _grain(film, rng)))


def breast(film: Floats, rng: Generator) -> Floats:
    shape = dome(0, rng.normal(0.5, 0.06), rng.uniform(0.4, 0.95), rng.uniform(0.35, 0.6), rng.uniform(0, 0.4))
    muscle = np.clip(20 * (rng.uniform(-0.1, 0.35) - ACROSS - 0.5 * DOWN), 0, 1)
    return cast(Floats, shape**0.4 * (1 + 0.3 * shape * _fractal(rng)) + 0.5 * muscle + shape * _grain(film, rng))


def section(film: Floats, rng: Generator) -> Floats:
    """A CT or MR slice: flat organs with sharp edges inside a body's outline."""
    wide, tall = rng.uniform(0.28, 0.48, 2)
    body = dome(0.5, 0.5, wide, tall)
    picture = np.full_like(body, rng.uniform(0.3, 0.8)) + rng.uniform(0, 0.2) * np.sign(clouds(rng, 24))
    for _ in range(rng.integers(3, 14)):
        organ = dome(*rng.uniform((0.25, 0.25, 0.02, 0.02, 0), (0.75, 0.75, 0.14, 0.14, 3)))
        picture[organ > 0] = rng.random()
    if rng.random() < 0.6:  # lungs
        lungs = dome(0.5 - wide / 2, 0.5, 0.38 * wide, 0.7 * tall) + dome(0.5 + wide / 2, 0.5, 0.38 * wide, 0.7 * tall)
        picture = np.where(lungs > 0.3 + 0.2 * clouds(rng, 8), 0.3 * (clouds(rng, 70) > 1.5), picture)
    picture = np.where(body < rng.uniform(0.2, 0.45), rng.random(), picture) * (body > 0)
    return blurred(picture.astype(np.float32), 0.7) + 0.3 * rng.random() * np.sign(dome(0.5, 0.5, 0.5, 0.5))


def reformat(film: Floats, rng: Generator) -> Floats:
    """A coronal or sagittal slice: the chest's shape, but with sharp tissue classes and no overlapping shadows."""
    shape = blurred(spread(film), 4) + rng.uniform(0, 0.012) * clouds(rng, 30)
    air, fat, organ = np.percentile(shape[::4, ::4], rng.uniform((25, 50, 70), (42, 62, 90)))
    soft, bone = rng.uniform(0.35, 0.9), clouds(rng, 26) > rng.uniform(1.5, 2.5)
    vessels = rng.uniform(0, 0.4) * np.maximum(clouds(rng, 80) - 1, 0)
    tissues: list[Any] = [
        vessels + rng.uniform(0, 0.2),
        1,
        soft + rng.uniform(0, 0.2) * np.sign(clouds(rng, 22)),
        soft + 0.1,
    ]
    picture = np.select([shape < air, bone, shape < fat, shape < organ], tissues, soft + rng.uniform(0, 0.3))
    return blurred(np.minimum(picture, 1).astype(np.float32), 0.7)


def ultrasound(film: Floats, rng: Generator) -> Floats:
    fan = (np.abs(np.arctan2(ACROSS - 0.5, DOWN + rng.uniform(-0.1, 0.3))) < rng.uniform(0.5, 0.8)) & (DOWN > 0.1)
    speckle = np.abs(blurred(clouds(rng, 128), 0.8))
    return cast(Floats, fan * (dome(0.5, 0, 0.9, 0.9) > 0) * spread(_fractal(rng)) ** 2 * (0.4 + speckle))


def page(film: Floats, rng: Generator) -> Floats:
    """A scanned form or a screen of text."""
    ink, size = np.zeros((2 * SIDE, 2 * SIDE), np.uint8), rng.uniform(0.25, 0.8)
    for y in range(40, int(rng.uniform(1, 2) * SIDE), int(45 * size)):
        line = "".join(rng.choice(list(ascii_letters + digits + 14 * " "), rng.integers(70)))
        cv2.putText(ink, line, (30, y), cv2.FONT_HERSHEY_SIMPLEX, size, 255)
        if rng.random() < 0.15:
            cv2.line(ink, (20, y + 4), (2 * SIDE - 20, y + 4), 255)
    text = cv2.resize(ink, (SIDE, SIDE), interpolation=cv2.INTER_AREA).astype(np.float32) / 255
    text = framed(text, 0.5, 0.5, 1, 1, rng.normal(0, 2)) + rng.uniform(0, 0.08) * clouds(rng, 3)
    return text if rng.random() < 0.25 else 1 - text


def scene(film: Floats, rng: Generator) -> Floats:
    """Overlapping shaded shapes, which have the statistics of a photograph."""
    picture, texture = 0.5 + 0.2 * clouds(rng, 3), _fractal(rng)
    for size in np.sort(0.5 * rng.random(rng.integers(0, 25)) ** 2 + 0.02)[::-1]:
        shape = dome(
            rng.random(), rng.random(), size, size * np.exp(rng.normal(0, 0.9)), rng.choice((0, rng.uniform(0, 3)))
        )
        np.copyto(picture, rng.random() + rng.normal(0, 0.2) * shape + rng.uniform(0, 0.1) * texture, where=shape > 0)
    return blurred(picture + rng.uniform(0, 0.1) * texture, rng.uniform(0.3, 2))


def _fractal(rng: Generator) -> Floats:
    roughness = rng.uniform(0.45, 0.85)
    return cast(Floats, sum(roughness**octave * clouds(rng, 5 << octave) for octave in range(5)))


def _grain(film: Floats, rng: Generator) -> Floats:
    """A real film's fine texture, so that a drawing cannot be told by its smoothness."""
    part = framed(film, 0.5, 0.55, 0.6, 0.6, rng.uniform(0, 360), cv2.BORDER_REFLECT)
    return cast(Floats, rng.uniform(0.5, 2) * (part - blurred(part, 3)))


def _symmetric(picture: Floats, rng: Generator) -> Floats:
    whole = np.where(ACROSS < 0.5, picture, picture[:, ::-1])
    return framed(whole, 0.5, 0.5, 1, 1, rng.normal(0, 3), cv2.BORDER_REFLECT)


def _bone(rng: Generator, head: tuple[float, float], end: tuple[float, float], radius: float) -> Floats:
    """A hollow shaft that flares into a spongy head."""
    x, y, dx, dy = map(float, (*head, end[0] - head[0], end[1] - head[1]))
    along = np.clip(((ACROSS - x) * dx + (DOWN - y) * dy) / (dx**2 + dy**2), 0, 1)
    flare = np.exp(-along * rng.uniform(4, 10))
    away = ((ACROSS - x - along * dx) ** 2 + (DOWN - y - along * dy) ** 2) / (radius * (1 + 0.7 * flare)) ** 2
    outer, marrow = (np.sqrt(np.maximum(edge - away, 0)) for edge in (1, 0.45 + 0.45 * flare))
    return cast(Floats, (outer - 0.6 * marrow) * (1.3 + 0.1 * flare * clouds(rng, 90)))


def _vertebrae(rng: Generator, wide: float, pitch: float) -> Floats:
    phase = (DOWN / pitch + rng.random()) % 1
    off = np.abs(ACROSS - 0.5 - rng.normal(0, 0.02) * np.sin(6 * DOWN + rng.uniform(0, 6))) / wide
    body = (off < 1 - 0.2 * np.sin(4 * phase)) & (phase < 0.8)
    pedicles = np.abs(np.hypot((off - 0.6) * 2, (phase - 0.25) * 2.5) - 0.4) < 0.15
    processes = (off < 0.15) & (phase > 0.4) | (off < 1.9) & (np.abs(phase - 0.3) < 0.1)
    bones = body * (0.6 + 0.4 * (np.abs(phase - 0.4) > 0.3)) + 0.35 * pedicles + 0.25 * processes
    return blurred(bones.astype(np.float32), 1.2) * (1 + 0.15 * clouds(rng, 40))


def _hips(rng: Generator) -> Floats:
    def ring(x: float, y: float, wide: float, tall: float, tilt: float, hollow: float) -> Floats:
        x, y, wide, tall = rng.normal((x, y, wide, tall), 0.012)
        return dome(x, y, wide, tall, tilt) - hollow * dome(x, y, 0.8 * wide, 0.8 * tall, tilt)

    half = ring(0.27, 0.28, 0.15, 0.22, -0.5, 0.65) + ring(0.5, 0.48, 0.23, 0.21, 0, 0.85)
    half += ring(0.38, 0.73, 0.1, 0.09, 0, 0.85) + 0.5 * dome(0.5, 0.35, 0.12, 0.16)
    half += 0.7 * _bone(rng, (0.24, 0.6), (0.13, 0.75), 0.035) + 0.7 * _bone(rng, (0.13, 0.72), (0.18, 1.3), 0.04)
    return blurred(_symmetric(half, rng) * (1 + 0.1 * clouds(rng, 30)), 1)


def _gas(rng: Generator) -> Floats:
    loops = np.clip(clouds(rng, int(rng.integers(7, 18))) + 0.35 * clouds(rng, 40) - rng.uniform(0, 1), 0, 1)
    return blurred(1.5 * np.sqrt(loops) * dome(0.5, 0.5, 0.42, 0.45), rng.uniform(0.7, 3))


NEGATIVES: dict[Negative, int] = {  # and how often each is drawn: most often those that come nearest to a chest
    abdomen: 5,
    shoulder: 3,
    spine: 3,
    pelvis: 3,
    joint: 3,
    shuffled: 3,
    reformat: 2,
    lower_chest: 2,
    detail: 2,
    skull: 2,
    section: 2,
    scene: 2,
    breast: 1,
    ultrasound: 1,
    page: 1,
}
