"""What the worklist shows of a study's pictures, kept so that it can be written again without the model."""

import base64
import json
from collections.abc import Sequence
from pathlib import PurePath

import cv2
import numpy as np

from tksg.pipeline import Film

SIDE = 192
QUALITY = 70
MAX_FILMS = 4


def preview(films: Sequence[Film]) -> bytes:
    """JSON: for each film, the used ones first and the frontal before the lateral, a thumbnail and its heat maps."""
    films = sorted(films, key=lambda film: (not film.look.used, film.look.view != "frontal"))[:MAX_FILMS]
    return json.dumps([_film(film) for film in films]).encode()


def _film(film: Film) -> dict[str, object]:
    rows, columns = (max(round(SIDE * length / max(film.source.size)), 1) for length in film.source.size)
    grey = cv2.convertScaleAbs(cv2.resize(film.picture, (columns, rows)), alpha=255)
    jpeg = cv2.imencode(".jpg", grey, [cv2.IMWRITE_JPEG_QUALITY, QUALITY, cv2.IMWRITE_JPEG_OPTIMIZE, 1])[1]
    # The sigmoid of each patch's logit, as a byte. One scale for all studies, so a normal film stays cool.
    heat = {name: (127.5 + 127.5 * np.tanh(logits / 2)).astype(np.uint8) for name, logits in film.look.heat.items()}
    return {
        "name": PurePath(film.source.path).name,
        "view": film.look.view,
        "used": film.look.used,
        "jpeg": base64.b64encode(jpeg.tobytes()).decode(),
        "heat": {name: base64.b64encode(cells.tobytes()).decode() for name, cells in heat.items()},
    }
