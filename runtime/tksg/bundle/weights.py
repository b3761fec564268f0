"""How a bundle stores weights, under their PyTorch names.

A matrix is float16, or int8 beside `<name>:scale`, one float for each row, and perhaps `<name>:smoothing`, one factor
for each input. A layer that has `<name>:input_range`, the least and greatest smoothed input to expect, is meant
to run in int8, and a convolution then has `<name>:output_range` too. Vectors are float32.
"""

import numpy as np

from tksg.arrays import Arrays, Floats
from tksg.bundle.manifest import WEIGHTS, Bundle

SCALE, SMOOTHING, INPUT_RANGE, OUTPUT_RANGE = ":scale", ":smoothing", ":input_range", ":output_range"


class Weights:
    def __init__(self, bundle: Bundle) -> None:
        self.stored: Arrays = bundle.arrays(WEIGHTS)
        self.names = [name for name in self.stored if ":" not in name]

    def floats(self, name: str) -> Floats:
        values = self.stored[name].astype(np.float32)
        if (scale := self.stored.get(name + SCALE)) is not None:
            values *= scale.reshape(-1, *[1] * (values.ndim - 1))
        if (smoothing := self.stored.get(name + SMOOTHING)) is not None:
            values *= smoothing
        return values
