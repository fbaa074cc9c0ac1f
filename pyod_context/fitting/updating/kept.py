"""Tables of rows that a detector keeps. None of them goes into an exported file."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from pyod_context.state.codec import stored
from pyod_context.table.fingerprints import fingerprints
from pyod_context.table.schema import Encoded, Schema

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

    def places_in(self, other: "Kept", schema: Schema) -> np.ndarray:
        """For each row, the place of the last like it in `other`, or -1."""
        places = pd.Series(np.arange(other.size), fingerprints(schema, other.rows))
        places = places[~places.index.duplicated("last")]
        return places.reindex(fingerprints(schema, self.rows), fill_value=-1).to_numpy()

    def is_among(self, other: "Kept", schema: Schema) -> np.ndarray:
        return self.places_in(other, schema) >= 0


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


def verdicts_on(kept: Kept, verdicts: Verdicts, schema: Schema) -> np.ndarray:
    """The latest on each row: 1, 0 or NaN."""
    return np.append(verdicts.is_anomaly, np.nan)[kept.places_in(verdicts, schema)]
