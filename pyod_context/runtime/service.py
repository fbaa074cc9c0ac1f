"""`Service`, the part of the HTTP server that knows nothing of HTTP.

It checks and scores events with one `Stream`, saves the stream's state, and reloads the model when
its file changes. `server.Server` calls it from its routes and timers.
"""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pyod_context.review.reasons import Explainer
from pyod_context.runtime.detector import OnnxDetector
from pyod_context.tables.derived import Span
from pyod_context.tables.frames import Name
from pyod_context.tables.schema import Schema

logger = logging.getLogger("pyod_context.server")

Answer = dict[str, Any]
"""The JSON result for one event: its `score`, its `label` and its `reasons`."""

_MAX_REASONS = 3
"""The most reasons that a flagged event gets."""


class EventChecker:
    """Checks a JSON event against a model's columns, and extracts the fields that the model reads.

    Each event is checked by itself, so its fields are matched in the same way alone and in a batch.
    """

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        # A span is computed from two other columns, so it is not a field of an event.
        self._sources = {
            name: source
            for name, source in schema.sources.items()
            if not isinstance(schema[name], Span)
        } | {name: name for name in schema.identifiers}
        self._list_fields = {schema.sources[c.name] for c in schema.categories if c.holds_lists}
        # Numbered columns are matched by position, so those that were left out need a place too.
        is_numbered = all(isinstance(name, int) for name in schema.names)
        self._blank: dict[Name, object] = dict.fromkeys(schema.names if is_numbered else ())

    def __call__(self, event: dict[str, Any]) -> dict[Name, object]:
        """Return the fields in use. Raise ValueError if one is missing or is not a single value."""
        selected = self._schema.select_record(event)
        fields = self._blank.copy()
        for name, source in self._sources.items():
            value = selected.get(name)
            if isinstance(value, (dict, list)) and source not in self._list_fields:
                kind = "an object" if isinstance(value, dict) else "an array"
                raise ValueError(f"Column {source!r} takes a single value, but got {kind}.")
            fields[source] = value
        return fields


class Service:
    """Scores events with a `Stream`, saves its state and reloads its model, without any HTTP.

    Its methods may run on several threads at once. A call that raises leaves the history unchanged.

    Attributes
    ----------
    detector
        The model in use.
    problems
        The error of the last "save" or "reload", under that key, until the next one succeeds.
    """

    def __init__(self, model: Path, state: Path | None, device: str) -> None:
        self._model = model
        self._state = state
        self._device = device
        self._version = self._version_on_disk()
        self.problems: dict[str, str] = {}
        self.detector = self._open_model()
        self._check = EventChecker(self.detector.metadata.schema)
        self._stream = self.detector.stream(state if state and state.exists() else None)

    @property
    def is_busy(self) -> bool:
        """Whether another thread is using the stream, so that a call to score would wait."""
        return self._stream._lock.locked()

    def score_record(self, record: dict[str, Any]) -> Answer:
        """Score one event and add it to the history. It gets reasons only if it is flagged."""
        scored = self._stream.score_record(self._check(record))
        reasons = _phrases(scored._review, 1)[0] if scored.label else []
        return {"score": scored.score, "label": scored.label, "reasons": reasons}

    def score_batch(self, records: list[dict[str, Any]]) -> list[Answer]:
        """Score several events and add them to the history. Only the flagged ones get reasons."""
        checked = []
        for index, record in enumerate(records):
            try:
                checked.append(self._check(record))
            except ValueError as error:
                raise ValueError(f"The event at index {index}: {error}") from None
        review, threshold = self._stream._review(checked)
        scores = review.scores
        reasons: list[list[str]] = [[] for _ in records]
        flagged = (scores > threshold).nonzero()[0]
        found = _phrases(lambda: review.take(flagged), len(flagged))
        for row, phrases in zip(flagged, found, strict=True):
            reasons[row] = phrases
        return [
            {"score": score, "label": int(score > threshold), "reasons": phrases}
            for score, phrases in zip(scores.tolist(), reasons, strict=True)
        ]

    def save(self) -> bool:
        """Save the stream, if there is a state file. Return False if that fails."""
        state = self._state
        return not state or self._attempt("save", lambda: self._stream.save(state))

    def reload(self) -> bool | None:
        """Reload the model if its file has changed.

        Return None if it is unchanged, and otherwise whether the switch succeeded. After a failure,
        the old model stays in use until the file changes again.
        """
        version = self._version_on_disk()
        if version == self._version:
            return None
        self._version = version
        return self._attempt("reload", self._switch)

    def _switch(self) -> None:
        detector = self._open_model()
        self._stream._switch_to(detector)
        self.detector = detector
        self._check = EventChecker(detector.metadata.schema)
        logger.info("Now serving the updated %s", self._model)

    def _open_model(self) -> OnnxDetector:
        """Open the model's file and compile it, so that the first event does not wait for that."""
        detector = OnnxDetector(self._model, self._device)
        _ = detector.reviewer, detector.engine_
        if detector.metadata.description.expectations:
            _ = detector._contributions_session.row_kernel
        if detector.reviewer.verdict_names:
            _ = detector._parts_session.row_kernel
        return detector

    def _attempt(self, task: str, work: Callable[[], None]) -> bool:
        """Run `work`, and return whether it succeeded. Log a failure, and note it in `problems`."""
        try:
            work()
        except (MemoryError, OSError, RuntimeError, ValueError) as error:
            self.problems[task] = str(error) or type(error).__name__
            logger.error("Could not %s: %s", task, self.problems[task])
            return False
        self.problems.pop(task, None)
        return True

    def _version_on_disk(self) -> tuple[int, ...]:
        """Return a value that changes when the model's file does, or () if it is missing."""
        try:
            status = self._model.stat()
        except OSError:
            return ()
        return status.st_ino, status.st_mtime_ns, status.st_size


def _phrases(explain: Callable[[], Explainer], n_events: int) -> list[list[str]]:
    """Return the reasons of some flagged events, or none for each if wording them fails.

    The events are already in the history. An error would tell the client that they were not, and it
    might then send them again.
    """
    try:
        return explain().phrases(_MAX_REASONS)
    except Exception:
        logger.exception("Could not give the reasons for a flagged event")
        return [[] for _ in range(n_events)]
