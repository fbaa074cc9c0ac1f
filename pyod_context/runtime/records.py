"""Score one row at a time."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from pyod_context.runtime.events import Counted
from pyod_context.scoring.history.history import Trace
from pyod_context.scoring.review import Review, not_finite

if TYPE_CHECKING:
    from pyod_context.runtime.detector import OnnxDetector


@dataclass(slots=True)
class ScoredRecord:
    """The `score` and `label` of one record."""

    score: float
    label: int
    _record: dict[Any, object] = field(repr=False, compare=False)
    _detector: "OnnxDetector" = field(repr=False, compare=False)
    _past: Trace | Counted | None = field(repr=False, compare=False)

    def reasons(self, top: int = 3) -> pd.DataFrame:
        """What is most surprising about the record, worked out only now."""
        return self._review().reasons(top)

    def _review(self) -> Review:
        reviewer, past = self._detector.reviewer, self._past
        if isinstance(past, Counted):
            assert reviewer.history
            past = past.trace(reviewer.history)
        return Review(reviewer, reviewer.schema.select([self._record]), past)


def score_record(detector: "OnnxDetector", record: Mapping[Any, object]) -> ScoredRecord:
    """As `Reviewer.scores` would, without the cost of a DataFrame."""
    metadata = detector.metadata
    schema, history = metadata.schema, metadata.history
    record = schema.named(record)
    if not history:
        row = detector._record_scorer.one_row()
        row.codes[:], row.numbers[:] = schema.encode_record(record)
        detector._warn_of_gaps(row.numbers)
        return scored_record(detector, record, row().item(), None)
    if metadata.moves_entries:
        scorer = detector._event_scorer
        counted = scorer.count(scorer.read(record), history.memory())
        return scored_record(detector, record, counted.outputs.item(0), counted)
    trace = history.trace(detector.reviewer.events(schema.select([record]), warns=False))
    return scored_record(detector, record, trace.scores.item(), replace(trace, memory=None))


def scored_record(
    detector: "OnnxDetector", record: dict[Any, object], score: float, past: Trace | Counted | None
) -> ScoredRecord:
    if score != score:
        raise not_finite("The record")
    return ScoredRecord(score, int(score > detector.metadata.threshold), record, detector, past)
