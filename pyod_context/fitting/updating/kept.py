"""The rows that a detector keeps, to learn more later. None of them goes into an exported file."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from pyod_context.scoring.history.history import History
from pyod_context.state.codec import stored
from pyod_context.table.columns import Datetime, Position
from pyod_context.table.schema import Encoded, Schema

LEARNED, WAITING, REFUSED, SUSPECT = range(4)
"""A suspect row waits too. It was flagged among far too many of its actor's."""

_MOST_ROWS, _MOST_CELLS, _LEAST_ROWS = 2**17, 2**21, 2**12
"""A sample holds about all that a network's training gets through, in at most 16 MiB of cells."""


def sample_size(schema: Schema) -> int:
    return min(max(_MOST_CELLS // len(schema.columns), _LEAST_ROWS), _MOST_ROWS)


@dataclass(frozen=True)
class Kept:
    """A table of arrays, each with an entry for every row. Without `time=`, `times` are NaN."""

    codes: np.ndarray
    numbers: np.ndarray
    times: np.ndarray

    @property
    def rows(self) -> Encoded:
        return Encoded(self.codes, self.numbers)

    @property
    def size(self) -> int:
        return len(self.times)

    def take(self, rows: np.ndarray | slice) -> Self:
        return type(self)(**{name: array[rows] for name, array in vars(self).items()})

    def join(self, other: Self) -> Self:
        both = {name: (array, getattr(other, name)) for name, array in vars(self).items()}
        return type(self)(**{name: np.concatenate(arrays) for name, arrays in both.items()})

    def matched(self, other: "Kept", values: np.ndarray, schema: Schema, fill: float) -> np.ndarray:
        """For each row, the value of the last like it in `other`, or else `fill`."""
        if not other.size:
            return np.full(self.size, fill)
        found = pd.Series(values, other.identities(schema), float)
        found = found[~found.index.duplicated("last")]
        return found.reindex(self.identities(schema), fill_value=fill).to_numpy()

    def identities(self, schema: Schema) -> pd.Index:
        """Equal for rows that the model reads alike, to the precision that every file keeps."""
        is_time = [isinstance(column, Datetime | Position) for column in schema.measures]
        with np.errstate(over="ignore"):
            numbers = np.where(is_time, self.numbers.round(3), self.numbers.astype(np.float32))
        cells = pd.DataFrame(np.hstack([self.codes, np.nan_to_num(numbers + 0.0, nan=np.e)]))
        return pd.Index(pd.util.hash_pandas_object(cells, index=False))


@stored(
    "sample", priority="lots", update_index="turns", row_score="alone", sets_threshold="is_calm"
)
@dataclass(frozen=True)
class Sample(Kept):
    """A random sample of all rows, learned or not.

    Attributes
    ----------
    priority
        A random draw for each row. The rows with the lowest stay in the sample.
    update_index
        The update that brought each row; 0 for the fit.
    row_score, nats
        Each row's score as a new row, before any verdicts; and what its history added.
    sets_threshold
        Whether the row may count towards the threshold. A row of an incident may not.
    """

    priority: np.ndarray
    update_index: np.ndarray
    status: np.ndarray
    row_score: np.ndarray
    nats: np.ndarray
    sets_threshold: np.ndarray

    def scores(self, history: History | None) -> np.ndarray:
        return self.row_score + self.nats * (history.scale.unit if history else 0)

    @property
    def learned(self) -> Self:
        return self.take(self.status == LEARNED)

    @property
    def is_usual(self) -> np.ndarray:
        """Which rows may say what a normal score is. If none may, all must."""
        is_usual = self.sets_threshold & ~self.is_doubted
        return is_usual | ~is_usual.any()

    @property
    def is_doubted(self) -> np.ndarray:
        """Suspect and refused rows. Doubting all that wait would make every tail too thin."""
        return np.isin(self.status, (SUSPECT, REFUSED))


@stored("waiting", priority="lots", update_index="turns")
@dataclass(frozen=True)
class Waiting(Kept):
    """Rows that are not learned yet: flagged ones, and those that passed beside suspect ones.

    Attributes
    ----------
    priority, update_index
        As in `Sample`.
    past
        As in `Trace`.
    known : (n, actors)
        How many rows of each of its actors had been learned when it came.
    is_burst
        Whether history flagged it, and not its own cells.
    is_slight
        Whether it is a stray that need wait for only one update.
    """

    priority: np.ndarray
    update_index: np.ndarray
    past: np.ndarray
    known: np.ndarray
    is_flagged: np.ndarray
    is_burst: np.ndarray
    is_slight: np.ndarray


@stored("verdicts")
@dataclass(frozen=True)
class Verdicts(Kept):
    """Reviewed rows, the latest verdict last."""

    is_anomaly: np.ndarray


@stored("dismissed_events")
@dataclass(frozen=True)
class DismissedEvents(Kept):
    """Events that their `past` got flagged, and that were found normal."""

    past: np.ndarray
