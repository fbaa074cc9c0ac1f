"""The model behind CWAE, CVAE and CMDN, which turns a row's forecasts into its raw score.

For a row with cells y₁ … yₖ::

    missⱼ = -Σ wⱼᵥ log P(yⱼ | view v)      `Misses`, from the views of a `Forecaster`
    natsⱼ = Tⱼ(missⱼ)                      Tⱼ(m) = -log P(a normal row misses by m or more)
    raw   = Σ log(1 - πⱼ + πⱼ exp natsⱼ)   `CellScores`; swaps and any `Mixtures` add to it

`row_model_fitting` fits the model, and `Scorer` calibrates its raw score.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from pyod_context.export.arrays import Array, narrow, softplus
from pyod_context.model.counts import Frequencies
from pyod_context.model.effects import Effects
from pyod_context.model.features import ColumnSums, Features
from pyod_context.model.forecaster import CONTEXT, ROW, Forecaster, Forecasts
from pyod_context.model.mixtures import Mixtures
from pyod_context.model.rows import Rows, Scored, chunk_rows
from pyod_context.model.statistics import Statistics
from pyod_context.model.tails import CellTails
from pyod_context.storage.codec import stored


@stored("sides")
@dataclass(frozen=True)
class Sides:
    """Applies `direction=`, by which a number is anomalous only when high or only when low.

    Attributes
    ----------
    places : (scored columns,)
        The index of each column's main number in `Rows.values`.
    signs : (scored columns,)
        The sign of an anomalous deviation, or 0 for either, from `Features.signs_of`.
    """

    places: np.ndarray
    signs: np.ndarray

    def __call__(self, cells: Array, offsets: Array) -> Array:
        """Cap a contribution at 0 where its number deviates in the harmless direction."""
        return np.where(offsets[:, self.places] * self.signs < 0, np.minimum(cells, 0), cells)


@stored("misses")
@dataclass(frozen=True)
class Misses:
    """Computes each field's miss: a weighted sum of its negative log-likelihoods in three views.

    The views predict it from the rest of the row, from the context alone, and from neither.

    A wide forecast makes every number less likely, but the width counts only up to `widest`. So a
    missing cell or a new context, which widens the forecasts of other cells, puts less blame on
    them.

    Attributes
    ----------
    weights : (views, fields)
    most_overall : (fields,)
        A cap on the overall view's surprise, where that view has a negative weight.
    widest : (2, continuous fields)
        Caps on `log_widths`: for an ordinary row, and for one that lacks a number which training
        always had.
    """

    weights: np.ndarray
    most_overall: np.ndarray
    widest: np.ndarray

    def __call__(self, forecasts: Forecasts, has_gap: Array) -> Array:
        """Return the misses, (n, fields). `has_gap`, (n, 1), selects the second row of `widest`."""
        overall = np.minimum(forecasts.overall, self.most_overall)
        views = zip((forecasts.row, forecasts.context, overall), self.weights, strict=True)
        first, *others = (surprises * weights for surprises, weights in views if weights.any())
        total = sum(others, first)
        n_fields = self.weights.shape[1]
        n_discrete = n_fields - self.widest.shape[1]
        widest = np.where(has_gap, self.widest[1], self.widest[0])
        excess = np.maximum(self.log_widths(forecasts) - widest, 0)
        return np.hstack([total[:, :n_discrete], total[:, n_discrete:n_fields] - excess])

    def log_widths(self, forecasts: Forecasts) -> Array:
        """Return the weighted log ratio of each number's forecast scale to its context's scale."""
        weights = self.weights[:, self.weights.shape[1] - self.widest.shape[1] :]
        return forecasts.row_scale * weights[ROW] + forecasts.context_scale * weights[CONTEXT]


@stored("cell_scores")
@dataclass(frozen=True)
class CellScores:
    """Computes each field's contribution: log(1 - π + π exp(nats)), less its typical value.

    That is the log-likelihood ratio if an anomaly shows in the field with probability π, after Xie
    and Siegmund (2013). A field with π near 1 adds its nats. Many fields of noise, each with a
    small π, add next to nothing until one of them is far out.

    Attributes
    ----------
    tails
        Calibrate each field's miss into nats.
    log_odds : (fields,)
        logit(π). The formula is softplus(nats + log_odds) plus a constant.
    typical : (fields,)
        The mean contribution in training, whose subtraction also cancels the constant.
    weight
        Scales the contributions against those of any mixtures.
    swap_log_odds : (fields,) or None
        logit(q), where q is the probability that the field holds another row's value. Such a value
        may be common, so its nats may be low. It adds log(1 - q + q P(cell) / P(cell | row)).
    """

    misses: Misses
    tails: CellTails
    log_odds: np.ndarray
    typical: np.ndarray
    weight: float = 1.0
    swap_log_odds: np.ndarray | None = None

    def __call__(self, forecasts: Forecasts, places: Array, has_gap: Array) -> Array:
        nats = self.tails(self.misses(forecasts, has_gap), places)
        evidence = softplus(nats + self.log_odds)
        if self.swap_log_odds is not None:
            log_ratios = self.tails.unless_new(forecasts.row - forecasts.overall, places, 0.0)
            evidence = evidence + softplus(log_ratios + self.swap_log_odds)
        return (evidence - self.typical) * self.weight


@stored("row_model")
@dataclass(frozen=True)
class RowModel:
    """Scores a row by the sum of its cells' contributions and of any mixtures' nats.

    Attributes
    ----------
    if_missing : (continuous fields,)
        What a missing number contributes. It is 0 unless training never lacked that number.
    columns
        Adds the fields' contributions up by scored column.
    cell_scores
        None in the published models, where a cell contributes its negative log-likelihood.
    """

    adds_cells: ClassVar[bool] = True

    forecaster: Forecaster
    if_missing: np.ndarray
    columns: ColumnSums
    sides: Sides | None = None
    cell_scores: CellScores | None = None
    mixtures: Mixtures | None = None

    def __call__(self, rows: Rows) -> Scored:
        return self.score(rows, self.forecaster(rows, self.views))

    def score(self, rows: Rows, forecasts: Forecasts) -> Scored:
        """Score `rows` from forecasts that are already computed."""
        fields = forecasts.row
        n_discrete = len(self.forecaster.network.content.sizes)
        if self.cell_scores:
            has_gap = narrow(np.isnan(rows.values)) @ self.if_missing[:, None] > 0
            fields = self.cell_scores(forecasts, self.forecaster.places(rows), has_gap)
        if self.mixtures:
            factor = self.mixtures.network_factor
            fields = np.where(self.mixtures.skips(rows), fields * factor, fields)
        if len(self.if_missing):
            numbers = fields[:, n_discrete : n_discrete + len(self.if_missing)]
            numbers = np.where(np.isnan(rows.values), self.if_missing, numbers)
            fields = np.hstack([fields[:, :n_discrete], numbers])
        cells = self.columns(fields)
        if self.mixtures:
            cells = cells + self.mixtures(rows)
        if self.sides:
            cells = self.sides(cells, rows.values - forecasts.centres)
        return Scored(cells.sum(axis=1), cells)

    @cached_property
    def views(self) -> set[int]:
        """The forecasts that scoring needs, among the views `ROW`, `CONTEXT` and `OVERALL`."""
        views = {ROW}
        if self.cell_scores:
            views = set(np.flatnonzero(self.cell_scores.misses.weights.any(axis=1)).tolist())
        if self.sides:
            views.add(CONTEXT)
        return views

    @property
    def chunk_rows(self) -> int:
        return chunk_rows(self.forecaster.width + (self.mixtures.width if self.mixtures else 0))

    @property
    def statistics(self) -> tuple[Frequencies, Effects]:
        return self.forecaster.statistics

    def with_statistics(self, features: Features, statistics: Statistics) -> Self:
        scores = self.cell_scores
        if scores:
            is_new = features.new_codes(statistics.frequencies.overall)
            scores = replace(scores, tails=replace(scores.tails, is_new=is_new))
        forecaster = self.forecaster.with_statistics(features, statistics)
        return replace(self, forecaster=forecaster, cell_scores=scores)

    def memorises(self, features: Features, groups: np.ndarray) -> bool:
        return self.forecaster.memorises(features, groups)
