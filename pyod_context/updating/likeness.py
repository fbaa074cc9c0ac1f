"""Raise the scores of rows that resemble confirmed anomalies.

`likeness_fitting` fits a `Likeness` to the verdicts. It is one of the scorer's adjustments, so it
runs both on NumPy arrays and while the ONNX graph is recorded.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from pyod_context.export.arrays import Array, look_up, reshape_rows
from pyod_context.model.counts import padded
from pyod_context.model.effects import Effects
from pyod_context.model.features import Features
from pyod_context.model.network import Layer
from pyod_context.model.rows import Rows, Scored, fill_missing
from pyod_context.model.scorer import Adjustment
from pyod_context.model.statistics import Statistics
from pyod_context.storage.codec import stored

CONFIRMED = "verdicts: confirmed"
"""The name of this adjustment's column in `score_parts`."""

_MAX_SCALED_NUMBER = 6.0
"""The absolute value at which scaled numbers are clipped as inputs of the verdict classifier.
Verdicts say nothing of values beyond, which the score still sees."""

_MIN_KEPT_EXCESS = 0.25
"""However normal the network finds a flagged row, the row keeps this share of its excess over the
threshold. So a kind of anomaly that was never labelled stays flagged, behind the known kinds."""

_FLOOR_SLOPE = 4.0
"""Limits how far the classifier lowers an unflagged row: to this many times the row's distance
below the threshold."""


@stored("verdict_inputs")
@dataclass(frozen=True)
class VerdictInputs:
    """Builds each row's inputs for the network that classifies verdicts in `Likeness`.

    They are, in order: the score and the cells' contributions, each number's distance from what is
    usual in its context, the numbers themselves, ramps along them, and the record of verdicts on
    each of the row's categories.

    Attributes
    ----------
    threshold, unit
        The score goes in as nats above the threshold: (score - threshold) / unit.
    columns, starts, widths : (ramps,)
        A ramp rises from 0 to 1 along one of `Rows.numbers`. It lets a small network learn a step.
    records : (codes, measures) for each column of `Rows.discrete`
        Each code's inputs, from `likeness_fitting.Record`.
    effects
        Each context's location and scale, if there are any. They give the signed distances, since a
        contribution does not say whether a number is high or low for its context.
    """

    threshold: float
    unit: float
    columns: np.ndarray
    starts: np.ndarray
    widths: np.ndarray
    records: tuple[np.ndarray, ...]
    effects: Effects | None

    def __call__(self, scored: Scored, rows: Rows) -> Array:
        return self.with_records(scored, rows, _look_up_each(self.records, rows.discrete))

    def with_records(self, scored: Scored, rows: Rows, records: Sequence[Array]) -> Array:
        """Return the inputs, using the given per-row `records` in place of the stored tables."""
        nats = reshape_rows((scored.scores - self.threshold) / self.unit, 1)
        surprises = np.hstack([nats, scored.cells.astype(np.float64)])
        numbers = fill_missing(rows.numbers)
        if self.effects:
            distances = fill_missing(self.effects(rows.groups).standardise(rows.values))
            surprises = np.hstack([surprises, distances])
        inputs = [
            np.sign(surprises) * np.log1p(np.abs(surprises)),
            numbers.clip(-_MAX_SCALED_NUMBER, _MAX_SCALED_NUMBER),
        ]
        if len(self.columns):
            inputs.append(((numbers[:, self.columns] - self.starts) / self.widths).clip(0, 1))
        return np.hstack([*inputs, *records])


@stored("likeness")
@dataclass(frozen=True)
class Likeness(Adjustment):
    """A score adjustment that raises the rows that resemble confirmed anomalies.

    It moves a score towards what a small network trained on verdicts says, as far as that is
    trusted:

        score += trust * (threshold + unit * log odds - score) + the suspicions of its categories

    Here the threshold is at least the score of the top 1% of rows. The network cannot take a row
    from above it to below it. It is used instead of a forest
    because a tree's split would magnify an exported graph's rounding errors without bound.

    Attributes
    ----------
    layers
        The hidden layer and the output layer, or none while the verdicts are too few to trust. The
        output's bias is shifted so that it is 0 at the odds where a row should be flagged.
    trust
        From 0 to 1.
    suspicions : (codes,) for each column of `Rows.discrete`
        What a category's confirmed anomalies add to its rows' scores. They are scaled by 1 - trust,
        so they give way to the network.
    offset
        What is added to every score, where the detector's threshold is below this one.
    """

    is_from_verdicts: ClassVar[bool] = True

    inputs: VerdictInputs
    layers: tuple[Layer, ...]
    trust: float
    suspicions: tuple[np.ndarray, ...]
    offset: float = 0.0

    def __call__(self, scored: Scored, rows: Rows) -> Scored:
        scores, threshold = scored.scores, self.inputs.threshold
        if self.layers:
            hidden, output = self.layers
            log_odds = output(hidden.relu(self.inputs(scored, rows)))[:, 0]
            excess = scores - threshold
            moved = excess + (log_odds * self.inputs.unit - excess) * self.trust
            floor = np.minimum(
                excess * (1 - self.trust * (1 - _MIN_KEPT_EXCESS)), excess * _FLOOR_SLOPE
            )
            scores = np.maximum(moved, floor) + (threshold + self.offset)
        return scored._replace(scores=sum(_look_up_each(self.suspicions, rows.discrete), scores))

    def with_statistics(self, features: Features, statistics: Statistics) -> Self:
        """Return a copy with the new effects, and with tables padded with zeros for new codes."""

        def grown(tables: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
            pairs = zip(tables, features.discrete, strict=True)
            return tuple(
                padded(table, field.size) if table.size else table for table, field in pairs
            )

        effects = self.inputs.effects and statistics.effects
        inputs = replace(self.inputs, records=grown(self.inputs.records), effects=effects)
        return replace(self, inputs=inputs, suspicions=grown(self.suspicions))

    def with_threshold(self, threshold: float) -> Self:
        return replace(self, inputs=replace(self.inputs, threshold=threshold))

    def itemise(self, change: Array, rows: Rows) -> dict[str, Array]:
        return {CONFIRMED: change}


def _look_up_each(tables: Sequence[np.ndarray], codes: Array) -> list[Array]:
    """Look up each column of `codes` in its table. Skip the tables that are empty."""
    return [look_up(table, codes[:, column]) for column, table in enumerate(tables) if table.size]
