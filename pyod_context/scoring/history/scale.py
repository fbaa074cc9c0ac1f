"""How a model's own scores compare with the nats that history adds to them."""

from dataclasses import dataclass

import numpy as np

from pyod_context.arrays import Array
from pyod_context.state.codec import stored

_MOST_ODDNESS = 5.0
"""In nats. One wild row is not a streak."""


@stored("score_scale")
@dataclass(frozen=True)
class TailScale:
    """A score `unit` higher is about e times rarer among the training rows'.

    Attributes
    ----------
    centre
        The median score.
    odd_from, mean_oddness
        The score from which a row adds to its actors' oddness, and what a normal row adds.
    """

    centre: float
    unit: float
    odd_from: float
    mean_oddness: float

    def nats(self, scores: np.ndarray) -> np.ndarray:
        return (scores - self.centre) / self.unit

    def oddness(self, alone: Array) -> Array:
        return ((alone - self.odd_from) / self.unit).clip(0, _MOST_ODDNESS)
