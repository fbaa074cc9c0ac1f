"""What a model is fitted on, and what fitting it gives."""

from typing import NamedTuple

import numpy as np

from pyod_context.scoring.features import Features
from pyod_context.scoring.rows import Rows
from pyod_context.scoring.scorer import Model


class Lesson(NamedTuple):
    """Training rows. Those marked `held_out` may count in statistics, but not be learned.

    Rows that have times also have `periods`, which `leaving_out.py` explains.
    """

    features: Features
    rows: Rows
    held_out: np.ndarray
    rng: np.random.Generator
    periods: np.ndarray | None = None


class FittedModel(NamedTuple):
    """A model with its training rows' raw scores, each row left out of any statistic.

    Attributes
    ----------
    resolution
        Raw scores closer than this mean the same, so no calibration scale may be smaller.
    synthetic
        The raw scores of made-up anomalies, for the histogram rule.
    context_worth
        How many of the content's nats one of a chosen context weighs. More than one, since no
        other view can blame it.
    """

    model: Model
    raw: np.ndarray
    resolution: float
    synthetic: np.ndarray = np.zeros(0)
    context_worth: float = 1.5
