"""Which of a data set's films are frontal and which lateral, with no labels to go by."""

from collections.abc import Iterable

import cv2
import numpy as np

from tksg.arrays import Floats
from tksg.drafting.chest_check.outline import blurred, outline, resized, trimmed
from tksg.records import View

NEIGHBOURS = ROUNDS = 8
LATERAL_BELOW, FRONTAL_ABOVE = 0.45, 0.55  # the median symmetry is 0.3 for lateral films, and 0.75 for bedside ones


def symmetry(film: Floats) -> float:
    """The best correlation of a film with its mirror image, about any upright axis near the middle."""
    small = resized(trimmed(film), 48)
    shapes = (blurred(small, 1) - blurred(small, 5))[4:-4]
    return float(cv2.matchTemplate(cv2.flip(shapes, 1), shapes[:, 7:-7], cv2.TM_CCOEFF_NORMED).max())


def guess_views(films: Iterable[Floats]) -> list[View | None]:
    """Each film's view, or None where it is in doubt.

    Frontal films are symmetric and lateral ones are not. A rotated or very sick chest is not either, but the films
    that look most like it are, so each film takes its neighbours' symmetry. Unlike two clusters, this also holds
    for a data set with one view only.
    """
    described = [(symmetry(film), outline(film), outline(film[:, ::-1])) for film in films]
    score, outlines, mirrors = (np.array(column) for column in zip(*described, strict=True))
    both = np.stack([outlines, mirrors])  # a lateral film may face either way
    both -= both.mean((0, 1))
    both /= np.linalg.norm(both, axis=2, keepdims=True) + 1e-6
    neighbours = np.argsort(-(both[0] @ both.transpose(0, 2, 1)).max(0))[:, :NEIGHBOURS]
    for _ in range(ROUNDS):
        score = score[neighbours].mean(1)
    return ["lateral" if value < LATERAL_BELOW else "frontal" if value > FRONTAL_ABOVE else None for value in score]
