"""The rows that a detector keeps in order to learn more: a sample of all, and those that wait."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pyod_context.fitting.updating.kept import Kept
from pyod_context.scoring.history.history import History
from pyod_context.state.codec import stored

LEARNED, WAITING, REFUSED, HELD_OUT = range(4)
"""A held-out row was given to calibrate on, and is never learned."""


@stored("reservoir")
@dataclass(frozen=True)
class Reservoir(Kept):
    """Rows in the order that they came.

    Attributes
    ----------
    priority
        A random draw for each row. Those with the lowest are the sample.
    update_index
        The update that brought each row; 0 for the fit.
    row_score, nats
        Each row's score as a new row, before any verdicts; and what its history added.
    is_flagged, is_change
        Whether it was flagged when it came, and whether it was then learned as a new habit.
    sets_threshold
        Whether it may. A row of a flood may not, nor one from before the last calibration.
    n_known, is_suspect : (n, actors)
        How many rows of each of its actors had been learned when it came, and whether that actor
        has had too many flagged rows while it waited.
    past
        As in `Trace`, but for the waiting rows alone.
    """

    priority: np.ndarray
    update_index: np.ndarray
    status: np.ndarray
    row_score: np.ndarray
    nats: np.ndarray
    is_flagged: np.ndarray
    is_change: np.ndarray
    sets_threshold: np.ndarray
    n_known: np.ndarray
    is_suspect: np.ndarray
    past: np.ndarray

    def take(self, rows: np.ndarray | slice) -> Self:
        if isinstance(rows, np.ndarray) and rows.dtype == bool:
            rows = np.flatnonzero(rows)
        is_waiting = self.status == WAITING
        pasts = (np.cumsum(is_waiting) - 1)[rows][is_waiting[rows]]
        arrays = {name: array[rows] for name, array in vars(self).items() if name != "past"}
        return type(self)(**arrays, past=self.past[pasts])

    def having(self, status: int) -> Self:
        return self.take(self.status == status)

    def with_waiting(self, **columns: np.ndarray) -> Self:
        """With new cells for the waiting rows. One that is learned is suspect no more."""
        is_waiting, changed = self.status == WAITING, {}
        for name, cells in columns.items():
            changed[name] = getattr(self, name).copy()
            changed[name][is_waiting] = cells
        rows = replace(self, **changed)
        is_suspect = rows.is_suspect & (rows.status != LEARNED)[:, None]
        return replace(
            rows, is_suspect=is_suspect, past=self.past[rows.status[is_waiting] == WAITING]
        )

    def with_verdicts(self, verdicts: np.ndarray) -> Self:
        """From 1, 0 or NaN for each row. A waiting one keeps its place until the next update."""
        cases = [
            (verdicts == 1) & (self.status != WAITING),
            (verdicts == 0) & (self.status == REFUSED),
        ]
        status = np.select(cases, [REFUSED, LEARNED], self.status).astype(np.int8)
        return replace(self, status=status, is_suspect=self.is_suspect & ~cases[1][:, None])

    def scores(self, history: History | None) -> np.ndarray:
        return self.row_score + self.nats * (history.scale.unit if history else 0)

    @property
    def is_doubted(self) -> np.ndarray:
        """Suspect and refused rows. Doubting all that wait would make every tail too thin."""
        return (self.status == REFUSED) | self.is_suspect.any(axis=1) & self.is_flagged

    @property
    def is_usual(self) -> np.ndarray:
        """Which rows may say what a normal score is. If none may, all must."""
        is_usual = self.sets_threshold & ~self.is_doubted
        return is_usual | ~is_usual.any()
