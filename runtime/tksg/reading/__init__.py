"""From a file to a grey picture."""

from pathlib import Path

import cv2
import numpy as np

from tksg.pixels import Floats


def read_picture(path: Path, side: int) -> Floats:
    """The film as (side, side) in [0, 1], bone bright, squashed by area averaging."""
    grey = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
    assert grey is not None
    return cv2.resize(grey.astype(np.float32), (side, side), interpolation=cv2.INTER_AREA) / np.float32(255)
