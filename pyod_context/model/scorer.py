"""Score encoded rows: compute the features, apply the model, then apply each adjustment.

`FitPlan` builds the `Scorer`, and `FittedState` holds it. With the default calibration, the
adjustments are, in order:

    `Novelty`          raises the raw score of a row with a never-seen cell
    `ContextRarity`    adds the rarity of the context, if that was chosen automatically
    `LeaveOneOut`      takes back what an odd training row gains from its own counts
    `TailCalibration`  turns the result into nats that mean the same in every context

A score is then about -log P(a normal row scores this high), so one normal row in a hundred scores
above log 100 = 4.6. Feedback appends further adjustments, and `history/` adds its signals
afterwards.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np

from pyod_context.export.arrays import Array, reshape_rows, round_off
from pyod_context.model.counts import Frequencies
from pyod_context.model.effects import Effects
from pyod_context.model.features import Features
from pyod_context.model.rows import Rows, Scored, in_chunks
from pyod_context.model.statistics import Statistics
from pyod_context.storage.codec import stored
from pyod_context.tables.frames import Name
from pyod_context.tables.schema import Encoded

_MAX_RAW_SCORE = 1e30
"""Raw scores are clipped here, so that later arithmetic stays within float32."""

DETECTOR = "detector: raw score"
"""The name of the single part that stands for all cells, if the raw score is not their sum."""


class Model(Protocol):
    """The interface of a model that gives raw scores, including all that `partial_fit` needs."""

    adds_cells: ClassVar[bool]
    """Whether a raw score is the sum of the row's cells."""

    def __call__(self, rows: Rows) -> Scored:
        """Return raw scores and cell contributions. No row's score depends on another row."""

    @property
    def chunk_rows(self) -> int:
        """How many rows Python should score at a time."""

    @property
    def statistics(self) -> tuple[Frequencies, Effects] | None:
        """The counts and sums by context that the model uses, if any."""

    def with_statistics(self, features: Features, statistics: Statistics) -> Self:
        """Return the model with other statistics, and with any codes that `features` has gained."""

    def memorises(self, features: Features, groups: np.ndarray) -> bool:
        """Return whether the model needs retraining to follow a change in any of these contexts."""


class Adjustment:
    """One step from raw scores towards final scores. By default, updates leave it unchanged."""

    calibrates: ClassVar[bool] = False
    """Whether the adjustment puts scores on a common scale.

    Recalibration replaces all such adjustments but the first.
    """

    is_from_verdicts: ClassVar[bool] = False
    """Whether the adjustment was learned from the verdicts given to `feedback`."""

    is_after_threshold: ClassVar[bool] = False
    """Whether the adjustment is added after the threshold is set, as all from `feedback` are."""

    def __call__(self, scored: Scored, rows: Rows) -> Scored:
        """Return the adjusted scores, with the change credited to any cells that caused it."""
        raise NotImplementedError

    def itemise(self, change: Array, rows: Rows) -> dict[str, Array]:
        """Split the `change` that this adjustment made to the scores into named parts."""
        raise NotImplementedError

    def undo(self, scores: np.ndarray, rows: Rows) -> np.ndarray:
        """Return the scores before this adjustment, for a typical row of each row's context."""
        return scores

    def for_ordinary_rows(self) -> "Adjustment | None":
        """Return this adjustment, or None if it leaves a row without unusual cells as it is."""
        return self

    def with_statistics(self, features: Features, statistics: Statistics) -> Self:
        """Return this adjustment, updated for statistics that count more rows."""
        return self

    def with_rows(self, rows: Rows) -> Self:
        """Return this adjustment, once an update has learned these rows."""
        return self

    def with_threshold(self, threshold: float) -> Self:
        """Return this adjustment, updated for a threshold that has moved a little."""
        return self


class Itemised(NamedTuple):
    """Scores, cell contributions, and the `parts` that sum to each score: (n, `part_names`)."""

    scores: Array
    cells: Array
    parts: Array


@stored("scorer")
@dataclass(frozen=True)
class Scorer:
    """The whole function from encoded rows to scores, without history.

    Called on NumPy arrays, it computes the scores. Called on the tensors of `export/`, the same
    code records the ONNX graph.
    """

    features: Features
    model: Model
    adjustments: tuple[Adjustment, ...] = ()

    def __call__(self, encoded: Encoded) -> Scored:
        return self._score(self.features(encoded))

    def compute(self, encoded: Encoded) -> Scored:
        """Score a table of any length, in chunks."""
        return in_chunks(self, self.model.chunk_rows, encoded)

    def itemise(self, encoded: Encoded) -> Itemised:
        """Score rows, and split each score into the model's parts and each adjustment's."""
        rows = self.features(encoded)
        scored = self._raw(rows)
        added: dict[str, Array] = {}
        model_parts = scored.cells if self.model.adds_cells else reshape_rows(scored.scores, 1)
        for adjustment in self.adjustments:
            before = scored
            scored = adjustment(before, rows)
            for name, part in adjustment.itemise(scored.scores - before.scores, rows).items():
                added[name] = part + added.get(name, 0)
        columns = (reshape_rows(part, 1) for part in added.values())
        return Itemised(*scored, np.hstack([model_parts.astype(np.float64), *columns]))

    def compute_itemised(self, encoded: Encoded) -> Itemised:
        return in_chunks(self.itemise, self.model.chunk_rows, encoded)

    @cached_property
    def part_names(self) -> tuple[Name, ...]:
        """The name of each column of `Itemised.parts`."""
        no_rows = self.features.typical_rows(np.zeros((0, len(self.features.groups)), np.int64))
        added = (name for step in self.adjustments for name in step.itemise(np.zeros(0), no_rows))
        model_parts = self.features.scored if self.model.adds_cells else (DETECTOR,)
        return (*model_parts, *dict.fromkeys(added))

    def scored(self, rows: Rows) -> Scored:
        """Return the final scores and contributions of rows whose features are already computed."""
        return in_chunks(self._score, self.model.chunk_rows, rows)

    def scores(self, rows: Rows) -> np.ndarray:
        return self.scored(rows).scores

    def adjust(self, raw: np.ndarray, rows: Rows) -> np.ndarray:
        """Apply the adjustments to the given raw scores of `rows`."""
        no_cells = np.broadcast_to(0.0, (len(raw), len(self.features.scored)))
        return self._adjust(Scored(raw, no_cells), rows).scores

    def undo(self, scores: np.ndarray, rows: Rows) -> np.ndarray:
        """Return the raw scores that the adjustments would turn into `scores`."""
        for adjustment in reversed(self.adjustments):
            scores = adjustment.undo(scores, rows)
        return scores

    def with_statistics(self, features: Features, statistics: Statistics) -> "Scorer":
        """Return a scorer in which the model and every adjustment use these statistics."""
        adjustments = (step.with_statistics(features, statistics) for step in self.adjustments)
        return Scorer(features, self.model.with_statistics(features, statistics), (*adjustments,))

    def _score(self, rows: Rows) -> Scored:
        return self._adjust(self._raw(rows), rows)

    def _raw(self, rows: Rows) -> Scored:
        raw, cells = self.model(rows)
        return Scored(round_raw_scores(raw), cells)

    def _adjust(self, scored: Scored, rows: Rows) -> Scored:
        for adjustment in self.adjustments:
            scored = adjustment(scored, rows)
        return scored


def round_raw_scores(raw: Array) -> Array:
    """Clip and round raw scores, so that every batch size and back end gives the same ones."""
    return round_off(raw.clip(-_MAX_RAW_SCORE, _MAX_RAW_SCORE))
