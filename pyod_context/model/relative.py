"""ECOD and COPOD, scoring against the training distribution only.

Content made relative to its context, so that one ordinary detector can serve every context.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from pyod_context.export.arrays import (
    Array,
    by_route,
    look_up,
    look_up_each,
    operation,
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


def is_tail_detector(detector: object) -> bool:
    """Whether it is PyOD's own ECOD or COPOD. By name, since importing them loads pyplot."""
    return type(detector).__module__ in ("pyod.models.ecod", "pyod.models.copod")


@stored("tails")
@dataclass(frozen=True)
class EmpiricalCdfs:
    """PyOD pools the rows to score with the training rows, so a score depends on its batch.

    This gives what PyOD gives for a batch of one row, but with the training data's skew.

    Attributes
    ----------
    values, counts : a (distinct values,) and a (distinct values + 1,) array for each column
        The sorted values, and how many training rows lie below each.
    is_ecod
        ECOD takes the rarer tail of each column, and COPOD the mean of the two.
    """

    values: tuple[np.ndarray, ...]
    counts: tuple[np.ndarray, ...]
    skew: np.ndarray
    is_ecod: bool

    @classmethod
    def like(cls, detector: object, x: np.ndarray) -> Self:
        """The stand-in for an ECOD or COPOD fitted on `x`."""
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
        """-log of the left tail, by how many values are at or below x."""
        return [-np.log((below + 1) / (below[-1] + 1)) for below in self.counts]

    @cached_property
    def _right(self) -> list[np.ndarray]:
        """-log of the right tail, by how many values are below x."""
        return [-np.log(1 - below / (below[-1] + 1)) for below in self.counts]


_DEVIATIONS_IN_A_SCALE = math.sqrt(2)
"""Distances are in mean absolute deviations, which are narrower than the scale of Student's t."""

_TYPICAL_SURPRISE = 0.4
"""About the mean surprise of a number, in nats."""


@stored("relative_features")
@dataclass(frozen=True)
class RelativeFeatures:
    """One feature for each content field, near 0 where the cell is usual for its context.

    A category becomes its surprise, -log P(y | c), less the column's mean surprise. A number
    becomes its distance from the context's location in the context's scale, 0 if it is missing
    or on the harmless side of `signs`. `weights` stretch the features. A category that has some
    `slack` counts only its surprise beyond that, and members see it only in the row's greatest.
    If it `widens`, a context without rows has the scale of all rows, and not that within one.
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
        if self.slack is None:
            return surprise
        return np.maximum(surprise - self.slack, np.where(self.slack, 0, -np.inf))

    def surprises(self, features: Array) -> Array:
        """Features as surprises, which compare across kinds of column."""
        n = len(self.mean_surprise)
        z = features[:, n : self.width] / _DEVIATIONS_IN_A_SCALE
        return np.hstack([features[:, :n], student(z) - _TYPICAL_SURPRISE])

    def for_members(self, features: Array, greatest: Array) -> Array:
        """With the row's greatest surprise as a last feature.

        Without it a forest would be blind to a column that was constant in training, and would
        lose one odd cell among many. All are rounded to float32, so that the exported graph lands
        on the same side of any split.
        """
        parts = [features * self.weights, greatest][: self.width]
        if self.slack is not None:  # Often constant, which a covariance could not bear.
            parts = [
                parts[0][:, np.delete(range(self.width), np.flatnonzero(self.slack))],
                greatest,
            ]
        return np.hstack(parts).astype(np.float32).astype(np.float64)

    def greatest(self, nats: Array) -> Array:
        """Each row's greatest surprise, weighed: (n, 1)."""
        return (nats * self.weights).max(axis=1, keepdims=True)

    @property
    def width(self) -> int:
        return len(self.mean_surprise) + len(self.effects.centre)

    def _spread(self, groups: Array) -> Spread:
        """s² = within² + Σ between², over the row's groups that have no rows."""
        spread = self.effects(groups)
        if not (self.widens and self.effects.residuals and len(self.effects.centre)):
            return spread
        doubt = sum(look_up(table, groups[:, place]) for place, table in enumerate(self._doubts))
        return spread._replace(log_scale=np.log(np.exp(2 * spread.log_scale) + doubt) / 2)

    @cached_property
    def _doubts(self) -> list[np.ndarray]:
        """Each part's between², in its groups without rows."""

        def doubt(part: GroupSums) -> np.ndarray:
            between = (np.abs(part.means) * part.counts).sum(axis=0) / (part.counts.sum(axis=0) + 1)
            return (part.counts <= 0) * between**2

        return list(map(doubt, self.effects.residuals))


@stored("either_odd")
@dataclass(frozen=True)
class EitherOdd:
    """A row is odd if the members say so, or if one of its cells is: log(exp(a) + exp(b)).

    a is the nats of the members' score, and b those of the row's worst cell, by its own tail.
    Alone, a forest scores alike all that lies past its training rows, and loses one odd cell among
    many.
    """

    members: Tail
    cells: CellTails
    worst: Tail | None = None

    def __call__(self, scores: Array, worst: Array) -> Array:
        nats = self.members.of_one(scores)
        return nats + softplus((self.worst(worst) if self.worst else worst)[:, 0] - nats)


@stored("estimator", fitted_on="taught_on")
@dataclass(frozen=True)
class Estimator:
    """A fitted PyOD detector. In a graph, its converter stands in for it.

    The rows that it was `fitted_on` let a file without pickle make it again.
    """

    detector: Any
    fitted_on: np.ndarray | None = None

    @operation
    def __call__(self, x: Array) -> Array:
        return self.detector.decision_function(x) if len(x) else np.zeros(0)


@stored("members_model")
@dataclass(frozen=True)
class RelativeModel:
    """Ordinary detectors on features that are relative to the context.

    Attributes
    ----------
    members
        Each scores an array of features. The first is shared by all other contexts.
    routes : (codes,)
        The member for each value of the first context column.
    shifts, stretches : (members,)
        What puts each member's scores on the first one's scale.
    either
        The published CADI has none: there the members' score is the raw score.
    """

    adds_cells: ClassVar[bool] = False
    # A PyOD detector costs much for each call, and bounds its own memory.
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
        cells = relative.surprises(features := relative(rows))
        x = relative.for_members(features, relative.greatest(cells))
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
        """The shared member knows a category only by its statistics."""
        if not features.n_categorical:
            return len(groups) > 0
        return bool(len(self.routes) and self.routes[groups[:, 0]].any())

    def ask_members(self, x: Array, groups: Array) -> Array:
        if len(self.members) == 1:
            return self.members[0](x)
        route = look_up(self.routes, groups[:, 0])
        scores = by_route(self.members, route, x)
        return scores * look_up(self.stretches, route) + look_up(self.shifts, route)
