"""Everything between encoded rows and scores: features, a model, then a list of adjustments."""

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

_RAW_LIMIT = 1e30
"""Leaves a raw score room within float32."""


DETECTOR = "detector: raw score"
"""The part that stands for the cells, where a raw score is not their sum."""


class Model(Protocol):
    """What gives rows their raw scores. `partial_fit` needs nothing more of it than this."""

    adds_cells: ClassVar[bool]
    """Whether a raw score is the sum of the row's cells."""

    def __call__(self, rows: Rows) -> Scored:
        """Score each row by itself alone."""

    @property
    def chunk_rows(self) -> int:
        """How many rows Python should score at a time."""

    @property
    def statistics(self) -> tuple[Frequencies, Effects] | None:
        """The counts and sums by context that it uses, if any."""

    def with_statistics(self, features: Features, statistics: Statistics) -> Self:
        """The same model with other statistics, and with any newer codes of the `features`."""

    def memorises(self, features: Features, groups: np.ndarray) -> bool:
        """Whether it must be trained again to follow a change in any of these contexts."""


class Adjustment:
    """A step from raw scores towards final ones. By default it learns nothing from later rows."""

    calibrates: ClassVar[bool] = False
    is_from_verdicts: ClassVar[bool] = False
    is_on_top: ClassVar[bool] = False
    """Whether it is added once the threshold is set, as all from verdicts are."""

    def __call__(self, scored: Scored, rows: Rows) -> Scored:
        """Change the scores, and the cells that the change is due to."""
        raise NotImplementedError

    def itemise(self, change: Array, rows: Rows) -> dict[str, Array]:
        """Split the `change` that it made to some scores into one named part or more."""
        raise NotImplementedError

    def undo(self, scores: np.ndarray, rows: Rows) -> np.ndarray:
        """The scores that it would turn into these, for a typical row of each context."""
        return scores

    def for_ordinary_rows(self) -> "Adjustment | None":
        """Return this step, or None if it leaves a row without unusual cells as it is."""
        return self

    def with_statistics(self, features: Features, statistics: Statistics) -> Self:
        """The same step once more rows have been counted."""
        return self

    def with_threshold(self, threshold: float) -> Self:
        """The same step once the threshold has moved a little."""
        return self


class Itemised(NamedTuple):
    """As `Scored`, with (n, `Scorer.part_names`) that add up to the scores."""

    scores: Array
    cells: Array
    parts: Array


@stored("scorer")
@dataclass(frozen=True)
class Scorer:
    """Called on arrays, it scores them. Called on tensors, it records the exported graph."""

    features: Features
    model: Model
    adjustments: tuple[Adjustment, ...] = ()

    def __call__(self, encoded: Encoded) -> Scored:
        return self._score(self.features(encoded))

    def compute(self, encoded: Encoded) -> Scored:
        """The same for a table of any length."""
        return in_chunks(self, self.model.chunk_rows, encoded)

    def itemise(self, encoded: Encoded) -> Itemised:
        rows = self.features(encoded)
        scored, added = self._raw(rows), dict[str, Array]()
        own = scored.cells if self.model.adds_cells else reshape_rows(scored.scores, 1)
        for adjustment in self.adjustments:
            before, scored = scored, adjustment(scored, rows)
            for name, part in adjustment.itemise(scored.scores - before.scores, rows).items():
                added[name] = part + added.get(name, 0)
        columns = (reshape_rows(part, 1) for part in added.values())
        return Itemised(*scored, np.hstack([own.astype(np.float64), *columns]))

    def compute_itemised(self, encoded: Encoded) -> Itemised:
        return in_chunks(self.itemise, self.model.chunk_rows, encoded)

    @cached_property
    def part_names(self) -> tuple[Name, ...]:
        none = self.features.typical_rows(np.zeros((0, len(self.features.groups)), np.int64))
        added = (name for step in self.adjustments for name in step.itemise(np.zeros(0), none))
        own = self.features.scored if self.model.adds_cells else (DETECTOR,)
        return (*own, *dict.fromkeys(added))

    def scores(self, rows: Rows) -> np.ndarray:
        return in_chunks(self._score, self.model.chunk_rows, rows).scores

    def adjust(self, raw: np.ndarray, rows: Rows) -> np.ndarray:
        """The scores of rows with these raw scores."""
        no_cells = np.broadcast_to(0.0, (len(raw), len(self.features.scored)))
        return self._adjust(Scored(raw, no_cells), rows).scores

    def undo(self, scores: np.ndarray, rows: Rows) -> np.ndarray:
        """The raw scores that would give rows these scores."""
        for adjustment in reversed(self.adjustments):
            scores = adjustment.undo(scores, rows)
        return scores

    def with_statistics(self, features: Features, statistics: Statistics) -> "Scorer":
        adjustments = (step.with_statistics(features, statistics) for step in self.adjustments)
        return Scorer(features, self.model.with_statistics(features, statistics), (*adjustments,))

    def _score(self, rows: Rows) -> Scored:
        return self._adjust(self._raw(rows), rows)

    def _raw(self, rows: Rows) -> Scored:
        raw, cells = self.model(rows)
        return Scored(settled(raw), cells)

    def _adjust(self, scored: Scored, rows: Rows) -> Scored:
        for adjustment in self.adjustments:
            scored = adjustment(scored, rows)
        return scored


def settled(raw: Array) -> Array:
    """Raw scores as every batch and every back end gives them."""
    return round_off(raw.clip(-_RAW_LIMIT, _RAW_LIMIT))
