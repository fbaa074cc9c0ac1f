"""What a detector supplies: a fitted model that gives raw scores to rows."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from pyod_context.features.layout import Rows


class Scored(NamedTuple):
    """Raw scores (n,), and how surprising each cell is (n, `Layout.scored`)."""

    raw: np.ndarray
    cells: np.ndarray


class Model(Protocol):
    def __call__(self, rows: Rows) -> Scored:
        """Score rows, each by itself alone."""


class Fitted(NamedTuple):
    """A model with its training rows' raw scores, each row left out of any statistic.

    Attributes
    ----------
    resolution
        Raw scores closer than this mean the same, so no calibration scale may be smaller.
    synthetic
        The raw scores of made-up anomalies, for the histogram rule.
    """

    model: Model
    raw: np.ndarray
    resolution: float
    synthetic: np.ndarray = np.zeros(0)


def in_chunks(score: Callable[[slice], Scored], n_rows: int, width: int) -> Scored:
    """Score a few rows at a time, when each needs arrays of about `width` numbers."""
    size = max(16, 2**19 // width)
    chunks = [score(slice(start, start + size)) for start in range(0, n_rows, size)]
    return Scored(*map(np.concatenate, zip(*chunks, strict=True)))
