"""Keep a graph's rounding from changing the label of rows that lie on the threshold."""

import numpy as np

from pyod_context.arrays import Array
from pyod_context.table.rounding import rounded_down

_TIE = 3e-5
"""Above float32's rounding of a score, and within the tolerance of the parity check."""


def settle_ties(scores: Array, known: np.ndarray, threshold: float) -> Array:
    """On discrete data, many of the `known` scores may be the threshold, or a last digit off it.

    Scores that near get the value of the nearest known one. They stop halfway to any with the other
    label.
    """
    nearest = float(known[np.abs(known - threshold).argmin()])
    reach = _TIE * (1 + abs(threshold))
    if abs(nearest - threshold) > reach * _TIE:
        return scores
    others = known[(known > threshold) != (nearest > threshold)]
    reach = min(reach, np.abs(others - nearest).min(initial=np.inf) / 2)
    if scores.dtype == np.float32:  # It must stay on its side of the threshold once rounded.
        limit = rounded_down(threshold)
        nearest = float(np.nextafter(limit, np.float32(np.inf)) if nearest > threshold else limit)
    return np.where(abs(scores - nearest) < reach, nearest, scores)
