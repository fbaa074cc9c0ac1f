"""Put a floor under the raw score of a row that has a kind of cell that training hardly had.

`Novelty` is the first adjustment of a `Scorer`, and `calibration.py` fits it with `fit_novelty`.
The floors come from how often each column had such a cell out of fold, which is Good and Turing's
estimate. So a new value in a closed set scores about log n for n training rows, and a new value
raises no alarm in a column where new ones are routine.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np

from pyod_context.export.arrays import Array, look_up_each, reshape_rows, softplus
from pyod_context.model.features import ColumnSums, Features
from pyod_context.model.fields import MISSING_SEGMENT, Lookup
from pyod_context.model.rows import Rows, Scored
from pyod_context.model.scorer import Adjustment
from pyod_context.model.statistics import Statistics
from pyod_context.model.tails import fit_score_tail, nats_of_share, tail_width
from pyod_context.model.training import Training
from pyod_context.storage.codec import stored
from pyod_context.tables.columns import UNSEEN
from pyod_context.tables.frames import Name

NEVER_SEEN = "never seen"
"""The name of the part of a score that `Novelty` adds."""

NO_FLOOR = -1e30
"""The score floor of an ordinary cell, which is too low to raise any score."""

_ROUTINE_SHARE = 0.05
"""New values get no floor in a column where over this share of the rows have one. A floor that low
flags nothing, and would only blur the order of the other rows."""

_MIN_ROWS_WITH_GAPS = 10
"""A missing cell gets a minimum score if its column had fewer missing cells than this in training,
and under 1%. So few do not show where missing cells are usual, yet they would make the model treat
the next one as familiar."""


@stored("novelty")
@dataclass(frozen=True)
class Novelty(Adjustment):
    """Raises a row's raw score to the highest floor among its cells, and blames that cell.

    A new value, an unreadable cell, a missing one where training had hardly any, and a number
    outside the known segments each have a floor. If one normal row in m has such a cell in that
    column, the floor is the raw score that one normal row in m exceeds. So the row scores about log
    m nats, however wide the table is.

    Attributes
    ----------
    places : (categories,)
        The columns of `Rows.discrete` in which a value can be new.
    if_new, is_new
        Each such column's floor, and which of its codes count as new.
    by_segment
        For each column of `Rows.segments`, the floor of each segment.
    softness
        The width of the smooth maximum, which keeps the order among raised rows.
    columns
        The map from the columns of `floors` to the scored columns.
    """

    places: np.ndarray
    if_new: np.ndarray
    is_new: tuple[np.ndarray, ...]
    by_segment: tuple[np.ndarray, ...]
    softness: float
    columns: ColumnSums

    def __call__(self, scored: Scored, rows: Rows) -> Scored:
        floors = self.floors(rows)
        highest = floors.max(axis=1, keepdims=True)
        lift = softplus((highest[:, 0] - scored.scores) / self.softness) * self.softness
        lift = np.where(highest[:, 0] > NO_FLOOR / 2, lift, 0)
        is_blamed = (floors == highest).astype(scored.cells.dtype)
        lift_per_cell = reshape_rows(lift, 1).astype(is_blamed.dtype) / is_blamed.sum(
            axis=1, keepdims=True
        )
        return Scored(scored.scores + lift, self.columns(is_blamed * lift_per_cell, scored.cells))

    def floors(self, rows: Rows) -> Array:
        """Return each cell's score floor: for the categories, and then for `Rows.segments`."""
        return look_up_each(self._tables, np.hstack([rows.discrete[:, self.places], rows.segments]))

    def itemise(self, change: Array, rows: Rows) -> dict[str, Array]:
        return {NEVER_SEEN: change}

    def for_ordinary_rows(self) -> Adjustment | None:
        return None

    def with_statistics(self, features: Features, statistics: Statistics) -> Self:
        # A missing cell keeps its floor while it stays rare, and never gains one.
        codes = (_missing_code(features, place) for place in self.places)
        has_floor = [
            0 < code < len(is_new) and bool(is_new[code])
            for is_new, code in zip(self.is_new, codes, strict=True)
        ]
        return replace(self, is_new=new_codes_in(self.places, features, statistics, has_floor))

    @cached_property
    def _tables(self) -> list[np.ndarray]:
        both = zip(self.is_new, self.if_new, strict=True)
        return [*(np.where(is_new, floor, NO_FLOOR) for is_new, floor in both), *self.by_segment]


def new_codes_in(
    columns: np.ndarray, features: Features, statistics: Statistics, gaps_are_odd: Sequence[bool]
) -> tuple[np.ndarray, ...]:
    """Return which codes count as new, for some columns of `Rows.discrete`.

    Those are the values without a counted row. In a column whose `gaps_are_odd`, a missing cell
    counts too, if it is very rare.
    """
    counts = statistics.frequencies.overall
    in_content = np.split(features.new_codes(counts), counts.offsets[1:])
    in_context = [(rows == 0) | (np.arange(len(rows)) == UNSEEN) for rows in statistics.group_rows]
    tables = [*in_context, *in_content]
    for column in compress(columns, gaps_are_odd):
        if column >= len(in_context) and (code := _missing_code(features, column)):
            n_rows = counts.tables[column - len(in_context)]
            tables[column][code] = _are_gaps_rare(n_rows[code], n_rows.sum())
    return tuple(tables[column] for column in columns)


def fit_novelty(training: Training, raw: np.ndarray, resolution: float) -> Novelty | None:
    """Fit the score floors of `Novelty` on the training rows' out-of-fold `raw` scores.

    Return None if no column can have a floor.
    """
    features, rows = training.features, training.out_of_fold_rows
    tail = fit_score_tail(raw, resolution)

    def floor(name: Name, n_rows: np.ndarray) -> np.ndarray:
        """Return the floor of each kind of cell in a column, given how many rows had that kind."""
        weight = features.weights_of([name])[0]
        raw_scores = tail.undo(nats_of_share(n_rows, rows.size) * weight)
        return raw_scores if weight else np.full(len(n_rows), NO_FLOOR)

    # The context has no floors for new values: a named one is no evidence of an anomaly, and
    # `ContextRarity` scores a chosen one.
    indices = np.flatnonzero(
        [isinstance(f, Lookup) and f.name not in features.context for f in features.discrete]
    )
    fields = [features.discrete[index] for index in indices]
    fold_codes = rows.discrete
    true_codes = training.rows.discrete
    groups = training.rows.groups
    gaps_are_odd = [
        not _are_gaps_a_habit(true_codes[:, index] == _missing_code(features, index), groups)
        for index in indices.tolist()
    ]
    is_new = new_codes_in(indices, features, training.statistics, gaps_are_odd)
    if_new = []
    for field, is_new_code, index in zip(fields, is_new, indices, strict=True):
        was_new = is_new_code[fold_codes[:, index]]
        occasions = _occasions(true_codes[was_new, index])
        is_routine = occasions[0] > _ROUTINE_SHARE * rows.size
        if_new.append(NO_FLOOR if is_routine else floor(field.name, occasions)[0])
    by_segment = []
    for field, segments in zip(features.segments, rows.segments.T, strict=True):
        counts = np.bincount(segments, minlength=field.size)
        is_odd = np.array(field.is_odd)
        is_odd[MISSING_SEGMENT] = (
            field.name in features.scored
            and _are_gaps_rare(counts[MISSING_SEGMENT], rows.size)
            and not _are_gaps_a_habit(segments == MISSING_SEGMENT, groups)
        )
        by_segment.append(np.where(is_odd, floor(field.name, counts), NO_FLOOR))
    names = [field.name for field in (*fields, *features.segments)]
    if not names:
        return None
    blamed = [features.scored.index(name) if name in features.scored else -1 for name in names]
    columns = ColumnSums(np.array(blamed), len(features.scored))
    softness = max(tail_width(raw), resolution) / 2
    return Novelty(indices, np.array(if_new), is_new, tuple(by_segment), softness, columns)


def _are_gaps_rare(n_missing: float, n_rows: float) -> bool:
    """Return whether a column has so few missing cells that each one is an anomaly."""
    return bool(n_missing < min(_MIN_ROWS_WITH_GAPS, n_rows / 100))


def _are_gaps_a_habit(is_missing: np.ndarray, groups: np.ndarray) -> bool:
    """Return whether any context has this cell missing in two or more rows, and in over half."""
    for codes in groups.T if is_missing.any() else ():
        n_missing = np.bincount(codes, is_missing)
        if np.any((n_missing > 1) & (2 * n_missing > np.bincount(codes))):
            return True
    return False


def _missing_code(features: Features, column: int) -> int:
    """Return the code of a missing cell in a category of `Rows.discrete`, or 0 if it has none."""
    return int(features.schema[features.discrete[column].name].encode_one(None))


def _occasions(codes: np.ndarray) -> np.ndarray:
    """Return how often new values came, as (1,). A burst of k rows counts 1 + log k times."""
    return (1 + np.log(np.unique(codes, return_counts=True)[1])).sum(keepdims=True)
