"""The parts of a score that add to no streak, or each such row would count against the next."""

from collections.abc import Sequence

import numpy as np

from pyod_context.arrays import Array
from pyod_context.scoring.adjustments.forms import NEW_FORM
from pyod_context.scoring.adjustments.likeness import CONFIRMED


def lifts_among(names: Sequence[object]) -> list[int]:
    return [n for n, name in enumerate(names) if name == CONFIRMED or str(name).endswith(NEW_FORM)]


def lift_in(parts: Array, names: Sequence[object]) -> Array:
    """How far those have raised the scores that these parts add up to."""
    return np.maximum(parts[:, lifts_among(names)], 0).sum(axis=1)
