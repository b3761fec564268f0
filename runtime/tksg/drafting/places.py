"""From a finding's map to its boxes, its side and its zone."""

import math
from dataclasses import dataclass
from typing import Self, get_args

import cv2
import numpy as np

from tksg.arrays import Floats
from tksg.drafting.anatomy import Anatomy
from tksg.records import Box, Side, Zone

FINE = 64  # a map is enlarged to this side before it is outlined
OUTLINE, WEAKEST, MOST_BOXES = 0.25, 0.25, 3  # shares of the map's peak, and of the first box's mass


@dataclass(frozen=True)
class Map:
    shares: Floats  # (side, side), adding up to 1: each patch's part in the finding's logit

    @classmethod
    def of(cls, evidence: Floats) -> Self:
        """From (patches,) logits."""
        shares = np.exp(evidence - evidence.max())
        return cls((shares / shares.sum()).reshape(math.isqrt(len(shares)), -1))

    def boxes(self) -> tuple[Box, ...]:
        """Around the map's peaks, the strongest first."""
        fine = cv2.resize(self.shares, (FINE, FINE), interpolation=cv2.INTER_CUBIC)
        _, labels, stats, _ = cv2.connectedComponentsWithStats((fine >= OUTLINE * fine.max()).astype(np.uint8))
        masses = np.bincount(labels.ravel(), fine.ravel())[1:]
        order = [at for at in np.argsort(-masses)[:MOST_BOXES] if masses[at] >= WEAKEST * masses.max()]
        corners = ((x, y, x + width, y + height) for x, y, width, height, _ in stats[1:][order].tolist())
        return tuple([round(edge / FINE, 4) for edge in box] for box in corners)

    def side(self, anatomy: Anatomy) -> tuple[Side, float]:
        """The patient's side that holds more of the map, and its share."""
        columns = len(self.shares)
        right = float(self.shares.sum(0) @ np.clip(anatomy.midline * columns - np.arange(columns), 0, 1))
        return ("right", right) if right > 0.5 else ("left", 1 - right)

    def zone(self, anatomy: Anatomy) -> tuple[Zone, float]:
        """The zone that holds most of the map, and its share."""
        centres = (np.arange(len(self.shares)) + 0.5) / len(self.shares)
        halves = self.shares[:, centres < anatomy.midline].sum(1), self.shares[:, centres >= anatomy.midline].sum(1)
        found: dict[Zone, float] = dict.fromkeys(get_args(Zone), 0.0)
        for x, rows in zip((0, 1), halves, strict=True):
            for y, share in zip(centres.tolist(), rows.tolist(), strict=True):
                found[anatomy.zone(x, y)] += share
        return max(found.items(), key=lambda entry: entry[1])
