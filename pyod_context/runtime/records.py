"""Score one row at a time."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pyod_context.scoring.history.history import Trace
from pyod_context.scoring.history.memory import Memory
from pyod_context.scoring.review import Review, not_finite
from pyod_context.table.schema import Encoded

if TYPE_CHECKING:
    from pyod_context.runtime.detector import OnnxDetector


@dataclass(slots=True)
class ScoredRecord:
    """The `score` and `label` of one record."""

    score: float
    label: int
    _record: dict[Any, object] = field(repr=False, compare=False)
    _detector: "OnnxDetector" = field(repr=False, compare=False)
    _trace: Trace | None = field(repr=False, compare=False)

    def reasons(self, top: int = 3) -> pd.DataFrame:
        """What is most surprising about the record, worked out only now."""
        return self._review().reasons(top)

    def _review(self) -> Review:
        reviewer = self._detector.reviewer
        return Review(reviewer, reviewer.schema.select([self._record]), self._trace)


def score_record(detector: "OnnxDetector", record: Mapping[Any, object]) -> ScoredRecord:
    """As `Reviewer.scores` would, without the cost of a DataFrame."""
    reviewer, schema = detector.reviewer, detector.reviewer.schema
    row, trace = schema.encode_record(record := schema.named(record)), None
    if not (history := reviewer.history):
        scores = reviewer.score_block(row)
    elif detector.metadata.moves_entries:
        times, ids = history.identify(schema, record)
        scores, trace = score_event(detector, row, times, ids, history.memory())
    else:
        trace = replace(
            history.trace(reviewer.events(schema.select([record]), warns=False)), memory=None
        )
        scores = trace.scores
    return scored_record(detector, record, scores, trace)


def score_event(
    detector: "OnnxDetector", row: Encoded, times: np.ndarray, ids: np.ndarray, memory: Memory
) -> tuple[np.ndarray, Trace]:
    """Count and score one event by the file's own graph."""
    history = detector.metadata.history
    assert history
    return history.score_event(times, ids, memory, partial(detector._event_scorer, *row))


def scored_record(
    detector: "OnnxDetector", record: dict[Any, object], scores: np.ndarray, trace: Trace | None
) -> ScoredRecord:
    score = scores.item()
    if score != score:
        raise not_finite("The record")
    return ScoredRecord(score, int(score > detector.threshold_), record, detector, trace)
