"""How like the confirmed anomalies a row is, by a small network trained on verdicts."""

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

_FAR = 6.0
"""Of a scaled number. Verdicts say nothing of what lies beyond, which the score still sees."""

_NOVELTY = 0.25
"""However normal verdicts make a flagged row look, it keeps this share of its lead over the
threshold. So a kind that was never labelled stays flagged, behind those known to be fraud."""

_FALL = 4.0
"""Below the threshold that protection falls away so many times as fast as the score."""


@stored("verdict_inputs")
@dataclass(frozen=True)
class VerdictInputs:
    """A row's score and cells, its numbers, and the verdicts that each of its categories has had.

    Attributes
    ----------
    threshold, unit
        Scores go in as nats above the threshold.
    columns, starts, widths : (ramps,)
        Each rises from 0 to 1 along one of `Rows.numbers`, which lets a small network learn a step.
    records : (codes, measures) for each column of `Rows.discrete`
    effects
        If contexts have any. A surprise does not say whether a number is high or low for its own.
    """

    threshold: float
    unit: float
    columns: np.ndarray
    starts: np.ndarray
    widths: np.ndarray
    records: tuple[np.ndarray, ...]
    effects: Effects | None

    def __call__(self, scored: Scored, rows: Rows) -> Array:
        return self.with_records(scored, rows, _each(self.records, rows.discrete))

    def with_records(self, scored: Scored, rows: Rows, records: Sequence[Array]) -> Array:
        nats = reshape_rows((scored.scores - self.threshold) / self.unit, 1)
        surprises = np.hstack([nats, scored.cells.astype(np.float64)])
        numbers = fill_missing(rows.numbers)
        if self.effects:
            distances = fill_missing(self.effects(rows.groups).standardise(rows.values))
            surprises = np.hstack([surprises, distances])
        inputs = [np.sign(surprises) * np.log1p(np.abs(surprises)), numbers.clip(-_FAR, _FAR)]
        if len(self.columns):
            inputs.append(((numbers[:, self.columns] - self.starts) / self.widths).clip(0, 1))
        return np.hstack([*inputs, *records])


@stored("likeness")
@dataclass(frozen=True)
class Likeness(Adjustment):
    """Moves a score towards threshold + unit * the network's log odds, as far as its `trust`.

    It is a network and no forest, since a split would magnify a graph's rounding without bound.

    Attributes
    ----------
    layers
        A hidden one and the output; or none, while verdicts are too few.
    suspicions : (codes,) for each column of `Rows.discrete`
        What a category's confirmed anomalies add to its rows' scores until the network is trusted.
    """

    is_from_verdicts: ClassVar[bool] = True

    inputs: VerdictInputs
    layers: tuple[Layer, ...]
    trust: float
    suspicions: tuple[np.ndarray, ...]

    def __call__(self, scored: Scored, rows: Rows) -> Scored:
        scores, threshold = scored.scores, self.inputs.threshold
        if self.layers:
            hidden, output = self.layers
            log_odds = output(hidden.relu(self.inputs(scored, rows)))[:, 0]
            lead = scores - threshold
            moved = lead + (log_odds * self.inputs.unit - lead) * self.trust
            least = np.minimum(lead * (1 - self.trust * (1 - _NOVELTY)), lead * _FALL)
            scores = np.maximum(moved, least) + threshold
        return scored._replace(scores=sum(_each(self.suspicions, rows.discrete), scores))

    def with_statistics(self, features: Features, statistics: Statistics) -> Self:
        """Newer codes have no record."""

        def grown(tables: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
            both = zip(tables, features.discrete, strict=True)
            return tuple(
                padded(table, field.size) if table.size else table for table, field in both
            )

        effects = self.inputs.effects and statistics.effects
        inputs = replace(self.inputs, records=grown(self.inputs.records), effects=effects)
        return replace(self, inputs=inputs, suspicions=grown(self.suspicions))

    def with_threshold(self, threshold: float) -> Self:
        return replace(self, inputs=replace(self.inputs, threshold=threshold))

    def itemise(self, change: Array, rows: Rows) -> dict[str, Array]:
        return {CONFIRMED: change}


def _each(tables: Sequence[np.ndarray], codes: Array) -> list[Array]:
    """An empty table is left out."""
    return [look_up(table, codes[:, place]) for place, table in enumerate(tables) if table.size]
