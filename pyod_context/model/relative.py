"""The model behind CADI and `ContextWrapper`: ordinary detectors on context-relative features.

`RelativeFeatures` expresses each cell relative to its context, so that one detector can serve every
context. `RelativeModel` passes those features to its members, which are PyOD detectors
(`Estimator`), stand-ins for ECOD and COPOD (`EmpiricalCdfs`) or CADI's forest. `EitherOdd` combines
their score with the row's worst cell. `relative_fitting` fits all of this.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from pyod_context.export.arrays import (
    Array,
    look_up,
    look_up_each,
    operation,
    score_by_route,
    search_each,
    softplus,
)
from pyod_context.model.counts import Frequencies, padded
from pyod_context.model.effects import Effects, GroupSums, Spread
from pyod_context.model.features import ColumnSums, Features
from pyod_context.model.network import student
from pyod_context.model.rows import Rows, Scored
from pyod_context.model.statistics import Statistics
from pyod_context.model.tails import CellTails, Tail
from pyod_context.storage.codec import stored
from pyod_context.tables.schema import BLOCK_ROWS

_DEVIATIONS_PER_SCALE = math.sqrt(2)
"""Converts a distance in mean absolute deviations to the wider scale of Student's t."""

_TYPICAL_SURPRISE = 0.4
"""About the mean surprise of a number, in nats. Subtracting it centres numbers like categories."""


class Prepared(NamedTuple):
    """Each cell's centred surprise in nats, and the array that the member detectors are given."""

    surprises: Array
    for_members: Array


@stored("relative_features")
@dataclass(frozen=True)
class RelativeFeatures:
    """Computes one feature per content field, which is near 0 if the cell is usual for its context.

    A category becomes its surprise, -log P(y | c), less the field's `mean_surprise`. A number
    becomes (y - location) / scale in its context, or 0 if it is missing.

    Attributes
    ----------
    signs : (continuous fields,)
        From `direction=`. A number on the harmless side becomes 0.
    weights : (fields,)
        From `column_weights=`. They multiply the features. A forest ignores a feature's scale, so
        there a weight other than 0 acts only through the worst cell.
    slack : (discrete fields,)
        A field with slack counts only its surprise beyond that, and the members see it only through
        the row's greatest surprise.
    widens
        Whether the scale of a context without rows also includes the spread between contexts.
    """

    frequencies: Frequencies
    effects: Effects
    mean_surprise: np.ndarray
    signs: np.ndarray | None = None
    weights: np.ndarray | float = 1.0
    slack: np.ndarray | None = None
    widens: bool = False

    def __call__(self, rows: Rows) -> Array:
        overall = self.frequencies.overall.probability(rows.codes)
        surprise = self.frequencies.surprise(rows.groups, rows.codes, overall)
        distance = self._spread(rows.groups).standardise(rows.values)
        if self.signs is not None:
            distance = np.where(distance * self.signs < 0, 0, distance)
        numbers = np.where(np.isnan(rows.values), 0, distance)
        return np.hstack([self.eased(surprise - self.mean_surprise), numbers])

    def with_statistics(self, statistics: Statistics) -> Self:
        return replace(self, frequencies=statistics.frequencies, effects=statistics.effects)

    def eased(self, surprise: Array) -> Array:
        """Subtract each field's tolerance, `slack`, from its surprise, stopping at 0.

        A field without slack is unchanged.
        """
        if self.slack is None:
            return surprise
        return np.maximum(surprise - self.slack, np.where(self.slack, 0, -np.inf))

    def prepare(self, features: Array) -> Prepared:
        """Return each cell's surprise, and the member detectors' input, from relative `features`.

        That input is the weighted features, and then the row's greatest surprise. Without the
        latter, a forest would be blind to a column that was constant in training, and would miss
        one odd cell among many. All are rounded to float32, so that the exported graph lands on the
        same side of any split.
        """
        n_discrete = len(self.mean_surprise)
        z = features[:, n_discrete : self.width] / _DEVIATIONS_PER_SCALE
        surprises = np.hstack([features[:, :n_discrete], student(z) - _TYPICAL_SURPRISE])
        greatest = self.greatest(surprises)
        weighted = features * self.weights
        if self.slack is not None:
            # Features with slack are often constant, which would make a covariance singular.
            kept = np.delete(range(self.width), np.flatnonzero(self.slack))
            parts = [weighted[:, kept], greatest]
        elif self.width > 1:
            parts = [weighted, greatest]
        else:  # The greatest surprise would only repeat a single feature.
            parts = [weighted]
        return Prepared(surprises, np.hstack(parts).astype(np.float32).astype(np.float64))

    def greatest(self, nats: Array) -> Array:
        """Return each row's greatest weighted surprise: (n, 1)."""
        return (nats * self.weights).max(axis=1, keepdims=True)

    @property
    def width(self) -> int:
        return len(self.mean_surprise) + len(self.effects.centre)

    def _spread(self, groups: Array) -> Spread:
        """Return each number's location and log scale in the row's context.

        With `widens`, scale² = within² + Σ between², over the row's groups that have no rows.
        """
        spread = self.effects(groups)
        if not (self.widens and self.effects.residuals and len(self.effects.centre)):
            return spread
        between = sum(
            look_up(table, groups[:, part]) for part, table in enumerate(self._between_variances)
        )
        return spread._replace(log_scale=np.log(np.exp(2 * spread.log_scale) + between) / 2)

    @cached_property
    def _between_variances(self) -> list[np.ndarray]:
        """For each context field, a table of between² for groups without rows, and 0 for others."""

        def variances(part: GroupSums) -> np.ndarray:
            between = (np.abs(part.means) * part.counts).sum(axis=0) / (part.counts.sum(axis=0) + 1)
            return (part.counts <= 0) * between**2

        return list(map(variances, self.effects.residuals))


@stored("either_odd")
@dataclass(frozen=True)
class EitherOdd:
    """Combines the member detectors' score with the row's worst cell, as log(exp(a) + exp(b)).

    a is the members' score in nats, and b is the worst cell in nats. So a row is odd if either is.
    A forest alone gives the same score to everything beyond its training rows, and misses one odd
    cell among many.

    Attributes
    ----------
    members, cells
        The tails that calibrate the members' score, and each cell's surprise.
    worst
        The tail that calibrates the worst cell against the worst cells of all rows.
    """

    members: Tail
    cells: CellTails
    worst: Tail | None = None

    def __call__(self, scores: Array, worst: Array) -> Array:
        nats = self.members.of_one(scores)
        return nats + softplus((self.worst(worst) if self.worst else worst)[:, 0] - nats)


@stored("members_model")
@dataclass(frozen=True)
class RelativeModel:
    """Scores rows with ordinary detectors, on features that are relative to the context.

    Attributes
    ----------
    members
        Each scores an array of features. The first serves every context without its own member.
    routes : (codes,)
        The index of the member for each value of the first context column.
    shifts, stretches : (members,)
        The offset and the factor that put each member's scores on the first member's scale.
    either
        None in the published CADI, where the members' score is the raw score.
    """

    adds_cells: ClassVar[bool] = False
    # Large chunks, since a PyOD detector has a high cost per call and bounds its own memory.
    chunk_rows: ClassVar[int] = BLOCK_ROWS

    features: RelativeFeatures
    columns: ColumnSums
    members: tuple[Callable[[Array], Array], ...]
    routes: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    shifts: np.ndarray = field(default_factory=lambda: np.zeros(1))
    stretches: np.ndarray = field(default_factory=lambda: np.ones(1))
    either: EitherOdd | None = None

    def __call__(self, rows: Rows) -> Scored:
        relative = self.features
        cells, x = relative.prepare(relative(rows))
        scores = self.ask_members(x, rows.groups)
        if not self.either:
            return Scored(scores, self.columns(cells))
        nats = self.either.cells(cells, rows.codes + relative.frequencies.overall.offsets)
        # A typical cell has one nat.
        return Scored(self.either(scores, relative.greatest(nats)), self.columns(nats - 1))

    @property
    def statistics(self) -> tuple[Frequencies, Effects]:
        return self.features.frequencies, self.features.effects

    def with_statistics(self, features: Features, statistics: Statistics) -> Self:
        routes, either = self.routes, self.either
        is_new = features.new_codes(statistics.frequencies.overall)
        return replace(
            self,
            features=self.features.with_statistics(statistics),
            routes=padded(routes, features.group_sizes[0]) if len(routes) else routes,
            either=either and replace(either, cells=replace(either.cells, is_new=is_new)),
        )

    def memorises(self, features: Features, groups: np.ndarray) -> bool:
        """Return whether a member detector has learned any of the contexts in `groups`.

        A categorical context without its own member is known only through its statistics.
        """
        if not features.n_categorical:
            return len(groups) > 0
        return bool(len(self.routes) and self.routes[groups[:, 0]].any())

    def ask_members(self, x: Array, groups: Array) -> Array:
        """Score each row of `x` with its context's detector, on the first detector's scale."""
        if len(self.members) == 1:
            return self.members[0](x)
        route = look_up(self.routes, groups[:, 0])
        scores = score_by_route(self.members, route, x)
        return scores * look_up(self.stretches, route) + look_up(self.shifts, route)


@stored("estimator", fitted_on="taught_on")
@dataclass(frozen=True)
class Estimator:
    """A fitted PyOD detector in a `RelativeModel`. On export, its converter replaces this call.

    `fitted_on` keeps its training features, so that a file without pickle can fit it again. A batch
    of fewer than `min_rows` rows is filled up with some of those.
    """

    detector: Any
    fitted_on: np.ndarray | None = None
    min_rows: int = 0

    @operation
    def __call__(self, x: Array) -> Array:
        n_rows = len(x)
        if not n_rows:
            return np.zeros(0)
        if n_rows < self.min_rows and self.fitted_on is not None:
            step = max(len(self.fitted_on) // self.min_rows, 1)
            x = np.vstack([x, self.fitted_on[::step][: self.min_rows - n_rows]])
        return self.detector.decision_function(x)[:n_rows]


def depends_on_batch(detector: object) -> bool:
    """Return whether a PyOD detector's score for a row depends on the other rows of its batch."""
    return _is_any_of(detector, "CD COF COPOD DIF ECOD LMDD LOCI RGraph ROD SOD SOS")


def depends_on_call(detector: object) -> bool:
    """Return whether a PyOD detector's score for a row changes from one call to the next."""
    return _is_any_of(detector, "ALAD LSCP VAE")


def _is_any_of(detector: object, class_names: str) -> bool:
    return any(cls.__name__ in class_names.split() for cls in type(detector).__mro__)


def is_ecod_or_copod(detector: object) -> bool:
    """Return whether this is PyOD's ECOD or COPOD. Names are compared: importing loads pyplot."""
    return type(detector).__module__ in ("pyod.models.ecod", "pyod.models.copod")


@stored("tails")
@dataclass(frozen=True)
class EmpiricalCdfs:
    """ECOD or COPOD, scoring against the training distribution only.

    PyOD pools the rows to score with the training rows, so its score depends on the batch. This
    gives PyOD's score for a batch of one row, but with the skew of the training rows alone.

    Attributes
    ----------
    values : a (distinct values,) array for each column
        The sorted training values.
    counts : a (distinct values + 1,) array for each column
        How many training rows lie below each value, and then the total.
    skew : (columns,)
        The sign of each column's skewness.
    is_ecod
        ECOD takes the rarer tail of each column, and COPOD the mean of the two.
    """

    values: tuple[np.ndarray, ...]
    counts: tuple[np.ndarray, ...]
    skew: np.ndarray
    is_ecod: bool

    @classmethod
    def like(cls, detector: object, x: np.ndarray) -> Self:
        """Return the stand-in for `detector`, an ECOD or COPOD, fitted on `x`."""
        x = np.asarray(x, np.float64)
        values, counts = zip(
            *(np.unique(column, return_counts=True) for column in x.T), strict=True
        )
        skew = np.sign(((x - x.mean(axis=0)) ** 3).mean(axis=0)) * (np.ptp(x, axis=0) > 0)
        return cls(
            values,
            tuple(np.append(0, count.cumsum()) for count in counts),
            skew,
            "ECOD" in {kind.__name__ for kind in type(detector).__mro__},
        )

    def __call__(self, x: Array) -> Array:
        left = look_up_each(self._left, search_each(self.values, x, "right"))
        right = look_up_each(self._right, search_each(self.values, x, "left"))
        skewed = left * (self.skew <= 0) + right * (self.skew >= 0)
        either = np.maximum(left, right) if self.is_ecod else (left + right) / 2
        return np.maximum(skewed, either).sum(axis=1)

    @cached_property
    def _left(self) -> list[np.ndarray]:
        """-log of the left tail's probability, indexed by how many values are at or below x."""
        return [-np.log((below + 1) / (below[-1] + 1)) for below in self.counts]

    @cached_property
    def _right(self) -> list[np.ndarray]:
        """-log of the right tail's probability, indexed by how many values are below x."""
        return [-np.log(1 - below / (below[-1] + 1)) for below in self.counts]
