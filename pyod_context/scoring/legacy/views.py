"""The network model of earlier releases, with its hinges and ceilings."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

import pyod_context.scoring.legacy.neighbourhood  # noqa: F401  (It registers the further views.)
from pyod_context.arrays import Array, look_up, softplus
from pyod_context.scoring.features import ColumnSums, Features
from pyod_context.scoring.models.evidence import EvidenceTables
from pyod_context.scoring.models.forecaster import CONTEXT, Forecaster
from pyod_context.scoring.models.network import Network
from pyod_context.scoring.models.row_model import Sides
from pyod_context.scoring.rows import Rows, Scored, chunk_rows
from pyod_context.scoring.statistics.counts import padded
from pyod_context.scoring.statistics.effects import Effects
from pyod_context.scoring.statistics.frequencies import Frequencies
from pyod_context.scoring.statistics.totals import Statistics
from pyod_context.state.codec import stored


@stored("leniency")
@dataclass(frozen=True)
class SoftThreshold:
    """A hinge on each field's surprise, so that noise adds about 0.

    Attributes
    ----------
    allowances : (fields,)
    ceilings : (all codes,)
        Beyond its ceiling, a code's surprise counts a tenth.
    seldom_missing, row_gains : (continuous fields, 1) and (fields,)
        In a row that lacks such a number, the context view less these gains replaces the row view.
    """

    allowances: np.ndarray
    ceilings: np.ndarray
    seldom_missing: np.ndarray
    row_gains: np.ndarray

    def __call__(self, fields: Array) -> Array:
        return softplus(fields - self.allowances) - softplus(-self.allowances)

    def capped(self, categories: Array, places: Array) -> Array:
        ceilings = look_up(self.ceilings * 0.9, places).astype(categories.dtype)
        return np.minimum(categories, categories * 0.1 + ceilings)


@stored("view_model")
@dataclass(frozen=True)
class ViewModel:
    """A cell's surprise is the weighted sum of its views', less its `typical` value.

    The first six fields, and the last, are those of a `Forecaster`. `most_overall` caps the overall
    view. The `prototypes` and `further_views` add to the cells.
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
        hinge, n, width = self.leniency, len(self.network.content.sizes), len(self.typical)
        views = {*np.flatnonzero(self.weights.any(axis=1)).tolist(), *[CONTEXT] * bool(self.sides)}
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
        categories, numbers = fields[:, :n], fields[:, n:width]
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
        new, hinge = self._forecaster.with_statistics(features, statistics), self.leniency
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
