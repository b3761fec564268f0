"""One matrix to symmetric per-row int8."""

import numpy as np
from numpy.typing import NDArray

from tksg.arrays import Floats

LIMIT, BLOCK, DAMPING = 127, 64, 0.02


def round_matrix(weight: Floats, covariance: Floats) -> tuple[NDArray[np.int8], Floats]:
    """Codes (outputs, inputs) and scales (outputs,) whose product stays close on inputs of that covariance.
    A convolution's weight has the kernel's axes too, and each of its taps is rounded apart.

    Each column's rounding error is made up for by the columns still to come, as in GPTQ (Frantar et al. 2023).
    Without VNNI, x86 adds each two neighbouring products in 16 bits. Keeping the sum of those two codes within the
    limit rules out saturation, and costs far less than giving up a whole bit.
    """
    width, taps = weight.shape[1], np.moveaxis(weight, 1, -1)  # the order in which the kernels read them
    rows = taps.reshape(len(weight), -1)
    pairs = np.add.reduceat(rows, np.arange(0, rows.shape[1], 2), axis=1)
    scale = np.maximum(np.abs(rows).max(1), np.abs(pairs).max(1)).clip(1e-12) / LIMIT
    lack = max(0, -np.linalg.eigvalsh(covariance)[0])  # rounding leaves some where the inputs hardly vary
    damped = covariance.astype(float) + (DAMPING * abs(covariance.diagonal().mean()) + 2 * lack + 1e-12) * np.eye(width)
    factor = np.linalg.cholesky(damped[::-1, ::-1])[::-1, ::-1]  # upper triangular: damped = factor factor^T
    carry = (factor / factor.diagonal()).T.astype(np.float32, order="C")  # [j, i]: of column i's error, into j

    exact = np.ascontiguousarray((rows / scale[:, None]).reshape(-1, width).T)
    codes, errors = np.empty_like(exact), np.empty_like(exact)
    for start in range(0, width, BLOCK):
        wanted = exact[start : start + BLOCK] + carry[start : start + BLOCK, :start] @ errors[:start]
        for column, values in enumerate(wanted, start):
            code = np.rint(values + carry[column, start:column] @ errors[start:column]).clip(-LIMIT, LIMIT)
            codes[column] = code.clip(-LIMIT - codes[column - 1], LIMIT - codes[column - 1]) if column % 2 else code
            errors[column] = exact[column] - codes[column]
    return np.moveaxis(codes.T.reshape(taps.shape), -1, 1).astype(np.int8, order="C"), scale.astype(np.float32)
