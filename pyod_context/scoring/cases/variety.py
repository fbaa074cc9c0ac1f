"""Tell one kind of oddness from another, so that a loud one hides no quiet one."""

import numpy as np
import pandas as pd

from pyod_context.scoring.cases.numbering import numbered
from pyod_context.scoring.review import Review, highest

_ROWS_OF_A_KIND = 3
"""Enough to see what the rows share."""

_ODD_CELL = 2.0
"""A cell that contributes more is odd. A typical one contributes 0. A cell must also have
a third of what the row's oddest does."""

_SHARED = 3
"""An odd value tells a kind if so many rows have it. A scan's thousand new pages are one kind."""


def kinds_of_oddness(review: Review) -> np.ndarray:
    """A number for each row, equal where the same cells are odd in the same way.

    A signal of the event itself, such as its order, counts as a cell. Rows without an odd cell go
    by the signal that adds most.
    """
    own, explained = review.reviewer.description.expectations, review.explain().to_numpy()
    cells, marks = explained[:, : len(own)], []
    is_odd = cells > np.maximum(cells.max(axis=1, keepdims=True) / 3, _ODD_CELL)
    for entry, odd in zip(own, is_odd.T, strict=True):
        values = numbered(review.frame[entry.name].array)
        is_shared = np.bincount(values, odd)[values] >= _SHARED
        marks.append(np.select([~odd, ~is_shared], [-2, -1], values))
    if review.trace:
        marks += [*(review.trace.nats[:, review.trace.history.is_fresh] > _ODD_CELL).T]
    return numbered(*marks, np.where(is_odd.any(axis=1), -1, explained.argmax(axis=1)))


def varied(review: Review, threshold: float, top: int) -> np.ndarray:
    """The places of the `top` rows, the highest first.

    Each actor and kind of flagged event gets one place, then a second and a third. Any room that
    is left goes by score.
    """
    scores = review.scores
    if not review.trace:
        return highest(scores, top)
    order = highest(scores, len(scores))
    flagged = order[: np.count_nonzero(scores > threshold)]
    actors = review.trace.history.keys(review.trace.events.take(flagged), is_replay=False)[0]
    kinds = pd.Series(numbered(actors, kinds_of_oddness(review.take(flagged))))
    turns = np.full(len(order), _ROWS_OF_A_KIND)
    turns[: len(flagged)] = kinds.groupby(kinds).cumcount().clip(upper=_ROWS_OF_A_KIND)
    return order[np.sort(np.argsort(turns, kind="stable")[:top])]
