"""Keep an odd training row from vouching for itself when it is scored again.

The fit scores each training row out of fold, as if it were new. The fitted model, however, holds
the statistics of all rows, in which a card's only payment at some shop makes that shop look
familiar. So `predict(X)` would miss many of the rows that `labels_` flags.

Taking those rows out of the statistics would make every new row that resembles one look odd too,
and raise the rate of false alarms. Instead, `LeaveOneOut` recognises the few training rows that
gain from their own counts, by a hash of their cells, and takes that gain back. Other rows keep
their scores. Nothing here depends on `contamination`, which only places the threshold.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np
import pandas as pd

from pyod_context.export.arrays import Array, look_up, look_up_sparse
from pyod_context.model.counts import offsets_of
from pyod_context.model.features import Features
from pyod_context.model.novelty import NEVER_SEEN
from pyod_context.model.rows import Rows, Scored, fill_missing
from pyod_context.model.scorer import Adjustment, Scorer
from pyod_context.model.statistics import Statistics
from pyod_context.model.training import Training
from pyod_context.storage.codec import stored
from pyod_context.tables.schema import HASH_MULTIPLIER

_ODDEST_SHARE = 0.25
"""The share of the training rows, the oddest, that may be recognised. It is well above any usual
`contamination`."""

_MAX_ROWS = 2**17
"""The most rows that are recognised, which adds about 8 MiB to a file."""

_MIN_GAIN = 3.0
"""The least gain that is taken back, in units of the scores' resolution (0.1 nats by default)."""

_SHORTFALL = 0.01
"""How far below its out-of-fold score a row is put, in the same units. One of those scores is the
threshold, and rounding must not decide that row's label."""

_N_BLAMED = 3
"""The number of cells of a row that get back their own gain, so that its reasons name them."""

_N_PROJECTIONS = 4
"""The most linear projections of a row's numbers that are hashed."""

_STEPS_PER_DEVIATION = 512
"""The fineness to which a projection is rounded before it is hashed."""

_ROUNDING_MARGIN = 0.1
"""A projection that is within this share of a step from the next step is stored under both, so
that a graph in float32 finds it too."""

_MAX_DEVIATIONS = 8
"""Scaled numbers are clipped here before they are hashed, which bounds their rounding errors."""

_HASH_RANGE = 2**23
"""The range of each half of a hash. Sums in this range are exact in float32."""


@stored("row_hash")
@dataclass(frozen=True)
class RowHash:
    """Hashes a row to a bucket and a check number, with arithmetic that is exact in float32.

    Each code adds two pseudo-random integers (tabulation hashing). The numbers add a few of their
    projections, rounded down.

    Attributes
    ----------
    sizes
        The number of codes in each column of `Rows.discrete`, and then of `Rows.segments`.
    projections : (numbers, projections)
    n_buckets
        A power of two.
    """

    sizes: tuple[int, ...]
    projections: np.ndarray
    n_buckets: int

    @classmethod
    def of(cls, features: Features, n_buckets: int, rng: np.random.Generator) -> Self:
        n_numbers = len(features.numbers)
        directions = rng.standard_normal((n_numbers, min(n_numbers, _N_PROJECTIONS)))
        projections = np.linalg.qr(directions)[0] * _STEPS_PER_DEVIATION
        return cls(_sizes(features), projections, n_buckets)

    def __call__(self, rows: Rows, nudge: np.ndarray | float = 0.0) -> tuple[Array, Array]:
        """Return each row's bucket and check number, each (n, 1). `nudge` moves the projections."""
        terms = []
        if self.sizes:
            codes = np.hstack([rows.discrete, rows.segments]) + offsets_of(self.sizes)
            terms.append(look_up(self._table, codes).sum(axis=1))
        if self.projections.size:
            numbers = fill_missing(rows.numbers).clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)
            steps = np.floor(numbers @ self.projections + nudge)
            terms.append(steps @ _STEP_WEIGHTS[: self.projections.shape[1]])
        total = sum(terms[1:], terms[0])
        ranges = np.array([self.n_buckets, _HASH_RANGE], float)
        remainders = (total - np.floor(total * (1 / ranges)) * ranges).astype(np.int64)
        return remainders[:, :1], remainders[:, 1:2]

    def keys(self, rows: Rows, nudge: np.ndarray | float = 0.0) -> np.ndarray:
        """Return each row's bucket and check number as one integer."""
        buckets, checks = self(rows, nudge)
        return (buckets * _HASH_RANGE + checks)[:, 0]

    @cached_property
    def _table(self) -> np.ndarray:
        """Two integers for each code. They depend only on its column and itself, not on `sizes`."""
        ids = [np.arange(size) * len(self.sizes) + j for j, size in enumerate(self.sizes)]
        mixed = (2 * np.concatenate(ids)[:, None] + [1, 2]).astype(np.uint64)
        for _ in range(2):
            mixed *= np.uint64(HASH_MULTIPLIER)
            mixed ^= mixed >> np.uint64(32)
        return (mixed % np.uint64(_HASH_RANGE // len(self.sizes))).astype(float)


_STEP_WEIGHTS = np.array([[1, 211], [157, 1], [61, -97], [-23, 181]], float)
"""What one step of each projection adds to the bucket and to the check number. The weights are
unrelated, so that nearby rows do not collide, and small, so that the sums are exact in float32."""


@stored("leave_one_out")
@dataclass(frozen=True)
class LeaveOneOut(Adjustment):
    """Raises the raw scores of some training rows, and of their near copies, to those out of fold.

    Attributes
    ----------
    keys : (keys,)
        The rows' hashes, sorted.
    gains : (keys, 1 + 2 × blamed cells) float32
        What is added to the row's raw score, then the indices of some of its cells, and then what
        is added to each of those.
    n_columns
        The number of scored columns.
    """

    row_hash: RowHash
    keys: np.ndarray
    gains: np.ndarray
    n_columns: int

    def __call__(self, scored: Scored, rows: Rows) -> Scored:
        buckets, checks = self.row_hash(rows)
        numbers = np.arange(1, len(self.keys) + 1)
        found = look_up_sparse(self.keys, numbers, buckets, _HASH_RANGE, checks)[:, 0]
        to_score, to_cells = self._tables
        blamed = look_up(to_cells, found)
        n_blamed = to_cells.shape[1] // 2
        cells = scored.cells
        for rank in range(n_blamed):
            is_blamed = blamed[:, [rank]] == np.arange(self.n_columns)
            cells = cells + np.where(is_blamed, blamed[:, [n_blamed + rank]], 0)
        return Scored(scored.scores + look_up(to_score, found), cells)

    def itemise(self, change: Array, rows: Rows) -> dict[str, Array]:
        return {NEVER_SEEN: change}

    def for_ordinary_rows(self) -> Adjustment | None:
        return None

    def with_statistics(self, features: Features, statistics: Statistics) -> Self:
        return replace(self, row_hash=replace(self.row_hash, sizes=_sizes(features)))

    def with_rows(self, rows: Rows) -> Self:
        """Forget the training rows that equal any of `rows`, which now vouch for them."""
        is_kept = ~np.isin(self.keys, self.row_hash.keys(rows))
        return replace(self, keys=self.keys[is_kept], gains=self.gains[is_kept])

    @cached_property
    def _tables(self) -> tuple[np.ndarray, np.ndarray]:
        """The `gains` of the score and of the cells, after a first row of zeros for other rows."""
        gains = np.insert(self.gains, 0, 0, axis=0)
        return gains[:, 0].copy(), gains[:, 1:].copy()


def fit_leave_one_out(
    training: Training, scorer: Scorer, scores: np.ndarray, resolution: float
) -> tuple[Scorer, np.ndarray]:
    """Add a `LeaveOneOut` to a calibrated scorer, given the rows' out-of-fold `scores`.

    Also return those scores, with the highest reassigned among their rows in the order that the new
    scorer gives them. `labels_` then agrees with `predict`, and the threshold stays where it was.
    """
    n_oddest = min(math.ceil(_ODDEST_SHARE * len(scores)), _MAX_ROWS)
    oddest = np.sort(np.argsort(-scores, kind="stable")[:n_oddest])
    rows = training.rows.take(oddest)
    in_sample = scorer.scored(rows)
    row_hash = RowHash.of(training.features, 2 ** n_oddest.bit_length(), training.rng)
    # Equal rows must get one score. They take the median of theirs.
    keys = row_hash.keys(training.rows)
    medians = pd.Series(scores).groupby(keys).transform("median").to_numpy()
    has_gain = medians[oddest] - in_sample.scores > _MIN_GAIN * resolution
    rescored = in_sample.scores.copy()
    if has_gain.any():
        rows, in_sample = rows.take(has_gain), Scored(*(x[has_gain] for x in in_sample))
        rescored[has_gain] = medians[oddest[has_gain]] - _SHORTFALL * resolution
        *earlier, calibration = scorer.adjustments
        gains = calibration.undo(rescored[has_gain], rows) - calibration.undo(
            in_sample.scores, rows
        )
        cell_gains = _cells_out_of_fold(training, scorer, oddest[has_gain]) - in_sample.cells
        blamed, amounts = _largest_gains(cell_gains, in_sample.cells)
        if scorer.model.adds_cells:
            amounts *= (gains / amounts.sum(axis=1))[:, None]
        keys, first = _keys_within_rounding(row_hash, rows)
        table = np.column_stack([gains, blamed, amounts])[first].astype(np.float32)
        step = LeaveOneOut(row_hash, keys, table, cell_gains.shape[1])
        scorer = replace(scorer, adjustments=(*earlier, step, calibration))
    reordered = scores.copy()
    reordered[oddest[np.lexsort([scores[oddest], rescored])]] = np.sort(scores[oddest])
    return scorer, reordered


def _cells_out_of_fold(training: Training, scorer: Scorer, indices: np.ndarray) -> np.ndarray:
    """Return the contributions of some training rows' cells under the other folds' statistics."""

    def cells(rows: Rows, others: Statistics) -> np.ndarray:
        return scorer.with_statistics(training.features, others).scored(rows).cells

    return training.out_of_fold(cells, among=indices)


def _largest_gains(cell_gains: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of each row's cells that gain most, and their gains.

    The oddest cell gets a trace more, so that it takes the blame in a row where no cell gains.
    """
    is_oddest = np.arange(cells.shape[1]) == np.where(cells == 0, -np.inf, cells).argmax(1)[:, None]
    gains = cell_gains.clip(0) + is_oddest / 1_000
    blamed = np.argsort(-gains, axis=1)[:, :_N_BLAMED]
    return blamed, np.take_along_axis(gains, blamed, axis=1)


def _keys_within_rounding(row_hash: RowHash, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Return every key that these rows may round to, sorted, and the index of a row with each."""
    nudges = product([-_ROUNDING_MARGIN, _ROUNDING_MARGIN], repeat=row_hash.projections.shape[1])
    candidates = [row_hash.keys(rows), *(row_hash.keys(rows, np.array(x)) for x in nudges)]
    keys, first = np.unique(np.concatenate(candidates), return_index=True)
    return keys, first % rows.size


def _sizes(features: Features) -> tuple[int, ...]:
    return tuple(field.size for field in (*features.discrete, *features.segments))
