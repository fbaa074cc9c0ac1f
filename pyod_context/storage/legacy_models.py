"""Models and score adjustments that only detectors from earlier releases contain.

No fit creates these. `storage.detectors` imports this module to register their kinds, so that old
detectors load and keep their scores.

- `ViewModel` is the predecessor of `RowModel`. Its optional parts are `Prototypes`,
  `Neighbourhood`, `Histograms` and `SoftThreshold`.
- `HingedRelativeModel` is the earlier model of CADI and the wrapper.
- `Rarity` and `NewForms` are adjustments to the calibrated score.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from pyod_context.export.arrays import (
    Array,
    dense,
    look_up,
    look_up_each,
    narrow,
    reshape_rows,
    softplus,
)
from pyod_context.model.counts import Counts, Frequencies, padded
from pyod_context.model.effects import Effects
from pyod_context.model.evidence import EvidenceTables
from pyod_context.model.features import ColumnSums, Features
from pyod_context.model.forecaster import CONTEXT, Forecaster
from pyod_context.model.mixtures import Mixture, Standardised
from pyod_context.model.network import Network, student
from pyod_context.model.relative import RelativeModel
from pyod_context.model.row_model import Sides
from pyod_context.model.rows import Rows, Scored, chunk_rows, fill_missing
from pyod_context.model.scorer import Adjustment
from pyod_context.model.statistics import Statistics
from pyod_context.storage.codec import stored
from pyod_context.tables.columns import UNSEEN
from pyod_context.tables.frames import Name

NEW_FORM = ": new form"
"""The suffix of the name of the score part that `NewForms` adds."""

_THRESHOLD_MARGIN = 1.0
"""How far `NewForms` raises a score above the threshold, so that rounding cannot take it back."""


@stored("prototypes")
@dataclass(frozen=True)
class Prototypes(Standardised):
    """Scores a row by its distance to the nearest of some k-means `centres`."""

    centres: np.ndarray
    weight: float
    columns: ColumnSums

    def __call__(self, rows: Rows) -> Array:
        return self.columns(self.distances(self.points(rows.numbers)) * self.weight)

    def distances(self, points: Array) -> Array:
        """Return each number's share of the distance to the nearest centre: (n, numbers)."""
        closeness = dense(points, self.centres.T, -(self.centres**2).sum(axis=1) / 2)
        squares = (points - narrow(look_up(self.centres, closeness.argmax(axis=1)))) ** 2
        return squares / np.sqrt(squares.sum(axis=1, keepdims=True) + 1e-4)


@stored("neighbourhood")
@dataclass(frozen=True)
class Neighbourhood:
    """Scores a row by its distance to the nearest k-means centre and its fit to some mixtures.

    The score is a weighted sum of the distance and each mixture's negative log density, less
    `typical`. It is divided among the numbers in proportion to their shares of the distance.
    """

    prototypes: Prototypes
    mixtures: tuple[Mixture, ...]
    weights: np.ndarray
    typical: float

    def __call__(self, rows: Rows) -> Array:
        points = self.prototypes.points(rows.numbers)
        values = narrow(fill_missing(rows.numbers))
        parts = self.prototypes.distances(points)
        misses = (m.miss(m.distances(points if m.is_linear else values)) for m in self.mixtures)
        measures = np.hstack([reshape_rows(x, 1) for x in (parts.sum(axis=1), *misses)])
        total = narrow(dense(measures, self.weights[:, None], np.array([-self.typical])))
        parts = parts + 1e-3
        return self.prototypes.columns(parts * (total / parts.sum(axis=1, keepdims=True)))


@stored("histograms")
@dataclass(frozen=True)
class Histograms:
    """Scores each number by a look-up in a table of 4,000 bins, each 0.003 deviations wide."""

    tables: tuple[np.ndarray, ...]
    columns: ColumnSums

    def __call__(self, rows: Rows) -> Array:
        bins = (fill_missing(rows.numbers) / 0.003 + 2000.5).clip(0, 3999).astype(np.int64)
        scores = narrow(look_up_each(self.tables, bins))
        return self.columns(np.where(np.isnan(rows.numbers), 0, scores))


@stored("leniency")
@dataclass(frozen=True)
class SoftThreshold:
    """A softplus hinge on each field's surprise (-log P), so that a field of noise adds about 0.

    Attributes
    ----------
    allowances : (fields,)
        The surprise at which each hinge bends.
    ceilings : (all codes,)
        The part of a code's surprise that exceeds its ceiling is multiplied by 0.1.
    seldom_missing : (continuous fields, 1)
        1 for a number that was seldom missing in training.
    row_gains : (fields,)
        In a row that lacks a `seldom_missing` number, the surprise given the context, less these
        gains, replaces the surprise given the rest of the row.
    """

    allowances: np.ndarray
    ceilings: np.ndarray
    seldom_missing: np.ndarray
    row_gains: np.ndarray

    def __call__(self, fields: Array) -> Array:
        return softplus(fields - self.allowances) - softplus(-self.allowances)

    def capped(self, categories: Array, places: Array) -> Array:
        """Apply the ceilings to the categories' surprises. `places` is from `Forecaster.places`."""
        ceilings = look_up(self.ceilings * 0.9, places).astype(categories.dtype)
        return np.minimum(categories, categories * 0.1 + ceilings)


@stored("view_model")
@dataclass(frozen=True)
class ViewModel:
    """The earlier model of CWAE, CVAE and CMDN.

    A cell's surprise is a weighted sum of its -log P in three views, less its `typical` value:
    given the rest of its row, given its context, and overall. The first six fields and `most_prior`
    are those of a `Forecaster`. `most_overall` caps the overall view, and `leniency` discounts
    small surprises. `prototypes` and `further_views` add their own contributions to the cells.
    """

    adds_cells: ClassVar[bool] = True

    tables: EvidenceTables
    network: Network
    frequencies: Frequencies
    visible: np.ndarray
    judged: np.ndarray
    remainders: np.ndarray
    if_missing: np.ndarray
    weights: np.ndarray
    typical: np.ndarray
    columns: ColumnSums
    prototypes: Callable[[Rows], Array] | None = None
    further_views: tuple[Callable[[Rows], Array], ...] = ()
    most_overall: np.ndarray | None = None
    leniency: SoftThreshold | None = None
    sides: Sides | None = None
    most_prior: float | None = None

    def __call__(self, rows: Rows) -> Scored:
        hinge = self.leniency
        n_discrete = len(self.network.content.sizes)
        n_fields = len(self.typical)
        views = set(np.flatnonzero(self.weights.any(axis=1)).tolist())
        if self.sides:
            views.add(CONTEXT)
        forecasts = self._forecaster(rows, views)
        row, context, overall = forecasts.surprises
        further = [view(rows) for view in (self.prototypes, *self.further_views) if view]
        if self.most_overall is not None:
            overall = np.minimum(overall, self.most_overall)
        if hinge and hinge.seldom_missing.any():
            has_gap = np.isnan(rows.values).astype(np.float64) @ hinge.seldom_missing > 0
            row = np.where(has_gap, context - hinge.row_gains, row)
            further = [np.where(has_gap, 0, cells) for cells in further]
        weighted = map(np.multiply, (row, context, overall), self.weights)
        fields = sum(weighted) - self.typical
        categories, numbers = fields[:, :n_discrete], fields[:, n_discrete:n_fields]
        if hinge:
            categories = hinge.capped(categories, self._forecaster.places(rows))
        fields = np.hstack([categories, np.where(np.isnan(rows.values), self.if_missing, numbers)])
        cells = sum(further, self.columns(hinge(fields) if hinge else fields))
        if self.sides:
            cells = self.sides(cells, rows.values - forecasts.centres)
        return Scored(cells.sum(axis=1), cells)

    @property
    def chunk_rows(self) -> int:
        return chunk_rows(self._forecaster.width * (1 + 2 * len(self.further_views)))

    @property
    def statistics(self) -> tuple[Frequencies, Effects]:
        return self._forecaster.statistics

    def with_statistics(self, features: Features, statistics: Statistics) -> Self:
        new = self._forecaster.with_statistics(features, statistics)
        hinge = self.leniency
        if hinge:
            ceilings = np.split(hinge.ceilings, self.frequencies.overall.offsets[1:])
            grown = map(padded, ceilings, features.code_sizes)
            hinge = replace(hinge, ceilings=np.concatenate([np.zeros(0), *grown]))
        model = replace(self, tables=new.tables, frequencies=new.frequencies)
        return replace(model, remainders=new.remainders, leniency=hinge)

    def memorises(self, features: Features, groups: np.ndarray) -> bool:
        return self._forecaster.memorises(features, groups)

    @cached_property
    def _forecaster(self) -> Forecaster:
        passes = self.visible, self.judged
        return Forecaster(
            self.tables, self.network, self.frequencies, *passes, self.remainders, self.most_prior
        )


@stored("relative_model")
@dataclass(frozen=True)
class HingedRelativeModel(RelativeModel):
    """A `RelativeModel` that adds `slope` per nat of the worst cell's -log P above `reach`."""

    reach: float = 0.0
    slope: float = 0.0

    def __call__(self, rows: Rows) -> Scored:
        scores, cells = super().__call__(rows)
        greatest = self.features.greatest(self.features.prepare(self.features(rows)).surprises)
        return Scored(scores + np.maximum(greatest[:, 0] - self.reach, 0) * self.slope, cells)


@stored("rarity")
@dataclass(frozen=True)
class Rarity(Adjustment):
    """Adds the rarity of an automatically chosen context to the calibrated score.

    The rarity is -log P(context), less its `typical` value. A continuous context is modelled as
    Student's t, weighted by `covariate_share`, and its bins only give the probability that it is
    missing. For an unseen category the rarity is multiplied by `novelty`.
    """

    counts: Counts
    n_categorical: int
    weight: float
    typical: float
    columns: ColumnSums
    covariate_share: float = 0.3
    novelty: float = 1.0

    def __call__(self, scored: Scored, rows: Rows) -> Scored:
        nats = self.nats(rows)
        cells = self.columns(reshape_rows(nats, 1), scored.cells)
        return Scored(scored.scores + nats * self.weight, cells)

    def undo(self, scores: np.ndarray, rows: Rows) -> np.ndarray:
        return scores - self.nats(rows) * self.weight

    def itemise(self, change: Array, rows: Rows) -> dict[str, Array]:
        return {"context: rarity": change}

    def with_statistics(self, features: Features, statistics: Statistics) -> Self:
        return replace(self, counts=statistics.group_counts)

    def nats(self, rows: Rows) -> Array:
        n = self.n_categorical
        counted = self.counts.surprise(rows.groups)
        if_missing = counted[:, n : len(self.counts.tables)]
        if_present = student(rows.covariates)
        continuous = np.where(
            np.isnan(rows.covariates), if_missing, if_present * self.covariate_share
        )
        nats = np.hstack([counted[:, :n], continuous]).sum(axis=1) - self.typical
        if self.novelty == 1:
            return nats
        return np.where(rows.groups[:, 0] == UNSEEN, nats * self.novelty, nats)


@stored("new_forms")
@dataclass(frozen=True)
class NewForms(Adjustment):
    """Flags every message with a new template, as stored models of format version 5 do.

    Such rows are scored above the `threshold`, in their own order. A short log meets new
    templates so often that its calibration would treat them as routine. Current fits use `Novelty`
    instead, which scores a new template by how rare new ones were.

    Attributes
    ----------
    place
        The index of the message's column in `Rows.codes`.
    is_new
        1 for each of its codes that has no learned row.
    blame : (scored columns,)
        1 for the message's column.
    """

    is_after_threshold: ClassVar[bool] = True

    name: Name
    place: int
    is_new: np.ndarray
    blame: np.ndarray
    threshold: float

    def __call__(self, scored: Scored, rows: Rows) -> Scored:
        lift = np.maximum(-scored.scores, 0) + (max(self.threshold, 0) + _THRESHOLD_MARGIN)
        lift = lift * look_up(self.is_new, rows.codes[:, self.place])
        return Scored(scored.scores + lift, scored.cells + reshape_rows(lift, 1) * self.blame)

    def itemise(self, change: Array, rows: Rows) -> dict[str, Array]:
        return {f"{self.name}{NEW_FORM}": change}
